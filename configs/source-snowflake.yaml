# yaml-language-server: $schema=../docs/waybill.schema.json
# A Snowflake table, with a key pair. This connector is a preview.

sources:
  warehouse:
    vendor: snowflake
    url: snowflake://waybill@acme-prod/analytics/public?warehouse=loading&role=reader
    credentials:
      private_key: ${SNOWFLAKE_PRIVATE_KEY} # the content of rsa_key.p8

datasets:
  accounts:
    source: warehouse
    table: accounts
    primary_key_column: id
    last_modified_column: updated_at
    schedule: "@hourly"

destinations:
  api:
    type: webhook_batch
    request_template: {uri: "https://api.example.com/import"}

streams:
  accounts-to-api: {dataset: accounts, destination: api}
