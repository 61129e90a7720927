# yaml-language-server: $schema=../docs/waybill.schema.json
# Parquet files in S3. Without credentials, the usual AWS environment is used.

sources:
  drop:
    vendor: files
    url: s3://example-exports/orders?region=eu-west-1
    credentials:
      access_key_id: ${S3_ACCESS_KEY_ID}
      secret_access_key: ${S3_SECRET_ACCESS_KEY}

datasets:
  orders:
    source: drop
    glob: "**/*.parquet"
    primary_key_column: id
    schedule: "@hourly"

destinations:
  api:
    type: webhook_batch
    request_template: {uri: "https://api.example.com/import"}

streams:
  orders-to-api: {dataset: orders, destination: api}
