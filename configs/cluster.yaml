# yaml-language-server: $schema=../docs/waybill.schema.json
# Run waybill serve with this same file on any number of machines.

state:
  postgres: ${CONTROL_DATABASE_URL}
  clickhouse: ${LAKE_CLICKHOUSE_URL}

server:
  listen: ":8470"
  api_key: ${WAYBILL_API_KEY}
  public_url: https://waybill.example.com

sources:
  app: {vendor: postgres, url: "${APP_DATABASE_URL}"}

datasets:
  users:
    source: app
    table: users
    primary_key_column: id
    detect_deletes: true
    schedule: "@hourly"

destinations:
  api:
    type: webhook_batch
    request_template: {uri: "https://api.example.com/import"}

streams:
  users-to-api: {dataset: users, destination: api}
