# Kafka, kafkapush and a sample handler on one machine:
#   docker compose -f deploy/compose.yaml up --build
#   curl localhost:8080/produce -H 'Authorization: Bearer local-only' \
#     -d '{"topic":"orders","key":"c-7","value":{"total":12.50}}'
name: kafkapush

services:
  kafkapush:
    build: ..
    environment:
      KAFKA_BROKERS: kafka:9092
      KAFKA_TOPICS: orders
      KAFKA_GROUP: receipts
      WEBHOOK_URL: http://handler:3000/
      DEAD_LETTER_TOPIC: orders-dead
      PRODUCE_TOPICS: orders,receipts
      PRODUCE_TOKEN: local-only
    ports:
      - 127.0.0.1:8080:8080
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
    depends_on:
      topics:
        condition: service_completed_successfully
      # This also stops kafkapush first, so that requests in flight can finish.
      handler:
        condition: service_started

  handler:
    image: python:3.15-alpine
    command: [python, /app/handler.py]
    init: true
    user: nobody
    environment:
      HOST: 0.0.0.0
      PRODUCE_URL: http://kafkapush:8080/produce
      PRODUCE_TOKEN: local-only
    volumes:
      - ./handlers/python:/app:ro

  # kafkapush never creates a topic.
  topics:
    image: &kafka apache/kafka:4.4.0
    entrypoint: [sh, -ec]
    command:
      - |
        for topic in orders receipts orders-dead; do
          /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092 \
            --create --if-not-exists --partitions 4 --topic "$$topic"
        done
    depends_on:
      kafka:
        condition: service_healthy

  kafka:
    image: *kafka
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, kafka:9092, --list]
      interval: 10s
      timeout: 30s
      retries: 10
