# Everything. To remove modelshard and keep the models, delete only `controller`.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../crds
- controller
