{{- $issuer := include "tombolo.metricsIssuer" . }}
{{- if .Values.metrics.service.enabled }}
{{- range $component, $port := dict "controller" 8080 "webhook" 8081 }}
{{- $isSecure := and $issuer (eq $component "controller") }}
{{- $annotations := deepCopy ($.Values.metrics.service.annotations | default dict) }}
{{- if and $isSecure (eq $issuer "serviceCA") }}
{{- $_ := set $annotations "service.beta.openshift.io/serving-cert-secret-name" (include "tombolo.metricsSecret" $) }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tombolo.fullname" $ }}-{{ $component }}-metrics
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "tombolo.labels" (list $ $component) | nindent 4 }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    {{- include "tombolo.selector" (list $ $component) | nindent 4 }}
  ports:
    {{- if $isSecure }}
    - {name: metrics, port: 8443, targetPort: metrics-tls}
    {{- else }}
    - {name: metrics, port: {{ $port }}, targetPort: metrics}
    {{- end }}
{{- end }}
{{- else if or .Values.metrics.serviceMonitor.enabled (eq $issuer "serviceCA") }}
{{- fail "metrics.service.enabled must be true for a ServiceMonitor, or for a certificate from service-ca" }}
{{- end }}
