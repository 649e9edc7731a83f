# Scrapes a timerd on this machine. The alerts take each job for one server or one cluster.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: timerd
    # With --tls-cert, add "scheme: https" and a tls_config, as in kubernetes.yml.
    static_configs:
      - targets: ["127.0.0.1:7071"]
