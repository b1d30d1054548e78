{{/* The name always holds "calmon": CalmonDown looks for it in the job of a worker that has never answered. */}}
{{- define "calmon.name" -}}
{{- ternary .Release.Name (printf "%s-calmon" .Release.Name) (contains "calmon" .Release.Name) -}}
{{- end }}

{{- define "calmon.selector" -}}
app.kubernetes.io/name: calmon
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "calmon.labels" -}}
{{ include "calmon.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Settings as lines of TOML. toToml would write 1000 as 1000.0, which librdkafka refuses. */}}
{{- define "calmon.toml" -}}
{{- range $key, $value := .table }}
{{- if kindIs "map" $value }}
{{- include "calmon.toml" (dict "prefix" (printf "%s%s." $.prefix $key) "table" $value) }}
{{- else if not (kindIs "invalid" $value) }}
{{ printf "%s%s" $.prefix $key | toJson }} = {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}
