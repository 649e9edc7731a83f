# Scrapes the pods of deploy/kubernetes, ready or not, from inside the cluster.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: timerd
    scheme: https
    tls_config:
      ca_file: /etc/prometheus/timerd-tls/ca.crt # from the Secret timerd-tls
      server_name: timerd
    dns_sd_configs:
      - {names: [timerd-pods.timerd.svc.cluster.local], type: A, port: 7071}
