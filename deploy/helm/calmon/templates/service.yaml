apiVersion: v1
kind: Service
metadata:
  name: {{ include "calmon.name" . }}
  labels:
    {{- include "calmon.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "calmon.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.service.port }}
      targetPort: http
