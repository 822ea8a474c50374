# Alerts show at http://127.0.0.1:9093. To be notified, give the receiver slack_configs, email_configs or the like.
route:
  receiver: on-call
  group_by: [alertname, app]
  group_wait: 10s
  group_interval: 1m
  repeat_interval: 4h

receivers:
  - name: on-call
