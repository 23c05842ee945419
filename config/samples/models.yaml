# A small chat model. The store converts its safetensors and works out how much memory it needs.
apiVersion: modelshard.dev/v1alpha1
kind: TrainedModel
metadata:
  name: smollm2
spec:
  model:
    storageUri: hf://HuggingFaceTB/SmolLM2-135M-Instruct
---
# The same weights with a system prompt. The two share one download and one runner.
apiVersion: modelshard.dev/v1alpha1
kind: TrainedModel
metadata:
  name: pirate
spec:
  model:
    storageUri: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  system: You are a pirate, and you answer like one.
---
# An embedding model.
apiVersion: modelshard.dev/v1alpha1
kind: TrainedModel
metadata:
  name: minilm
spec:
  model:
    storageUri: hf://sentence-transformers/all-MiniLM-L6-v2
