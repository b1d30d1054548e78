apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "calmon.name" . }}
  labels:
    {{- include "calmon.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      {{- include "calmon.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "calmon.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/settings" (toJson .Values.settings | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "calmon.pod" . | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "calmon.selector" . | nindent 14 }}
      containers:
        - {{- include "calmon.container" . | nindent 10 }}
          args: [run, --listen, "0.0.0.0:9464"]
          ports:
            - name: http
              containerPort: 9464
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          # Fails only when a loop has stopped turning: a restart mends neither a broker nor a drift.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts:
            {{- include "calmon.volumeMounts" . | nindent 12 }}
      volumes:
        {{- include "calmon.volumes" . | nindent 8 }}
