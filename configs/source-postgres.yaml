# yaml-language-server: $schema=../docs/waybill.schema.json
# Recent rows every 15 minutes, and a full read each night to find deletes.

sources:
  app:
    vendor: postgres
    url: ${APP_DATABASE_URL} # postgres://user:password@host:5432/database

datasets:
  users:
    source: app
    table: public.users
    primary_key_column: id
    last_modified_column: updated_at
    detect_deletes: true
    schedule: "*/15 * * * *"
    full_schedule: "0 3 * * *"
    timezone: Europe/Berlin

destinations:
  api:
    type: webhook_batch
    request_template: {uri: "https://api.example.com/import"}

streams:
  users-to-api: {dataset: users, destination: api}
