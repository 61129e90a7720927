# Three nodes on one PostgreSQL and one ClickHouse. From this folder:
#
#   export WAYBILL_API_KEY=... STATE_PASSWORD=...   (letters and digits)
#   docker compose up --build
#
# Add your own YAML files to ./cluster. The console is at http://localhost:8470.
name: waybill

x-node: &node
  build: ..
  command: [serve, --config, /etc/waybill]
  environment:
    WAYBILL_API_KEY: ${WAYBILL_API_KEY:?}
    STATE_PASSWORD: ${STATE_PASSWORD:?}
  volumes: ["./cluster:/etc/waybill:ro"]
  depends_on:
    postgres: {condition: service_healthy}
    clickhouse: {condition: service_healthy}
  restart: unless-stopped
  stop_grace_period: 45s # server.drain_timeout, and then requests in flight

services:
  node1: {<<: *node, ports: ["127.0.0.1:8470:8470"]}
  node2: {<<: *node, ports: ["127.0.0.1:8471:8470"]}
  node3: {<<: *node, ports: ["127.0.0.1:8472:8470"]}

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: waybill
      POSTGRES_PASSWORD: ${STATE_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, waybill]
      interval: 2s
      retries: 30
    restart: unless-stopped

  clickhouse:
    image: clickhouse/clickhouse-server:26.7
    environment:
      CLICKHOUSE_DB: waybill
      CLICKHOUSE_USER: waybill
      CLICKHOUSE_PASSWORD: ${STATE_PASSWORD:?}
    volumes: ["clickhouse:/var/lib/clickhouse"]
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://clickhouse:8123/ping"]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  postgres:
  clickhouse:
