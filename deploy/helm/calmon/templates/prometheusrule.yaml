{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "calmon.name" . }}
  labels:
    {{- merge (include "calmon.labels" . | fromYaml) .Values.prometheusRule.labels | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "files/rules.yml" | nindent 2 }}
{{- end }}
