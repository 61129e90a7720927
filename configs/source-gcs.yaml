# yaml-language-server: $schema=../docs/waybill.schema.json
# Compressed JSON Lines in Google Cloud Storage.

sources:
  drop:
    vendor: files
    url: gs://example-exports/orders
    credentials:
      service_account_json: ${GCS_SERVICE_ACCOUNT_JSON}

datasets:
  orders:
    source: drop
    glob: "**/*.jsonl.gz"
    primary_key_column: id
    schedule: "@hourly"

destinations:
  api:
    type: webhook_batch
    request_template: {uri: "https://api.example.com/import"}

streams:
  orders-to-api: {dataset: orders, destination: api}
