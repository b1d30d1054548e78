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
      # Otherwise Services named calmon-* become CALMON_* variables, which calmon reads as settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key := list "serviceAccountName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "calmon.selector" . | nindent 14 }}
      containers:
        - name: calmon
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run, --listen, "0.0.0.0:9464"]
          env:
            - name: CALMON_CONFIG
              value: /etc/calmon/settings/calmon.toml
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.existingSecret }}
          envFrom:
            - secretRef:
                name: {{ . | quote }}
          {{- end }}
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
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: settings, mountPath: /etc/calmon/settings, readOnly: true }
            - { name: tmp, mountPath: /tmp }
            {{- if .Values.existingSecret }}
            - { name: secret, mountPath: /etc/calmon/secret, readOnly: true }
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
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
        {{- toYaml . | nindent 8 }}
        {{- end }}
