{{- if gt (int .Values.replicas) 1 }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "calmon.name" . }}
  labels:
    {{- include "calmon.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # Workers are unready while the broker is away, which must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "calmon.selector" . | nindent 6 }}
{{- end }}
