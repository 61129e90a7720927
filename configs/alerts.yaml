# yaml-language-server: $schema=../docs/waybill.schema.json
# Failures and recoveries, told to a webhook, Slack, PagerDuty and Datadog.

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
  api:
    type: webhook_batch
    request_template: {uri: "https://api.example.com/import"}

streams:
  users-to-api: {dataset: users, destination: api}

alerts:
  ops:
    url: https://ops.example.com/hooks/waybill
    secret: ${ALERT_SIGNING_SECRET}
  chat:
    vendor: slack
    url: ${SLACK_WEBHOOK_URL}
  oncall:
    vendor: pagerduty
    api_key: ${PAGERDUTY_INTEGRATION_KEY}
    # The last two resolve the incidents that the first two open.
    events: ["*.failed", stream.circuit_broken, stream.circuit_reset, "*.recovered"]
  monitoring:
    vendor: datadog
    api_key: ${DATADOG_API_KEY}
    events: [extract.*, load.*]
