# yaml-language-server: $schema=../docs/waybill.schema.json
# A BigQuery table, with a cap on what each read may cost. This connector is a preview.

sources:
  warehouse:
    vendor: bigquery
    url: bigquery://acme-prod/analytics
    credentials:
      service_account_json: ${BIGQUERY_SERVICE_ACCOUNT_JSON}
    max_bytes_billed: 10GB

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
