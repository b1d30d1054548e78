apiVersion: v2
name: calmon
description: A Kafka sidecar that keeps probability forecasts honest
type: application
version: 0.1.0
appVersion: "0.1.0"
