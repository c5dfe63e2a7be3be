apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: snowfence-operator
spec:
  maxUnavailable: 1
  # A broken operator must not hold up the draining of a node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: snowfence
      app.kubernetes.io/component: operator
