# The whole stack on one machine, playing the demo story: docker compose up --build. See docs/deploy.md.
name: calmon

x-calmon: &calmon
  build:
    context: .
    dockerfile: deploy/Dockerfile
  environment:
    CALMON_BROKERS: kafka:29092
  depends_on:
    topics: { condition: service_completed_successfully }
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-check: &check
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 60s

services:
  kafka:
    image: &kafka apache/kafka:4.1.1
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:29093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:29092,HOST://:9092,CONTROLLER://:29093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:29092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      <<: *check
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:29092"]

  # The input topics are the user's: calmon does not create them.
  topics:
    image: *kafka
    depends_on:
      kafka: { condition: service_healthy }
    entrypoint: [sh, -ec]
    command:
      - |
        for topic in predictions outcomes; do
          /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:29092 --create --if-not-exists --partitions 3 --topic $$topic
        done

  calmon:
    <<: *calmon
    restart: unless-stopped
    command: [run, --emit-from, earliest]
    ports: ["127.0.0.1:9464:9464"]
    healthcheck:
      <<: *check
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9464/healthz')"]

  feeder:
    <<: *calmon
    command: [feed, --seconds, "600"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  alertmanager:
    image: prom/alertmanager:v0.28.1
    restart: unless-stopped
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.external-url=http://127.0.0.1:9093
      - --cluster.listen-address=
    ports: ["127.0.0.1:9093:9093"]
    volumes:
      - ./deploy/alertmanager:/etc/alertmanager:ro
      - alertmanager:/alertmanager
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9093/-/ready"]

  grafana:
    image: grafana/grafana:12.3.1
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning/alerting:/etc/grafana/provisioning/alerting:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/dashboards:/etc/grafana/dashboards/calmon:ro
      - grafana:/var/lib/grafana
    environment:
      CALMON_PROMETHEUS_URL: http://prometheus:9090
      CALMON_ALERTMANAGER_URL: http://alertmanager:9093
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:-admin} # with "admin", Grafana asks for a new one at login
      GF_AUTH_ANONYMOUS_ENABLED: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/calmon/fleet.json
    depends_on:
      prometheus: { condition: service_healthy }
      alertmanager: { condition: service_healthy }
    healthcheck:
      <<: *check
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  kafka:
  prometheus:
  alertmanager:
  grafana:
