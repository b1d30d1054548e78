apiVersion: 1
providers:
  - name: calmon
    folder: calmon
    type: file
    options:
      path: /etc/grafana/dashboards/calmon
