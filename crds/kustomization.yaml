# A base of its own, because deleting a CRD deletes every resource of its kind.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- modelpools.modelshard.dev.yaml
- modelshards.modelshard.dev.yaml
- trainedmodels.modelshard.dev.yaml
