apiVersion: 1
providers:
  - name: timerd
    type: file
    options:
      path: /etc/grafana/dashboards
