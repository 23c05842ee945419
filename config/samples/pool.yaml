# Shards of Ollama behind the Service default-gateway. `kubectl explain modelpool.spec` lists the settings.
apiVersion: modelshard.dev/v1alpha1
kind: ModelPool
metadata:
  name: default
spec:
  shard:
    memory: 2Gi
  store:
    size: 5Gi
