apiVersion: v1
kind: Secret
metadata:
  name: redis
  labels:
    snowfence.dev/allow: "true"
stringData:
  password: sample-only
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector:
    app.kubernetes.io/name: redis
  ports:
    - {name: redis, port: 6379}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: redis
spec:
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: redis
  template:
    metadata:
      labels:
        app.kubernetes.io/name: redis
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 5
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: redis
          image: redis:8
          args: [redis-server, --requirepass, $(REDISCLI_AUTH), --save, "", --maxmemory, 128mb, --maxmemory-policy, allkeys-lru]
          env:
            # Under this name, redis-cli logs in by itself: kubectl exec deploy/redis -- redis-cli dbsize
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: redis, key: password}
          readinessProbe:
            tcpSocket: {port: 6379}
            periodSeconds: 2
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
