global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - timerd/alerts.yml

scrape_configs:
  - job_name: timerd
    dns_sd_configs:
      - {names: [timerd], type: A, port: 7071}
