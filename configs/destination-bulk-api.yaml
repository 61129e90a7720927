# yaml-language-server: $schema=../docs/waybill.schema.json
# Another company's bulk API, with its own body, answer and OAuth2 login.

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
  contacts:
    type: webhook_batch
    request_template: {uri: "https://api.example.com/v3/contacts/upsert"}
    batch_body: '{"inputs": {{json .Records}}}'
    response_acks: 'map(body.errors ?? [], {{id: ids[.index], status: "rejected", message: .message}})'
    delete_template: {method: DELETE, uri: "https://api.example.com/v3/contacts/{{.RecordID}}"}
    auth:
      oauth2:
        token_url: https://login.example.com/oauth/token
        client_id: ${CONTACTS_CLIENT_ID}
        client_secret: ${CONTACTS_CLIENT_SECRET}
        scopes: [contacts.write]
    max_size_per_batch: 100
    max_requests_per_minute: 600

streams:
  users-to-contacts:
    dataset: users
    destination: contacts
