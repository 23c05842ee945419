# Makes an overlay's `images:` reach MODELSHARD_IMAGE, the image that the controller gives to the pools' pods.
images:
- kind: Deployment
  path: spec/template/spec/containers[]/env[]/value
