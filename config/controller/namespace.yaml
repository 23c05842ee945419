apiVersion: v1
kind: Namespace
metadata:
  name: modelshard-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
