# What the nodes of compose.yaml and cluster.yaml share.
services:
  node:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    environment:
      # No TLS and no tokens: publish these ports on 127.0.0.1 alone.
      TIMERD_INSECURE: "true"
    mem_limit: 1g
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 30s
    restart: unless-stopped
    healthcheck:
      test: [CMD, /usr/local/bin/timerd, stats]
      interval: 10s
      start_period: 1m
