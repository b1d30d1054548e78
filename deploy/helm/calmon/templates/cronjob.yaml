{{- if .Values.backup.schedule }}
{{- $_ := required "backup.schedule needs backup.existingClaim, the volume to write to" .Values.backup.existingClaim }}
{{- $script := "exec calmon backup /backup/calmon-$(date -u +%a).backup" }}
# Each day of the week has its own file, so that a backup of damaged state does not replace the only good one.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "calmon.name" . }}-backup
  labels:
    {{- include "calmon.labels" . | nindent 4 }}
spec:
  schedule: {{ .Values.backup.schedule | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      {{- include "calmon.job" (dict "root" . "run" (dict "command" (list "sh" "-c" $script))) | nindent 6 }}
{{- end }}
