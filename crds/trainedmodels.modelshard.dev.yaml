apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
