# yaml-language-server: $schema=../docs/waybill.schema.json
# Each batch is a Parquet file in a bucket; the receiver gets an expiring link.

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
  importer:
    type: webhook_batch
    request_template: {uri: "https://api.example.com/import"}
    format: parquet
    artifacts: s3://example-batches/waybill?region=eu-west-1
    artifact_ttl: 2d
    max_size_per_batch: 100000
    max_bytes_per_batch: 50MB

streams:
  users-to-importer:
    dataset: users
    destination: importer
