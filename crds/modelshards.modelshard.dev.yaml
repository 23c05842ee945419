apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/version: "0.2.0"
  name: modelshards.modelshard.dev
spec:
  group: modelshard.dev
  names:
    categories:
    - modelshard-all
    kind: ModelShard
    plural: modelshards
    shortNames:
    - ms
    singular: modelshard
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.pool
      name: Pool
      type: string
    - jsonPath: .status.summary.models
      name: Models
      type: integer
    - jsonPath: .status.summary.booked
      name: Booked
      type: string
    - jsonPath: .status.summary.used
      name: Used
      type: string
    - jsonPath: .status.summary.capacity
      name: Capacity
      type: string
    - jsonPath: .status.summary.readyPods
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One Ollama Deployment of a ModelPool. The controller makes and removes these.
        properties:
          spec:
            description: Set by the controller.
            properties:
              capacity:
                description: The bytes of that memory that models may book.
                format: int64
                minimum: 0.0
                type: integer
              index:
                description: The shard's number in its pool.
                format: int32
                minimum: 0.0
                type: integer
              memory:
                description: >-
                  The memory of each pod. It follows the pool's as soon as the shard's models fit
                  in that.
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: >-
                    must be a quantity above zero and up to 1Pi, written like 900Mi or 2Gi (for
                    cpu, 500m)
                  rule: "type(self) == string ? self.matches('^[+]?[0-9.]{1,20}([eE][-+]?[0-9]{1,2}|[a-zA-Z]{0,2})$') && isQuantity(self) && quantity(self).isGreaterThan(quantity('0')) && !quantity(self).isGreaterThan(quantity('1Pi')) : self > 0 && self <= 1125899906842624"
              pool:
                description: The pool that the shard belongs to.
                type: string
            required:
            - capacity
            - index
            - memory
            - pool
            type: object
          status:
            description: What the shard holds.
            nullable: true
            properties:
              pods:
                additionalProperties:
                  description: >-
                    An agent writes its whole report as a merge patch of its own key, so no field
                    here is ever left out.
                  properties:
                    address:
                      description: Where its agent takes requests, as IP and port.
                      type: string
                    models:
                      description: >-
                        What has become of each entry that the pod has tried, sorted. One that is
                        absent is still on its way.
                      items:
                        properties:
                          message:
                            description: Why it does not serve.
                            type: string
                          name:
                            description: The TrainedModel's name.
                            type: string
                          peak:
                            description: The highest memory use of its runner, in bytes.
                            format: int64
                            minimum: 0.0
                            type: integer
                          revision:
                            description: The revision that this is about.
                            pattern: ^[0-9a-f]{24}$
                            type: string
                          state:
                            description: >-
                              Loaded and Standby take requests. Outgrown was stopped for using more than its
                              booking.
                            enum:
                            - Loaded
                            - Standby
                            - Failed
                            - Outgrown
                            type: string
                        required:
                        - name
                        - revision
                        - state
                        type: object
                      type: array
                    name:
                      description: The pod's name.
                      type: string
                    ollamaVersion:
                      description: The version of its Ollama.
                      type: string
                    sizing:
                      description: >-
                        The hash of the version and the settings that decide how much memory a model
                        needs in this pod.
                      nullable: true
                      pattern: ^[0-9a-f]{24}$
                      type: string
                    terminating:
                      description: >-
                        True once the pod has been told to stop. It serves on until its replacement
                        does.
                      type: boolean
                    used:
                      description: The memory that its runners were measured to use, in bytes.
                      format: int64
                      minimum: 0.0
                      type: integer
                  required:
                  - address
                  - name
                  type: object
                  x-kubernetes-map-type: atomic
                description: Each pod's own report, by pod UID.
                type: object
              summary:
                description: The controller's totals.
                nullable: true
                properties:
                  booked:
                    description: The same, for people.
                    type: string
                  bookedBytes:
                    description: The bytes of the capacity that they book.
                    format: int64
                    minimum: 0.0
                    type: integer
                  capacity:
                    description: The capacity, for people.
                    type: string
                  models:
                    description: The copies placed here.
                    format: int32
                    minimum: 0.0
                    type: integer
                  readyPods:
                    description: Ready pods out of those wanted.
                    type: string
                  used:
                    description: The memory that the fullest pod's models were measured to use.
                    type: string
                required:
                - booked
                - bookedBytes
                - capacity
                - models
                - readyPods
                - used
                type: object
            type: object
        required:
        - spec
        title: ModelShard
        type: object
    served: true
    storage: true
    subresources:
      status: {}
