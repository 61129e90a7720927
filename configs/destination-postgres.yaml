# yaml-language-server: $schema=../docs/waybill.schema.json
# A PostgreSQL table, which is created if it is missing.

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
  reporting:
    type: postgres
    url: ${REPORTING_DATABASE_URL}
    table: public.users

streams:
  users-to-reporting:
    dataset: users
    destination: reporting
