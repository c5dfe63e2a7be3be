apiVersion: v1
kind: Service
metadata:
  name: snowfence-metrics
  labels:
    app.kubernetes.io/component: operator
spec:
  selector:
    app.kubernetes.io/name: snowfence
    app.kubernetes.io/component: operator
  ports:
    - name: https
      port: 8443
      targetPort: metrics
