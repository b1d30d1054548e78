global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  # One job for each deployment of calmon (each --name), with all of its workers as targets.
  - job_name: calmon
    static_configs:
      - targets: ["calmon:9464"]
