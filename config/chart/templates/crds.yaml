{{- /* Generated from src/api by tests/generated. */}}
{{- if .Values.crds.install }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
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
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  labels:
    app.kubernetes.io/version: "0.2.0"
  name: trainedmodels.modelshard.dev
spec:
  group: modelshard.dev
  names:
    categories:
    - modelshard-all
    kind: TrainedModel
    plural: trainedmodels
    shortNames:
    - tm
    singular: trainedmodel
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.pool
      name: Pool
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .status.artifact.progress
      name: Progress
      type: string
    - jsonPath: .status.memory.summary
      name: Memory
      type: string
    - jsonPath: .status.shards
      name: Shards
      type: string
    - jsonPath: .status.artifact.uri
      name: Source
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A model that a ModelPool should serve. Clients ask for it by its name.
        properties:
          spec:
            description: A model that a ModelPool should serve. Clients ask for it by its name.
            properties:
              adapter:
                description: >-
                  The URI of a LoRA adapter to apply, in any of the forms that model.storageUri
                  takes.
                maxLength: 4096
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: >-
                    must start with ollama://, hf://, http(s)://, s3://, gs://, oci:// or pvc://;
                    for example ollama://qwen2.5:0.5b or hf://org/repo:Q4_K_M
                  messageExpression: "self.matches('^hf[.]co/[-A-Za-z0-9_.:/]+$') ? 'has no scheme; write hf://' + self.substring(6) : self.matches('^(huggingface[.]co|ollama[.]com)/[-A-Za-z0-9_.:/]+$') ? 'has no scheme; write https://' + self : self.matches('[.]gguf$') ? '' : self.matches('^[-A-Za-z0-9_.]+(:[-A-Za-z0-9_.]+)?$') ? 'has no scheme; write ollama://' + self : self.matches('^[-A-Za-z0-9_]+/[-A-Za-z0-9_.:]+$') ? 'has no scheme; write hf://' + self + ' or ollama://' + self : ''"
                  rule: self.matches('^(ollama|hf|https?|s3|gs|oci|pvc)://[^/[:space:]]')
              aliases:
                description: >-
                  More names that clients may send, such as "qwen2.5:0.5b". Of two models that
                  claim a name, the older keeps it.
                items:
                  maxLength: 253
                  minLength: 1
                  pattern: ^[A-Za-z0-9_][A-Za-z0-9_.:/-]*$
                  type: string
                maxItems: 16
                type: array
              contextLength:
                default: 2048
                description: The tokens of context that each request may use. Memory grows with it.
                format: int32
                maximum: 10485760.0
                minimum: 16.0
                type: integer
              model:
                description: Where the model comes from and how much memory it takes.
                properties:
                  framework:
                    default: ollama
                    description: What serves the model. Only "ollama".
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        only models that Ollama serves (GGUF or safetensors) are supported; write
                        ollama or leave it out
                      rule: self == 'ollama'
                  memory:
                    description: >-
                      The memory to book. Left out, or below what the model provably needs, it is
                      estimated from the file.
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: >-
                        must be a quantity above zero and up to 1Pi, written like 900Mi or 2Gi (for
                        cpu, 500m)
                      rule: "type(self) == string ? self.matches('^[+]?[0-9.]{1,20}([eE][-+]?[0-9]{1,2}|[a-zA-Z]{0,2})$') && isQuantity(self) && quantity(self).isGreaterThan(quantity('0')) && !quantity(self).isGreaterThan(quantity('1Pi')) : self > 0 && self <= 1125899906842624"
                  storageUri:
                    description: "Where the weights are: ollama://, hf://, http(s)://, s3://, gs://, oci:// or pvc://."
                    maxLength: 4096
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        must start with ollama://, hf://, http(s)://, s3://, gs://, oci:// or pvc://;
                        for example ollama://qwen2.5:0.5b or hf://org/repo:Q4_K_M
                      messageExpression: "self.matches('^hf[.]co/[-A-Za-z0-9_.:/]+$') ? 'has no scheme; write hf://' + self.substring(6) : self.matches('^(huggingface[.]co|ollama[.]com)/[-A-Za-z0-9_.:/]+$') ? 'has no scheme; write https://' + self : self.matches('[.]gguf$') ? '' : self.matches('^[-A-Za-z0-9_.]+(:[-A-Za-z0-9_.]+)?$') ? 'has no scheme; write ollama://' + self : self.matches('^[-A-Za-z0-9_]+/[-A-Za-z0-9_.:]+$') ? 'has no scheme; write hf://' + self + ' or ollama://' + self : ''"
                      rule: self.matches('^(ollama|hf|https?|s3|gs|oci|pvc)://[^/[:space:]]')
                required:
                - storageUri
                type: object
              parameters:
                description: >-
                  Sampling defaults, under Ollama's names. Each replaces the one that the source
                  carries.
                nullable: true
                properties:
                  frequency_penalty:
                    description: Discourages tokens by how often they have appeared.
                    format: double
                    nullable: true
                    type: number
                  min_p:
                    description: Skip tokens below this fraction of the likeliest one's probability.
                    format: double
                    nullable: true
                    type: number
                  num_keep:
                    description: The tokens at the start of the prompt to keep when the context overflows.
                    format: int64
                    nullable: true
                    type: integer
                  num_predict:
                    description: The most tokens to generate; -1 sets no limit.
                    format: int64
                    nullable: true
                    type: integer
                  presence_penalty:
                    description: Discourages tokens that have appeared at all.
                    format: double
                    nullable: true
                    type: number
                  repeat_last_n:
                    description: How far back to look for repetition.
                    format: int64
                    nullable: true
                    type: integer
                  repeat_penalty:
                    description: How strongly to discourage repetition.
                    format: double
                    nullable: true
                    type: number
                  seed:
                    description: Fixes the random choices.
                    format: int64
                    nullable: true
                    type: integer
                  stop:
                    description: Texts that end the answer.
                    items:
                      maxLength: 256
                      type: string
                    maxItems: 32
                    nullable: true
                    type: array
                  temperature:
                    description: Higher is more random; 0 always takes the likeliest token.
                    format: double
                    nullable: true
                    type: number
                  top_k:
                    description: Sample from this many of the likeliest tokens.
                    format: int64
                    nullable: true
                    type: integer
                  top_p:
                    description: Sample from the likeliest tokens whose probabilities sum to this.
                    format: double
                    nullable: true
                    type: number
                  typical_p:
                    description: Locally typical sampling; 1 turns it off.
                    format: double
                    nullable: true
                    type: number
                type: object
              pool:
                default: default
                description: The ModelPool, in the same namespace, that serves the model.
                maxLength: 253
                type: string
                x-kubernetes-validations:
                - message: "must be the name of a ModelPool: up to 40 lower-case letters, digits and dashes, a letter first"
                  rule: self.matches('^[a-z]([-a-z0-9]{0,38}[a-z0-9])?$')
              quantize:
                description: Quantise 16- or 32-bit weights to this type while the store converts them.
                enum:
                - q4_K_S
                - q4_K_M
                - q8_0
                - null
                nullable: true
                type: string
              replicas:
                default: 1
                description: How many copies to keep, each on a different shard.
                format: int32
                maximum: 100.0
                minimum: 0.0
                type: integer
              residency:
                default: Pinned
                description: >-
                  Pinned keeps the model in memory. OnDemand loads it for a request and lets
                  others take its memory when idle.
                enum:
                - Pinned
                - OnDemand
                type: string
              system:
                description: The system prompt. Replaces the one that the source carries.
                maxLength: 131072
                nullable: true
                type: string
              template:
                description: >-
                  The prompt template, in Ollama's syntax. Replaces the one that the source
                  carries.
                maxLength: 32768
                nullable: true
                type: string
            required:
            - model
            type: object
          status:
            default:
              observedGeneration: -1
            description: What the store and the controller have made of the model.
            nullable: true
            properties:
              artifact:
                description: What the store made of the source.
                nullable: true
                properties:
                  content:
                    description: The files, pinned by digest, once all are held and valid.
                    nullable: true
                    properties:
                      adapter:
                        description: The LoRA adapter's GGUF file.
                        nullable: true
                        properties:
                          digest:
                            description: The SHA-256 of the file.
                            pattern: ^sha256:[0-9a-f]{64}$
                            type: string
                          size:
                            description: Its length in bytes.
                            format: int64
                            minimum: 0.0
                            type: integer
                        required:
                        - digest
                        - size
                        type: object
                      parameters:
                        description: Sampling defaults.
                        nullable: true
                        properties:
                          frequency_penalty:
                            description: Discourages tokens by how often they have appeared.
                            format: double
                            nullable: true
                            type: number
                          min_p:
                            description: Skip tokens below this fraction of the likeliest one's probability.
                            format: double
                            nullable: true
                            type: number
                          num_keep:
                            description: The tokens at the start of the prompt to keep when the context overflows.
                            format: int64
                            nullable: true
                            type: integer
                          num_predict:
                            description: The most tokens to generate; -1 sets no limit.
                            format: int64
                            nullable: true
                            type: integer
                          presence_penalty:
                            description: Discourages tokens that have appeared at all.
                            format: double
                            nullable: true
                            type: number
                          repeat_last_n:
                            description: How far back to look for repetition.
                            format: int64
                            nullable: true
                            type: integer
                          repeat_penalty:
                            description: How strongly to discourage repetition.
                            format: double
                            nullable: true
                            type: number
                          seed:
                            description: Fixes the random choices.
                            format: int64
                            nullable: true
                            type: integer
                          stop:
                            description: Texts that end the answer.
                            items:
                              maxLength: 256
                              type: string
                            maxItems: 32
                            nullable: true
                            type: array
                          temperature:
                            description: Higher is more random; 0 always takes the likeliest token.
                            format: double
                            nullable: true
                            type: number
                          top_k:
                            description: Sample from this many of the likeliest tokens.
                            format: int64
                            nullable: true
                            type: integer
                          top_p:
                            description: Sample from the likeliest tokens whose probabilities sum to this.
                            format: double
                            nullable: true
                            type: number
                          typical_p:
                            description: Locally typical sampling; 1 turns it off.
                            format: double
                            nullable: true
                            type: number
                        type: object
                      parser:
                        description: The parser built into Ollama that finds tool calls and thinking in the output.
                        nullable: true
                        type: string
                      projector:
                        description: The vision projector's GGUF file.
                        nullable: true
                        properties:
                          digest:
                            description: The SHA-256 of the file.
                            pattern: ^sha256:[0-9a-f]{64}$
                            type: string
                          size:
                            description: Its length in bytes.
                            format: int64
                            minimum: 0.0
                            type: integer
                        required:
                        - digest
                        - size
                        type: object
                      renderer:
                        description: The renderer built into Ollama that stands in for a template.
                        nullable: true
                        type: string
                      shape:
                        description: The dimensions that decide how much memory the model needs.
                        properties:
                          adapterRank:
                            description: The rank of the LoRA adapter.
                            format: int32
                            minimum: 0.0
                            type: integer
                          architecture:
                            description: The model family, such as llama or bert.
                            type: string
                          blocks:
                            description: The number of layers.
                            format: int32
                            minimum: 0.0
                            type: integer
                          embedding:
                            description: The width of a token's vector.
                            format: int32
                            minimum: 0.0
                            type: integer
                          embeds:
                            description: Whether the model gives embeddings and not text.
                            type: boolean
                          expertsUsed:
                            description: The experts that one token uses.
                            format: int32
                            minimum: 0.0
                            type: integer
                          feedForward:
                            description: >-
                              The width of a feed-forward layer. In a mixture of experts, that of all the
                              experts that one token uses.
                            format: int32
                            minimum: 0.0
                            type: integer
                          headerBytes:
                            description: The length of the file's header, most of it vocabulary.
                            format: int64
                            minimum: 0.0
                            type: integer
                          heads:
                            description: The attention heads in a layer.
                            format: int32
                            minimum: 0.0
                            type: integer
                          keyLength:
                            description: The width of one head's key.
                            format: int32
                            minimum: 0.0
                            type: integer
                          kvHeads:
                            description: The heads whose keys and values are cached.
                            format: int32
                            minimum: 0.0
                            type: integer
                          parameterCount:
                            description: The number of weights.
                            format: int64
                            minimum: 0.0
                            type: integer
                          quantization:
                            description: How the weights are stored, such as F16 or Q4_K_M.
                            type: string
                          recurrentState:
                            description: The values that a recurrent layer keeps for one request.
                            format: int32
                            minimum: 0.0
                            type: integer
                          slidingWindow:
                            description: The tokens that a sliding-window layer looks back on.
                            format: int32
                            minimum: 0.0
                            type: integer
                          tiedBytes:
                            description: The size of the token embeddings, if they serve as the output layer too.
                            format: int64
                            minimum: 0.0
                            type: integer
                          trainedContext:
                            description: The context length that the model was trained for.
                            format: int32
                            minimum: 0.0
                            type: integer
                          valueLength:
                            description: The width of one head's value.
                            format: int32
                            minimum: 0.0
                            type: integer
                          vision:
                            description: The image encoder, whether in the weights or in a projector.
                            nullable: true
                            properties:
                              embedding:
                                description: The width of a patch's vector.
                                format: int32
                                minimum: 0.0
                                type: integer
                              feedForward:
                                description: The width of a feed-forward layer.
                                format: int32
                                minimum: 0.0
                                type: integer
                              heads:
                                description: The attention heads in a layer.
                                format: int32
                                minimum: 0.0
                                type: integer
                              imageSize:
                                description: The side of the square that images are scaled to, in pixels.
                                format: int32
                                minimum: 0.0
                                type: integer
                              patchSize:
                                description: The side of a patch, in pixels.
                                format: int32
                                minimum: 0.0
                                type: integer
                            type: object
                          vocabulary:
                            description: The tokens in the vocabulary.
                            format: int32
                            minimum: 0.0
                            type: integer
                        type: object
                      system:
                        description: The system prompt.
                        nullable: true
                        type: string
                      template:
                        description: The prompt template.
                        nullable: true
                        type: string
                      weights:
                        description: The model's GGUF file.
                        properties:
                          digest:
                            description: The SHA-256 of the file.
                            pattern: ^sha256:[0-9a-f]{64}$
                            type: string
                          size:
                            description: Its length in bytes.
                            format: int64
                            minimum: 0.0
                            type: integer
                        required:
                        - digest
                        - size
                        type: object
                    required:
                    - shape
                    - weights
                    type: object
                  failure:
                    description: >-
                      What went wrong. Beside content, it means that the pinned files were lost and
                      cannot be fetched again.
                    nullable: true
                    properties:
                      message:
                        description: The cause, for people.
                        type: string
                      permanent:
                        description: "True when waiting will not help: the source or the spec has to change. The store keeps trying either way."
                        type: boolean
                      reason:
                        description: The cause, in one word for programs.
                        type: string
                    required:
                    - message
                    - permanent
                    - reason
                    type: object
                  progress:
                    description: How much has been downloaded, while a download runs.
                    nullable: true
                    type: string
                  source:
                    description: >-
                      The hash of the URI, adapter, quantisation and refresh annotation that were
                      resolved.
                    pattern: ^[0-9a-f]{24}$
                    type: string
                  uri:
                    description: The URI that was resolved, without its query or credentials.
                    type: string
                required:
                - source
                - uri
                type: object
              conditions:
                description: >-
                  Resolved, Scheduled and Ready; Reconciling, Stalled and NameConflict only while
                  true.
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
              loadedReplicas:
                description: The ready copies that are in memory; the others stand by.
                format: int32
                minimum: 0.0
                type: integer
              memory:
                description: The memory of one copy.
                nullable: true
                properties:
                  basis:
                    description: Where the booked figure comes from.
                    enum:
                    - Declared
                    - Estimated
                    - Measured
                    type: string
                  booked:
                    description: The bytes set aside.
                    format: int64
                    minimum: 0.0
                    type: integer
                  measured:
                    description: The highest use seen, in bytes.
                    format: int64
                    minimum: 0.0
                    type: integer
                  summary:
                    description: The booked figure, for people.
                    type: string
                required:
                - basis
                - booked
                - summary
                type: object
              observedGeneration:
                description: >-
                  The generation of the spec that this status describes; -1 before the controller
                  has seen any.
                format: int64
                type: integer
              readyReplicas:
                description: The copies of the current spec that take requests.
                format: int32
                minimum: 0.0
                type: integer
              replicas:
                description: The copies of the current spec that are placed.
                format: int32
                minimum: 0.0
                type: integer
              revision:
                description: The hash of the files and settings that the current spec stands for.
                nullable: true
                pattern: ^[0-9a-f]{24}$
                type: string
              selector:
                description: Selects the pods that hold a copy, for the scale subresource.
                nullable: true
                type: string
              shards:
                description: The shards that hold a copy.
                items:
                  type: string
                type: array
              url:
                description: The pool's endpoint.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: TrainedModel
        type: object
    selectableFields:
    - jsonPath: .spec.pool
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
{{- end }}
