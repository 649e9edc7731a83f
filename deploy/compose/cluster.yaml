# A demo of a cluster on one machine: three nodes, PostgreSQL, Prometheus and Grafana.
#
#   export POSTGRES_PASSWORD=$(openssl rand -hex 16)   # keep it: the volume remembers it
#   docker compose -f deploy/compose/cluster.yaml up --build
#
# gRPC is on localhost:7070, :7170 and :7270, and each console on the next port.
name: timerd-cluster

include:
  - monitoring.yaml

x-node: &node
  extends: {file: node.yaml, service: node}
  depends_on:
    postgres: {condition: service_healthy}
  networks:
    default:
      aliases: [timerd] # by which Prometheus finds them all

x-database: &database
  TIMERD_POSTGRES: postgres://timerd@postgres/timerd
  PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}

services:
  node1:
    <<: *node
    environment: {<<: *database, TIMERD_ADVERTISE: "node1:7070"}
    ports: ["127.0.0.1:7070:7070", "127.0.0.1:7071:7071"]
  node2:
    <<: *node
    environment: {<<: *database, TIMERD_ADVERTISE: "node2:7070"}
    ports: ["127.0.0.1:7170:7070", "127.0.0.1:7171:7071"]
  node3:
    <<: *node
    environment: {<<: *database, TIMERD_ADVERTISE: "node3:7070"}
    ports: ["127.0.0.1:7270:7070", "127.0.0.1:7271:7071"]

  # It has no standby, so the alert TimerdNoSynchronousStandby fires.
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: timerd
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for PostgreSQL}
    volumes:
      - postgres:/var/lib/postgresql/data
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, timerd]
      interval: 2s
      retries: 30

volumes:
  postgres:
