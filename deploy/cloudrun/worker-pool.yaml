# kafkapush as a Cloud Run worker pool, reading Google's managed Kafka. A pool always has CPU
# and has no URL, so it suits pushing without /produce.
#   gcloud run worker-pools replace deploy/cloudrun/worker-pool.yaml
apiVersion: run.googleapis.com/v1
kind: WorkerPool
metadata:
  name: kafkapush
  labels:
    cloud.googleapis.com/location: us-central1
  annotations:
    run.googleapis.com/scalingMode: manual
    run.googleapis.com/manualInstanceCount: "1"
spec:
  template:
    metadata:
      annotations:
        # The network that the cluster is connected to.
        run.googleapis.com/network-interfaces: '[{"network":"default","subnetwork":"default"}]'
        run.googleapis.com/vpc-access-egress: private-ranges-only
    spec:
      # Needs roles/managedkafka.client, and roles/run.invoker on the handler.
      serviceAccountName: kafkapush@my-project.iam.gserviceaccount.com
      containers:
        - name: kafkapush
          image: us-central1-docker.pkg.dev/my-project/images/kafkapush:1.0.0
          env:
            - {name: KAFKA_BROKERS, value: "bootstrap.my-cluster.us-central1.managedkafka.my-project.cloud.goog:9092"}
            - {name: KAFKA_SASL_MECHANISM, value: gcp}
            - {name: KAFKA_TOPICS, value: orders}
            - {name: KAFKA_GROUP, value: receipts}
            - {name: DEAD_LETTER_TOPIC, value: orders-dead}
            - {name: WEBHOOK_URL, value: "https://handler-123456789012.us-central1.run.app/"}
            - {name: WEBHOOK_AUTH, value: gcp}
          resources:
            limits: {cpu: "1", memory: 512Mi}
          livenessProbe:
            httpGet: {path: /health, port: 8080}
            timeoutSeconds: 5
