apiVersion: 1
datasources:
  - name: calmon
    uid: calmon-prometheus # the alert rules name it
    type: prometheus
    access: proxy
    url: $CALMON_PROMETHEUS_URL
    jsonData:
      timeInterval: 15s # at least the scrape interval
