# Prometheus's service account needs the ClusterRole snowfence-metrics-reader.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: snowfence-operator
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: snowfence
      app.kubernetes.io/component: operator
  endpoints:
    - port: https
      scheme: https
      # The label "namespace" must stay the object's, and not become the operator's.
      honorLabels: true
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig:
        # Each operator makes its own certificate when it starts.
        insecureSkipVerify: true
