apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: snowfence-system
labels:
  - pairs:
      app.kubernetes.io/name: snowfence
resources:
  - namespace.yaml
  - ../crd
  - ../rbac
  - ../manager
