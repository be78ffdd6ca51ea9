{{- $values := .Values.metrics.dashboard }}
{{- if $values.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tombolo.fullname" . }}-dashboard
  namespace: {{ $values.namespace | default .Release.Namespace | quote }}
  {{- include "tombolo.monitoringMetadata" (list $ $values) | nindent 2 }}
data:
  tombolo.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
