# Part of the built-in role "view".
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: snowfence-viewer
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [snowfence.dev]
    resources: [cachewarmups, redistargets, ttlpolicies]
    verbs: [get, list, watch]
  - apiGroups: [snowfence.dev]
    resources: [cachewarmups/status, redistargets/status, ttlpolicies/status]
    verbs: [get]
