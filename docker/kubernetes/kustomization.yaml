apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, service.yaml, scaling.yaml]
labels:
  - pairs: { app.kubernetes.io/name: demur }
    includeSelectors: true
# Your own image, with its bundles under /models. See docs/operations.md.
images:
  - { name: demur, newName: registry.example.com/demur-with-models, newTag: "1" }
