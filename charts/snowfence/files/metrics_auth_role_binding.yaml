apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: snowfence-metrics-auth
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: snowfence-metrics-auth
subjects:
  - kind: ServiceAccount
    name: snowfence-operator
