apiVersion: v2
name: kafkapush
description: Pushes Kafka records to a webhook, and takes records back over HTTP
version: 1.0.0
kubeVersion: ">=1.30.0-0"
