# yaml-language-server: $schema=../docs/waybill.schema.json
# Rows that never change, read by the time at which they were added.

sources:
  analytics:
    vendor: clickhouse
    url: ${CLICKHOUSE_URL} # clickhouse://user:password@host:9000/database, or https://…

datasets:
  events:
    source: analytics
    table: events
    type: fact
    primary_key_column: event_id
    created_at_column: inserted_at
    lookback: 10m
    schedule: "@every 5m"

destinations:
  api:
    type: webhook_batch
    request_template: {uri: "https://api.example.com/import"}

streams:
  events-to-api: {dataset: events, destination: api}
