# Runs one command with the settings of the sidecars in sidecar.yaml. docs/deploy.md gives the steps for each command.
apiVersion: batch/v1
kind: Job
metadata:
  name: forecaster-calmon-job
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      enableServiceLinks: false
      securityContext: { fsGroup: 10001 } # lets the image's user write to the volume
      containers:
        - name: calmon
          image: calmon:0.1.0
          args: [doctor] # or, for example, [backup, /backup/calmon.backup]
          env: # keep these the same as the sidecar's
            - { name: CALMON_BROKERS, value: "kafka:9092" }
            - { name: CALMON_NAME, value: forecaster-calmon }
            - { name: CALMON_JOIN_MAX_MEMORY, value: 500MB }
            - { name: POD_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
            - { name: CALMON_ROLLOUT, value: $(POD_NAMESPACE)/forecaster }
          envFrom:
            - secretRef: { name: calmon-kafka, optional: true }
          resources:
            requests: { cpu: 100m, memory: 384Mi }
            limits: { memory: 1536Mi }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: calmon-tmp, mountPath: /tmp }
            - { name: backup, mountPath: /backup }
      volumes:
        - { name: calmon-tmp, emptyDir: {} }
        - { name: backup, persistentVolumeClaim: { claimName: forecaster-calmon-backup } }
