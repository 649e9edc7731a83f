# A demo on one machine: timerd, Prometheus and Grafana.
#
#   docker compose -f deploy/compose/compose.yaml up --build
#
# gRPC is on localhost:7070, the console on :7071, Prometheus on :9090 and Grafana on :3000.
name: timerd

include:
  - monitoring.yaml

services:
  timerd:
    extends: {file: node.yaml, service: node}
    ports:
      - 127.0.0.1:7070:7070
      - 127.0.0.1:7071:7071
    volumes:
      - data:/var/lib/timerd

volumes:
  data:
