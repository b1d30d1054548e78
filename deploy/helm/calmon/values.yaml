# Build the image from deploy/Dockerfile and push it to your own registry.
image:
  repository: calmon
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Workers share the work through Kafka and need no disk. A restore or a rebuild needs 0.
replicas: 2

# calmon's settings, as in calmon.toml (docs/settings.md). They go into a ConfigMap, so put no secret here.
settings:
  brokers: kafka:9092
  # name: calmon            # give each release on one Kafka cluster its own
  # fields: {probability: result.score}
  # join: {max_wait: 30d}
  # kafka: {security.protocol: SASL_SSL, sasl.mechanism: SCRAM-SHA-512, ssl.ca.location: /etc/calmon/secret/ca.crt}

# A Secret that you have made. Its keys become variables, such as CALMON_KAFKA_SASL_PASSWORD, and files in
# /etc/calmon/secret, such as ca.crt.
existingSecret: ""

resources:
  requests:
    cpu: 250m
    memory: 512Mi
  limits:
    memory: 4Gi # for the default settings.join.max_memory of 2GB; see Sizing in docs/performance.md

# The page and the API have no login, so the Service is not exposed outside the cluster.
service:
  port: 9464

# These two need the Prometheus Operator. `labels` must match your Prometheus's selectors.
podMonitor:
  enabled: false
  labels: {}
  interval: 30s
  metricRelabelings: []
# The rules cover every deployment that a Prometheus scrapes: enable them in one release.
prometheusRule:
  enabled: false
  labels: {}

backup:
  # A PersistentVolumeClaim that you have made. Jobs have it at /backup.
  existingClaim: ""
  # A cron schedule, such as "0 3 * * *". Each day of the week has its own file: /backup/calmon-Mon.backup and so on.
  schedule: ""

# A Job that runs one command, such as [doctor]. Set it only for `helm template`, as docs/deploy.md shows.
job:
  args: []

serviceAccountName: ""
podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile:
    type: RuntimeDefault
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
nodeSelector: {}
tolerations: []
affinity: {}
