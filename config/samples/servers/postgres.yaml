apiVersion: v1
kind: Secret
metadata:
  name: shop-db
  labels:
    snowfence.dev/allow: "true"
stringData:
  password: sample-only
  dsn: postgres://shop:sample-only@shop-db:5432/shop
---
apiVersion: v1
kind: Service
metadata:
  name: shop-db
spec:
  selector:
    app.kubernetes.io/name: shop-db
  ports:
    - {name: postgres, port: 5432}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop-db
spec:
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: shop-db
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shop-db
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 5
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: postgres
          image: postgres:18
          env:
            - name: POSTGRES_USER
              value: shop
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: shop-db, key: password}
          # The image listens on TCP only once the products are in.
          readinessProbe:
            tcpSocket: {port: 5432}
            periodSeconds: 2
          resources:
            requests: {cpu: 10m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql}
            - {name: seed, mountPath: /docker-entrypoint-initdb.d}
      volumes:
        - name: data
          emptyDir: {}
        - name: seed
          configMap:
            name: shop-db-seed
