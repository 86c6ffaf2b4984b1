# kafkapush as its own Cloud Run service. It pushes to a private service and serves /produce.
#   gcloud run services replace deploy/cloudrun/service.yaml --region REGION
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: kafkapush
  annotations:
    # Records are not requests, so nothing else would keep an instance running.
    run.googleapis.com/minScale: "1"
spec:
  template:
    metadata:
      annotations:
        # By default an instance has CPU only while it serves a request.
        run.googleapis.com/cpu-throttling: "false"
        autoscaling.knative.dev/maxScale: "4"
    spec:
      serviceAccountName: kafkapush@my-project.iam.gserviceaccount.com
      containers:
        - name: kafkapush
          image: us-central1-docker.pkg.dev/my-project/images/kafkapush:1.0.0
          ports:
            - containerPort: 8080
          env:
            - {name: KAFKA_BROKERS, value: "kafka.example.com:9092"}
            - {name: KAFKA_SASL_USERNAME, value: kafkapush}
            - {name: KAFKA_SASL_PASSWORD_FILE, value: /secrets/kafka/password}
            - {name: KAFKA_TOPICS, value: orders}
            - {name: KAFKA_GROUP, value: receipts}
            - {name: DEAD_LETTER_TOPIC, value: orders-dead}
            - {name: WEBHOOK_URL, value: "https://handler-123456789012.us-central1.run.app/"}
            # The service account needs roles/run.invoker on the handler.
            - {name: WEBHOOK_AUTH, value: gcp}
            - {name: PRODUCE_TOPICS, value: receipts}
            # Cloud Run checks each caller's roles/run.invoker. Never grant it to allUsers.
            - {name: PRODUCE_AUTH, value: none}
          # A mounted secret follows rotation; one in a variable is read only at the start.
          volumeMounts:
            - {name: kafka, mountPath: /secrets/kafka}
          resources:
            limits: {cpu: "1", memory: 512Mi}
          # A revision that cannot reach Kafka does not replace one that can.
          startupProbe:
            httpGet: {path: /ready, port: 8080}
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /health, port: 8080}
            timeoutSeconds: 5
      volumes:
        - name: kafka
          secret:
            secretName: kafka-password
            items:
              - {key: latest, path: password}
