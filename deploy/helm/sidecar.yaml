# calmon beside a model server, without the chart. The replicas' sidecars have one --name, so they share the work.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: forecaster
spec:
  replicas: 2
  selector:
    matchLabels: { app: forecaster }
  template:
    metadata:
      labels: { app: forecaster }
    spec:
      enableServiceLinks: false
      containers:
        - name: forecaster
          image: forecaster:1.0.0 # yours
        - name: calmon
          image: calmon:0.1.0
          args: [run, --listen, "0.0.0.0:9464"]
          env:
            - { name: CALMON_BROKERS, value: "kafka:9092" }
            - { name: CALMON_NAME, value: forecaster-calmon }
            - { name: CALMON_JOIN_MAX_MEMORY, value: 500MB }
            # Names this Deployment, which lets its new pods join its old ones while their settings differ.
            - { name: POD_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
            - { name: CALMON_ROLLOUT, value: $(POD_NAMESPACE)/forecaster }
          envFrom:
            - secretRef: { name: calmon-kafka, optional: true }
          ports:
            - { name: calmon, containerPort: 9464 }
          # No readiness probe: an unready sidecar would take the model out of its Service whenever Kafka is away.
          # The worker waits for Kafka without exiting, and /healthz passes meanwhile.
          livenessProbe:
            httpGet: { path: /healthz, port: calmon }
            initialDelaySeconds: 30
            periodSeconds: 20
            timeoutSeconds: 10
          resources:
            requests: { cpu: 100m, memory: 384Mi }
            limits: { memory: 1536Mi }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: calmon-tmp, mountPath: /tmp }
      volumes:
        - { name: calmon-tmp, emptyDir: {} }
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: forecaster-calmon
spec:
  selector:
    matchLabels: { app: forecaster }
  podMetricsEndpoints:
    - port: calmon
