# Generated from Cargo.toml by tests/generated.
apiVersion: v2
name: modelshard
description: A Kubernetes operator that packs many small models into a few shared Ollama Deployments
version: 0.2.0
appVersion: 0.2.0
