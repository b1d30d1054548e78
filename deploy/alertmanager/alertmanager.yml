route:
  receiver: webhook # WARNINGS go here: webhook, slack or pagerduty
  group_by: [alertname, cluster, namespace, job]
  group_wait: 2m
  group_interval: 30m
  repeat_interval: 1d
  routes:
    - matchers: ['severity = "critical"']
      receiver: webhook # PAGES go here: webhook, slack or pagerduty
      # A page for each stream: a drift can stay open for weeks, and must not swallow the next one.
      group_by: [alertname, cluster, namespace, job, stream]
      group_wait: 10s
      group_interval: 20s
    - matchers: ['severity = "info"']
      receiver: nobody

inhibit_rules:
  # While calmon is down nothing else is known. This also keeps an open drift from being announced as resolved.
  # Lost input still pages: it is found as workers come back, while CalmonDown has yet to end.
  - source_matchers: ['alertname = "CalmonDown"']
    target_matchers: ['alertname =~ "Calmon.+"', 'alertname !~ "CalmonDown|CalmonInputLost"']
    equal: [cluster, namespace, job]
  - source_matchers: ['alertname = "CalmonStuck"']
    target_matchers: ['alertname =~ "CalmonLagging|CalmonOutcomesStopped|CalmonLowCoverage|CalmonStreamStale"']
    equal: [cluster, namespace, job]
  - source_matchers: ['alertname =~ "CalmonStructuralDrift|CalmonStreamStale"']
    target_matchers: ['alertname =~ "CalmonDecilesDrifting|CalmonDecileDrift|CalmonStandingMiscalibration|CalmonCalibratorCreep"']
    equal: [cluster, namespace, job, stream]
  - source_matchers: ['alertname = "CalmonOutcomesStopped"']
    target_matchers: ['alertname =~ "CalmonLowCoverage|CalmonStreamStale"']
    equal: [cluster, namespace, job, stream]

receivers:
  - name: nobody
  - name: webhook
    webhook_configs:
      - url: http://127.0.0.1:5001/
        send_resolved: true
  - name: pagerduty
    pagerduty_configs:
      - routing_key_file: /etc/alertmanager/secrets/pagerduty
        description: "{{ (index .Alerts 0).Annotations.summary }}"
        severity: '{{ or .CommonLabels.severity "critical" }}'
  - name: slack
    slack_configs:
      - api_url_file: /etc/alertmanager/secrets/slack
        send_resolved: true
        title: "{{ .Status | toUpper }}: {{ .GroupLabels.alertname }}"
        fallback: "{{ .Status | toUpper }}: {{ .GroupLabels.alertname }}"
        # Slack would read a stream named <!channel> as a command.
        text: |-
          {{ range .Alerts -}}
          {{ printf "%s\n%s" .Annotations.summary .Annotations.description | reReplaceAll "&" "&amp;" | reReplaceAll "<" "&lt;" }}
          {{ end }}{{ .CommonAnnotations.runbook }}
