apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "calmon.name" . }}
  labels:
    {{- include "calmon.labels" . | nindent 4 }}
data:
  calmon.toml: |
    {{- include "calmon.toml" (dict "prefix" "" "table" .Values.settings) | trim | nindent 4 }}
