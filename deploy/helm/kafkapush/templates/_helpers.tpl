{{- define "kafkapush.labels" -}}
app.kubernetes.io/name: kafkapush
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* A value as a quoted string. Plain quoting would print 2000000 as 2e+06. */}}
{{- define "kafkapush.text" -}}
{{ kindIs "string" . | ternary . (toJson .) | quote }}
{{- end }}
