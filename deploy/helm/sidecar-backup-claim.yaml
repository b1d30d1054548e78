# The volume that sidecar-job.yaml mounts. It has its own file so that deleting the Job does not delete the backups.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: forecaster-calmon-backup
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 5Gi }
