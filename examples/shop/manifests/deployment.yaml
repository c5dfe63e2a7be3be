apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  labels:
    app.kubernetes.io/name: shop
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: shop
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shop
        # The operator counts this pod in the budget, and refreshes its mount when the policy changes.
        snowfence.dev/role: consumer
    spec:
      # A new pod gets no traffic while the CacheWarmup "products" fills a cold cache.
      readinessGates:
        - conditionType: warm.snowfence.dev/products
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: shop
          image: shop:dev
          env:
            - name: POLICY_FILE
              value: /etc/snowfence/products/policy.json
            - name: REDIS_ADDR
              value: redis:6379
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: redis, key: password}
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: {name: shop-db, key: dsn}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
          resources:
            requests: {cpu: 20m, memory: 32Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            # Mount the folder: the kubelet never updates a file that is mounted with subPath.
            - {name: products-ttl, mountPath: /etc/snowfence/products, readOnly: true}
      volumes:
        - name: products-ttl
          configMap:
            name: products-ttl
