# Prometheus and Grafana, for compose.yaml and cluster.yaml.
services:
  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus:/etc/prometheus/timerd:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      # Anyone who reaches the port may look, and nobody can log in.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/timerd.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ../grafana/datasource.yml:/etc/grafana/provisioning/datasources/timerd.yml:ro
      - ../grafana/provider.yml:/etc/grafana/provisioning/dashboards/timerd.yml:ro
      - ../grafana/dashboard.json:/etc/grafana/dashboards/timerd.json:ro
    restart: unless-stopped

volumes:
  prometheus:
