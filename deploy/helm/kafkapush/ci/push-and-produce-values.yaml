image: registry.example.com/kafkapush:1.0.0
env:
  KAFKA_BROKERS: kafka.kafka.svc:9093
  KAFKA_TLS_CA_FILE: /secrets/ca.pem
  KAFKA_TOPICS: orders
  KAFKA_GROUP: receipts
  WEBHOOK_URL: http://handler/
  BATCH_MAX_BYTES: 2000000
  DEAD_LETTER_TOPIC: orders-dead
  PRODUCE_TOPICS: receipts
  PRODUCE_TOKEN_FILE: /secrets/produce-token
filesSecret: kafkapush
