# The state and server of ../compose.yaml. Every YAML file in this folder is
# merged into one config.
state:
  postgres: postgres://waybill:${STATE_PASSWORD}@postgres/waybill?sslmode=disable
  clickhouse: http://waybill:${STATE_PASSWORD}@clickhouse:8123/waybill
server:
  listen: 0.0.0.0:8470
  api_key: ${WAYBILL_API_KEY}
  public_url: http://localhost:8470   # change it to where receivers reach a node
