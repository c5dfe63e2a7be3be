# Where Redis is. Snowfence only watches it, and says whether it would survive a fault.
apiVersion: snowfence.dev/v1alpha1
kind: RedisTarget
metadata:
  name: cache
spec:
  addresses: ["redis:6379"]
  auth:
    # The Secret needs the label snowfence.dev/allow: "true".
    passwordSecretRef: {name: redis, key: password}
