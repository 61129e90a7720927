# yaml-language-server: $schema=../docs/waybill.schema.json
# A query on MySQL or MariaDB, with a key of two columns and a soft delete.

sources:
  shop:
    vendor: mysql
    url: ${SHOP_MYSQL_URL} # mysql://user:password@host:3306/database

datasets:
  items:
    source: shop
    sql: SELECT order_id, line, sku, quantity, cancelled FROM order_items
    primary_key_column: [order_id, line]
    is_deleted_column: cancelled
    columns: {cancelled: boolean}
    schedule: "@hourly"

destinations:
  api:
    type: webhook_batch
    request_template: {uri: "https://api.example.com/import"}

streams:
  items-to-api: {dataset: items, destination: api}
