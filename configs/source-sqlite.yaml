# yaml-language-server: $schema=../docs/waybill.schema.json
# A SQLite file beside this config, read when you call waybill run.

sources:
  catalog: {vendor: sqlite, url: catalog.db}

datasets:
  products:
    source: catalog
    table: products
    primary_key_column: sku
    detect_deletes: true

destinations:
  api:
    type: webhook_batch
    request_template: {uri: "https://api.example.com/import"}

streams:
  products-to-api: {dataset: products, destination: api}
