# The modelshard image, built from the chart's version and pushed where the cluster can pull it. Required.
image: ""
# For the controller's pods. A pool's pods get theirs from its podTemplates, or from a node's own credentials.
imagePullSecrets: []

# The namespaces to serve; all if empty. They must exist, and the controller gets no rights in any other.
namespaces: []

# One leads and the others stand by.
replicas: 2
resources:
  requests: {cpu: 50m, memory: 128Mi}
nodeSelector: {}
tolerations: []
priorityClassName: ""

crds:
  # Install and upgrade the CRDs. Uninstalling keeps them either way, since deleting one deletes every model.
  install: true
  # Replace the CRDs of a newer version, whose fields the older ones may drop from your resources.
  allowDowngrade: false
