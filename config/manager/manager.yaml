apiVersion: apps/v1
kind: Deployment
metadata:
  name: snowfence-operator
spec:
  # Pods with a readiness gate wait for the operator, so a standby is always ready to take over.
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: snowfence
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: snowfence
        app.kubernetes.io/component: operator
    spec:
      serviceAccountName: snowfence-operator
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: snowfence
              app.kubernetes.io/component: operator
      containers:
        - name: operator
          image: snowfence:dev
          args:
            - operator
            - --leader-elect
            - --metrics-bind-address=:8443
            - --health-probe-bind-address=:8081
          env:
            - name: SNOWFENCE_WORKER_IMAGE
              value: snowfence:dev
          ports:
            - name: metrics
              containerPort: 8443
            - name: probes
              containerPort: 8081
          livenessProbe:
            httpGet:
              path: /healthz
              port: probes
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: probes
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 50m
              memory: 96Mi
            limits:
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
