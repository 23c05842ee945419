apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/version: "0.2.0"
  name: modelpools.modelshard.dev
spec:
  group: modelshard.dev
  names:
    categories:
    - modelshard-all
    kind: ModelPool
    plural: modelpools
    shortNames:
    - mp
    singular: modelpool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.models
      name: Models
      type: integer
    - jsonPath: .status.readyModels
      name: Serving
      type: integer
    - jsonPath: .status.shards
      name: Shards
      type: integer
    - jsonPath: .status.utilisation
      name: Booked%
      type: integer
    - jsonPath: .status.url
      name: URL
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Shared Ollama Deployments that serve many TrainedModels from one endpoint.
        properties:
          spec:
            description: "Every field has a default: `spec: {}` is a working pool."
            properties:
              consolidation:
                default:
                  delaySeconds: 300
                  enabled: true
                  maxMoves: 4
                description: When models are moved so that shards can be removed.
                properties:
                  delaySeconds:
                    default: 300
                    description: How long there must have been a shard to spare.
                    format: int32
                    maximum: 31536000.0
                    minimum: 0.0
                    type: integer
                  enabled:
                    default: true
                    description: Whether to move models in order to remove shards.
                    type: boolean
                  maxMoves:
                    default: 4
                    description: The most moves in flight at once, for drains and resizes too.
                    format: int32
                    maximum: 10000.0
                    minimum: 1.0
                    type: integer
                type: object
              gateway:
                default:
                  allowAnonymous: false
                  replicas: 1
                  service:
                    type: ClusterIP
                description: The endpoint that clients call.
                properties:
                  allowAnonymous:
                    default: false
                    description: Allow exposing the pool outside the cluster without keys.
                    type: boolean
                  apiKeysSecretRef:
                    description: The Secret that holds the API keys. With it, every request needs one.
                    nullable: true
                    properties:
                      name:
                        description: The name of a Secret in the pool's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                  httpRoute:
                    description: Expose the pool through a Gateway API HTTPRoute.
                    nullable: true
                    properties:
                      hostnames:
                        description: The host names to serve.
                        items:
                          type: string
                        type: array
                      parentRefs:
                        description: The Gateways to attach to, as in an HTTPRoute.
                        items:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        maxItems: 32
                        minItems: 1
                        type: array
                    required:
                    - parentRefs
                    type: object
                  ingress:
                    description: Expose the pool through an Ingress.
                    nullable: true
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations for the Ingress.
                        type: object
                      className:
                        description: The IngressClass; the cluster's default if left out.
                        nullable: true
                        type: string
                      host:
                        description: The host name to serve.
                        maxLength: 253
                        minLength: 1
                        type: string
                      tlsSecretName:
                        description: The Secret that holds the host's certificate.
                        nullable: true
                        type: string
                    required:
                    - host
                    type: object
                  podTemplate:
                    description: Merged by name over the generated pod template, whose container is "gateway".
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  replicas:
                    default: 1
                    description: The gateway's pods.
                    format: int32
                    maximum: 100.0
                    minimum: 1.0
                    type: integer
                  service:
                    default:
                      type: ClusterIP
                    description: The Service in front of them.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Annotations for the Service.
                        type: object
                      type:
                        default: ClusterIP
                        description: The Service's type.
                        enum:
                        - ClusterIP
                        - NodePort
                        - LoadBalancer
                        type: string
                    type: object
                type: object
                x-kubernetes-validations:
                - message: "this exposes the pool outside the cluster to anyone; set apiKeysSecretRef, or allowAnonymous: true"
                  rule: >-
                    has(self.apiKeysSecretRef) || self.allowAnonymous || !(has(self.ingress) ||
                    has(self.httpRoute) || self.service.type != 'ClusterIP')
              maxShards:
                description: >-
                  The most shards to run; no limit if left out. An update or a resize may briefly
                  use one more.
                format: int32
                maximum: 100000.0
                minimum: 1.0
                nullable: true
                type: integer
              minShards:
                default: 0
                description: Shards to keep even when they are empty.
                format: int32
                maximum: 1000.0
                minimum: 0.0
                type: integer
              ollama:
                default:
                  image: ollama/ollama:0.24.0
                  parallel: 1
                description: The Ollama in each shard pod.
                properties:
                  env:
                    description: More environment for Ollama, such as OLLAMA_KV_CACHE_TYPE.
                    items:
                      properties:
                        name:
                          description: The variable's name.
                          maxLength: 253
                          type: string
                        value:
                          description: Its value.
                          type: string
                        valueFrom:
                          description: Where its value comes from, as in a pod.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: >-
                          modelshard sets this variable itself; use ollama.parallel, shard.maxModels or
                          residency
                        rule: "!(self.name in ['OLLAMA_HOST', 'OLLAMA_MODELS', 'OLLAMA_NUM_PARALLEL', 'OLLAMA_MAX_LOADED_MODELS', 'OLLAMA_KEEP_ALIVE'])"
                    maxItems: 64
                    type: array
                  image:
                    default: ollama/ollama:0.24.0
                    description: The Ollama image.
                    minLength: 1
                    type: string
                  parallel:
                    default: 1
                    description: The requests that each model answers at once. Memory for context grows with it.
                    format: int32
                    maximum: 64.0
                    minimum: 1.0
                    type: integer
                type: object
              overcommit:
                default: 4.0
                description: >-
                  OnDemand bookings may total this multiple of the room that pinned models leave
                  in a shard.
                format: double
                maximum: 1000.0
                minimum: 1.0
                type: number
              shard:
                default:
                  cpu: 500m
                  drainSeconds: 300
                  maxModels: 100
                  memory: 8Gi
                  replicas: 1
                description: The size and settings of every shard.
                properties:
                  cpu:
                    default: 500m
                    description: The CPU that a pod requests.
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: >-
                        must be a quantity above zero and up to 1Pi, written like 900Mi or 2Gi (for
                        cpu, 500m)
                      rule: "type(self) == string ? self.matches('^[+]?[0-9.]{1,20}([eE][-+]?[0-9]{1,2}|[a-zA-Z]{0,2})$') && isQuantity(self) && quantity(self).isGreaterThan(quantity('0')) && !quantity(self).isGreaterThan(quantity('1Pi')) : self > 0 && self <= 1125899906842624"
                  drainSeconds:
                    default: 300
                    description: >-
                      How long a pod or copy that is being replaced may go on serving and finish its
                      streams.
                    format: int32
                    maximum: 86400.0
                    minimum: 0.0
                    type: integer
                  gpuMemory:
                    description: The memory of the GPU that podTemplate requests. It caps the capacity.
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: >-
                        must be a quantity above zero and up to 1Pi, written like 900Mi or 2Gi (for
                        cpu, 500m)
                      rule: "type(self) == string ? self.matches('^[+]?[0-9.]{1,20}([eE][-+]?[0-9]{1,2}|[a-zA-Z]{0,2})$') && isQuantity(self) && quantity(self).isGreaterThan(quantity('0')) && !quantity(self).isGreaterThan(quantity('1Pi')) : self > 0 && self <= 1125899906842624"
                  maxModels:
                    default: 100
                    description: The most models on one shard.
                    format: int32
                    maximum: 2000.0
                    minimum: 1.0
                    type: integer
                  memory:
                    default: 8Gi
                    description: The memory of a whole pod. What is left for models is status.shardCapacity.
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: >-
                        must be a quantity above zero and up to 1Pi, written like 900Mi or 2Gi (for
                        cpu, 500m)
                      rule: "type(self) == string ? self.matches('^[+]?[0-9.]{1,20}([eE][-+]?[0-9]{1,2}|[a-zA-Z]{0,2})$') && isQuantity(self) && quantity(self).isGreaterThan(quantity('0')) && !quantity(self).isGreaterThan(quantity('1Pi')) : self > 0 && self <= 1125899906842624"
                  podTemplate:
                    description: >-
                      Merged by name over the generated pod template, whose containers are "agent"
                      and "ollama".
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  replicas:
                    default: 1
                    description: The pods of each shard, all holding the same models.
                    format: int32
                    maximum: 100.0
                    minimum: 1.0
                    type: integer
                  threads:
                    description: The threads of each model's runner. The larger of 2 and cpu if left out.
                    format: int32
                    maximum: 1024.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
                x-kubernetes-validations:
                - fieldPath: .memory
                  message: must be at least 256Mi, since Ollama and the agent need part of it
                  rule: "type(self.memory) == string ? !self.memory.matches('^[+]?[0-9.]{1,20}([eE][-+]?[0-9]{1,2}|[a-zA-Z]{0,2})$') || !isQuantity(self.memory) || !quantity(self.memory).isLessThan(quantity('256Mi')) : self.memory >= 268435456"
              sources:
                description: >-
                  Credentials, endpoints and volumes that models may be read with, each bound to
                  a URI prefix.
                items:
                  properties:
                    endpoint:
                      description: The address of a mirror or a server of your own, in place of the usual one.
                      maxLength: 1024
                      nullable: true
                      pattern: ^https?://[^/]
                      type: string
                    prefix:
                      description: |-
                        The URIs that this applies to, by whole host and path segments. A claim (pvc://NAME/) or a loopback address
                        can be read only if it is listed.
                      maxLength: 1024
                      type: string
                      x-kubernetes-validations:
                      - message: >-
                          must start with ollama://, hf://, http(s)://, s3://, gs://, oci:// or
                          pvc://CLAIM/
                        rule: >-
                          self.matches('^((ollama|hf|https?|s3|gs|oci)://|pvc://[a-z0-9]([-.a-z0-9]*[a-z0-9])?(/|$))')
                    secretRef:
                      description: The Secret that holds the credentials, or a private CA.
                      nullable: true
                      properties:
                        name:
                          description: The name of a Secret in the pool's namespace.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          type: string
                      required:
                      - name
                      type: object
                  required:
                  - prefix
                  type: object
                maxItems: 64
                type: array
                x-kubernetes-list-map-keys:
                - prefix
                x-kubernetes-list-type: map
              store:
                default:
                  ephemeral: false
                  size: 50Gi
                description: The pod that fetches and holds model files.
                properties:
                  ephemeral:
                    default: false
                    description: >-
                      Keep the files on the node's disk, and fetch them again when the pod is
                      replaced.
                    type: boolean
                  existingClaim:
                    description: A claim to use in place of making one. ReadWriteOnce is enough.
                    nullable: true
                    type: string
                  podTemplate:
                    description: >-
                      Merged by name over the generated pod template, whose containers are "store"
                      and "ollama".
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  size:
                    default: 50Gi
                    description: The size of the volume.
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: >-
                        must be a quantity above zero and up to 1Pi, written like 900Mi or 2Gi (for
                        cpu, 500m)
                      rule: "type(self) == string ? self.matches('^[+]?[0-9.]{1,20}([eE][-+]?[0-9]{1,2}|[a-zA-Z]{0,2})$') && isQuantity(self) && quantity(self).isGreaterThan(quantity('0')) && !quantity(self).isGreaterThan(quantity('1Pi')) : self > 0 && self <= 1125899906842624"
                  storageClassName:
                    description: The class of the claim that is made; the cluster's default if left out.
                    nullable: true
                    type: string
                type: object
                x-kubernetes-validations:
                - message: set only one of ephemeral, existingClaim and storageClassName
                  rule: "[self.ephemeral, has(self.existingClaim), has(self.storageClassName)].filter(set, set).size() <= 1"
              strategy:
                default: Pack
                description: Pack fills shards tightly. Spread puts each model on the emptiest shard.
                enum:
                - Pack
                - Spread
                type: string
            type: object
            x-kubernetes-validations:
            - fieldPath: .minShards
              message: minShards is above maxShards; lower the one or raise the other
              rule: "!has(self.maxShards) || self.minShards <= self.maxShards"
          status:
            default:
              observedGeneration: -1
            description: What the pool runs and serves.
            nullable: true
            properties:
              bookedBytes:
                description: The bytes booked over all shards.
                format: int64
                minimum: 0.0
                type: integer
              conditions:
                description: StoreReady, ShardsReady, GatewayReady, RouteReady, ModelsPresent and Ready.
                items:
                  description: One fact about a resource.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that it describes.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in one word for programs.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Which fact this is.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              models:
                description: The models that name this pool.
                format: int32
                minimum: 0.0
                type: integer
              observedGeneration:
                description: >-
                  The generation of the spec that this status describes; -1 before the controller
                  has seen any.
                format: int64
                type: integer
              readyModels:
                description: The models that are ready.
                format: int32
                minimum: 0.0
                type: integer
              readyShards:
                description: The shards whose pods are all ready and up to date.
                format: int32
                minimum: 0.0
                type: integer
              shardCapacity:
                description: The bytes that models may book in one shard.
                format: int64
                minimum: 0.0
                type: integer
              shards:
                description: The shards that exist.
                format: int32
                minimum: 0.0
                type: integer
              url:
                description: Where clients reach the pool.
                type: string
              utilisation:
                description: The percentage of the shards' capacity that is booked.
                format: int32
                minimum: 0.0
                type: integer
            type: object
        required:
        - spec
        title: ModelPool
        type: object
        x-kubernetes-validations:
        - message: >-
            metadata.name must be up to 40 lower-case letters, digits and dashes, a letter
            first
          rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      status: {}
