{{- if .Values.podMonitor.enabled }}
# Its targets get the job label <namespace>/<name>, which keeps each release apart in the rules.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "calmon.name" . }}
  labels:
    {{- merge (include "calmon.labels" . | fromYaml) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "calmon.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      interval: {{ .Values.podMonitor.interval }}
      metricRelabelings: {{ toJson .Values.podMonitor.metricRelabelings }}
{{- end }}
