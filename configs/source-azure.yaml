# yaml-language-server: $schema=../docs/waybill.schema.json
# CSV files in a container of Azure Blob Storage.

sources:
  drop:
    vendor: files
    url: azblob://exports/orders
    credentials:
      account_name: example
      account_key: ${AZURE_ACCOUNT_KEY}

datasets:
  orders:
    source: drop
    glob: "**/*.csv"
    primary_key_column: id
    schedule: "@hourly"

destinations:
  api:
    type: webhook_batch
    request_template: {uri: "https://api.example.com/import"}

streams:
  orders-to-api: {dataset: orders, destination: api}
