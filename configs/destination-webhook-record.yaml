# yaml-language-server: $schema=../docs/waybill.schema.json
# One signed request for each record, and a DELETE for each that goes.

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
  crm:
    type: webhook_record
    request_template:
      method: PUT
      uri: https://crm.example.com/users/{{.RecordID}}
      headers: {Authorization: "Bearer ${CRM_TOKEN}"}
    delete_template: {method: DELETE, uri: "https://crm.example.com/users/{{.RecordID}}"}
    record_schema: {type: object, required: [id, email]}
    secret: ${CRM_SIGNING_SECRET} # echo "whsec_$(openssl rand -base64 32)"
    max_records_per_minute: 6000

streams:
  users-to-crm:
    dataset: users
    destination: crm
    filter: plan != "free"
    mappings:
      id: id
      email: email
      name: {expr: 'first_name + " " + last_name'}
