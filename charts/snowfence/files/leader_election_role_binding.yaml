apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: snowfence-leader-election
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: snowfence-leader-election
subjects:
  - kind: ServiceAccount
    name: snowfence-operator
