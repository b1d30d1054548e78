# Each rule names this contact point itself. A `policies` section would replace the operator's whole policy tree.
apiVersion: 1
contactPoints:
  - orgId: 1
    name: calmon-alertmanager
    receivers:
      - uid: calmon-alertmanager
        type: prometheus-alertmanager
        disableResolveMessage: false
        settings:
          url: $CALMON_ALERTMANAGER_URL
