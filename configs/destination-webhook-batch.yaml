# yaml-language-server: $schema=../docs/waybill.schema.json
# Batches whose records the receiver acknowledges within 15 minutes.

server:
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
    request_template: {uri: "https://api.example.com/{{.ProviderID}}/import"}
    secret: ${API_SIGNING_SECRET}
    max_size_per_batch: 500
    ack_timeout: 15m
    split_on_reject: true

streams:
  users-to-api:
    dataset: users
    destination: api
