{{/* What the pods of workers and of jobs share, so that a command sees the workers' settings. */}}

{{- define "calmon.pod" -}}
# Otherwise Services named calmon-* become CALMON_* variables, which calmon reads as settings.
enableServiceLinks: false
automountServiceAccountToken: false
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $key := list "serviceAccountName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
{{- with get $.Values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "calmon.container" -}}
name: calmon
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
env:
  - name: CALMON_CONFIG
    value: /etc/calmon/settings/calmon.toml
  # Lets this Deployment's new pods join its old ones while their settings differ.
  - name: CALMON_ROLLOUT
    value: {{ .Values.settings.rollout | default (printf "%s/%s" .Release.Namespace (include "calmon.name" .)) | quote }}
  {{- with .Values.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .Values.existingSecret }}
envFrom:
  - secretRef:
      name: {{ . | quote }}
{{- end }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{- define "calmon.volumeMounts" -}}
- { name: settings, mountPath: /etc/calmon/settings, readOnly: true }
- { name: tmp, mountPath: /tmp }
{{- if .Values.existingSecret }}
- { name: secret, mountPath: /etc/calmon/secret, readOnly: true }
{{- end }}
{{- with .Values.extraVolumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "calmon.volumes" -}}
- name: settings
  configMap:
    name: {{ include "calmon.name" . }}
- name: tmp
  emptyDir: {}
{{- with .Values.existingSecret }}
- name: secret
  secret:
    secretName: {{ . | quote }}
{{- end }}
{{- with .Values.extraVolumes }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* The spec of a Job that runs once. Takes the chart's `root`, and the container's `command` or `args` as `run`. */}}
{{- define "calmon.job" -}}
{{- $claim := .root.Values.backup.existingClaim -}}
backoffLimit: 0
template:
  metadata:
    labels:
      {{- /* Another name, so that the workers' Service, PodMonitor and disruption budget do not select it. */}}
      {{- merge (dict "app.kubernetes.io/name" "calmon-job") (include "calmon.labels" .root | fromYaml) .root.Values.podLabels | toYaml | nindent 6 }}
    annotations: {{ toJson .root.Values.podAnnotations }}
  spec:
    restartPolicy: Never
    {{- include "calmon.pod" .root | nindent 4 }}
    containers:
      - {{- include "calmon.container" .root | nindent 8 }}
        {{- toYaml .run | nindent 8 }}
        volumeMounts:
          {{- include "calmon.volumeMounts" .root | nindent 10 }}
          {{- if $claim }}
          - { name: backup, mountPath: /backup }
          {{- end }}
    volumes:
      {{- include "calmon.volumes" .root | nindent 6 }}
      {{- if $claim }}
      - name: backup
        persistentVolumeClaim:
          claimName: {{ $claim | quote }}
      {{- end }}
{{- end }}
