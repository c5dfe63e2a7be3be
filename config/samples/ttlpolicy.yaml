# How product keys expire: each after 60 to 69 minutes, so never all at once.
# Applications read this from the ConfigMap products-ttl.
apiVersion: snowfence.dev/v1alpha1
kind: TTLPolicy
metadata:
  name: products
spec:
  keyPrefix: "product:"
  ttl: 1h
  jitter: 15%
  # Look in this Redis for keys that are about to expire together.
  targetRef: {name: cache}
