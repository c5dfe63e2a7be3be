# Bind this to the service account that scrapes the operator, with a ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: snowfence-metrics-reader
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
