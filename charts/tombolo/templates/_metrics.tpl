{{/* The labels and annotations of a monitoring object. Takes (list $ VALUES). */}}
{{- define "tombolo.monitoringMetadata" -}}
labels:
  {{- merge (deepCopy ((last .).labels | default dict)) (include "tombolo.labels" (list (first .) "monitoring") | fromYaml) | toYaml | nindent 2 }}
{{- with (last .).annotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{/* A monitor's endpoint. Takes (list VALUES JOB RELABELINGS). The alerts count on the job's name. */}}
{{- define "tombolo.monitorEndpoint" -}}
{{- $values := first . -}}
port: metrics
{{- range $field, $value := pick $values "interval" "scrapeTimeout" "metricRelabelings" }}
{{- if $value }}
{{ dict $field $value | toYaml }}
{{- end }}
{{- end }}
relabelings:
  {{- $job := dict "action" "replace" "targetLabel" "job" "replacement" (index . 1) }}
  {{- concat (list $job) (last .) ($values.relabelings | default list) | toYaml | nindent 2 }}
{{- end -}}

{{/* Who issues the certificate of the controller's secured /metrics: secret, certManager or serviceCA. Empty while it is off. */}}
{{- define "tombolo.metricsIssuer" -}}
{{- if not .Values.metrics.secure.enabled -}}
{{- else if .Values.metrics.secure.secretName -}}
secret
{{- else if has .Values.certificates.mode (list "certManager" "serviceCA") -}}
{{ .Values.certificates.mode }}
{{- else -}}
{{ fail "metrics.secure.secretName is required unless certificates.mode is certManager or serviceCA" }}
{{- end -}}
{{- end -}}

{{- define "tombolo.metricsSecret" -}}
{{ .Values.metrics.secure.secretName | default (printf "%s-metrics-tls" (include "tombolo.webhookConfiguration" .)) }}
{{- end -}}

{{- define "tombolo.metricsHost" -}}
{{ include "tombolo.controller" . }}-metrics.{{ .Release.Namespace }}.svc
{{- end -}}
