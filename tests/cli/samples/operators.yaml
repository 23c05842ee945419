apiVersion: serving.kserve.io/v1alpha1
kind: TrainedModel
metadata: {name: billing, namespace: shop, labels: {team: billing}}
spec:
  inferenceService: llms
  model: {storageUri: "s3://models/billing.gguf", framework: custom, memory: 900Mi}
---
apiVersion: ollama.ayaka.io/v1
kind: Model
metadata: {name: qwen}
spec:
  image: qwen2.5:0.5b
  replicas: 2
  storageClassName: fast
  persistentVolume: {accessMode: ReadWriteOnce}
---
apiVersion: kubeai.org/v1
kind: Model
metadata: {name: smol}
spec:
  url: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  engine: VLLM
  features: [TextGeneration]
  args: [--max-model-len, "4096", --enforce-eager]
  adapters: [{name: sql, url: "s3://models/sql"}]
  maxReplicas: 3
