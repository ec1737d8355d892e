apiVersion: 1
providers:
  - name: Upperhand
    folder: Upperhand
    type: file
    options:
      path: /etc/grafana/dashboards
