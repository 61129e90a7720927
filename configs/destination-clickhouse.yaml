# yaml-language-server: $schema=../docs/waybill.schema.json
# A ClickHouse table, which is created if it is missing.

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
  warehouse:
    type: clickhouse
    url: ${CLICKHOUSE_URL}
    table: users

streams:
  users-to-warehouse:
    dataset: users
    destination: warehouse
