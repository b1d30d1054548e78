{{- with .Values.job.args }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "calmon.name" $ }}-{{ first . }}
  labels:
    {{- include "calmon.labels" $ | nindent 4 }}
spec:
  {{- include "calmon.job" (dict "root" $ "run" (dict "args" (toStrings .))) | nindent 2 }}
{{- end }}
