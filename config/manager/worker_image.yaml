# Makes "images:" in any overlay rewrite SNOWFENCE_WORKER_IMAGE along with the container's image.
images:
  - kind: Deployment
    path: spec/template/spec/containers[]/env[]/value
