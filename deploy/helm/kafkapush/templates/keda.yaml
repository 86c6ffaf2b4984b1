{{- if .Values.keda.enabled }}
{{- $keda := .Values.keda }}
{{- $env := .Values.env }}
{{- if and (eq (int $keda.minReplicas) 0) (or $env.PRODUCE_TOPICS $env.KAFKA_TOPIC_PATTERN (not $env.KAFKA_TOPICS)) }}
{{- fail "only lag on env.KAFKA_TOPICS starts a replica: without it, or with PRODUCE_TOPICS or KAFKA_TOPIC_PATTERN, set keda.minReplicas to 1 or more" }}
{{- end }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "kafkapush.labels" . | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ .Release.Name | quote }}}
  minReplicaCount: {{ $keda.minReplicas }}
  maxReplicaCount: {{ $keda.maxReplicas }}
  pollingInterval: {{ $keda.pollingInterval }}
  cooldownPeriod: {{ $keda.cooldownPeriod }}
  triggers:
    {{- /* A trigger for each topic, since one with no topic cannot wake a group that has never committed. */}}
    {{- range $topic := $env.KAFKA_TOPICS | default "" | nospace | splitList "," | compact | default (list "") }}
    - type: kafka
      metadata:
        bootstrapServers: {{ required "KEDA needs env.KAFKA_BROKERS" $env.KAFKA_BROKERS | nospace | quote }}
        consumerGroup: {{ required "KEDA needs env.KAFKA_GROUP" $env.KAFKA_GROUP | quote }}
        {{- with $topic }}
        topic: {{ quote . }}
        {{- end }}
        offsetResetPolicy: {{ eq ($env.KAFKA_START | default "earliest" | lower) "earliest" | ternary "earliest" "latest" }}
        {{- range $name, $value := $keda.metadata }}
        {{ $name }}: {{ include "kafkapush.text" $value }}
        {{- end }}
      {{- if $keda.authentication }}
      authenticationRef: {name: {{ $.Release.Name | quote }}}
      {{- end }}
    {{- end }}
{{- with $keda.authentication }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: {{ $.Release.Name | quote }}
  labels: {{- include "kafkapush.labels" $ | nindent 4 }}
spec: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
