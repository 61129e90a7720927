# yaml-language-server: $schema=../docs/waybill.schema.json
# A Kafka topic, over TLS and with SASL. Deletes are tombstones. This connector is a preview.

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
  events:
    type: kafka_topic
    brokers: [kafka-1.example.com:9093, kafka-2.example.com:9093]
    topic: users
    tls: {enabled: true}
    sasl:
      mechanism: scram-sha-512
      username: waybill
      password: ${KAFKA_PASSWORD}

streams:
  users-to-events: {dataset: users, destination: events}
