# yaml-language-server: $schema=../docs/waybill.schema.json
# The newest daily export in a folder, with day-first dates and decimal commas.

sources:
  drop: {vendor: files, url: exports}

datasets:
  customers:
    source: drop
    glob: customers-*.csv
    files: latest
    primary_key_column: id
    detect_deletes: true
    columns: {balance: number, joined: date}
    date_format: DD/MM/YYYY
    decimal_separator: ","

destinations:
  api:
    type: webhook_batch
    request_template: {uri: "https://api.example.com/import"}

streams:
  customers-to-api: {dataset: customers, destination: api}
