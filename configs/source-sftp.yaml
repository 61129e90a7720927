# yaml-language-server: $schema=../docs/waybill.schema.json
# Spreadsheets on an SFTP server, whose key is checked.

sources:
  drop:
    vendor: files
    url: sftp://waybill@files.example.com/outbox
    credentials:
      private_key: ${SFTP_PRIVATE_KEY}
      host_key: ${SFTP_HOST_KEY} # its public key, or its SHA256: fingerprint

datasets:
  orders:
    source: drop
    glob: "*.xlsx"
    primary_key_column: id
    schedule: "@hourly"

destinations:
  api:
    type: webhook_batch
    request_template: {uri: "https://api.example.com/import"}

streams:
  orders-to-api: {dataset: orders, destination: api}
