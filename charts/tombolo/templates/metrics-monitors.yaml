{{- $values := .Values.metrics.serviceMonitor }}
{{- if $values.enabled }}
{{- $issuer := include "tombolo.metricsIssuer" . }}
{{- range $component := list "controller" "webhook" }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "tombolo.fullname" $ }}-{{ $component }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- include "tombolo.monitoringMetadata" (list $ $values) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "tombolo.selector" (list $ $component) | nindent 6 }}
  endpoints:
    - {{ include "tombolo.monitorEndpoint" (list $values (printf "tombolo-%s" $component) list) | indent 6 | trim }}
      {{- if and $issuer (eq $component "controller") }}
      scheme: https
      authorization:
        credentials: {name: {{ include "tombolo.fullname" $ }}-metrics-reader, key: token}
      tlsConfig:
        serverName: {{ include "tombolo.metricsHost" $ }}
        ca:
          {{- if eq $issuer "serviceCA" }}
          configMap: {name: openshift-service-ca.crt, key: service-ca.crt}
          {{- else }}
          secret: {name: {{ include "tombolo.metricsSecret" $ | quote }}, key: ca.crt}
          {{- end }}
      {{- end }}
{{- end }}
{{- end }}
{{- $values = .Values.metrics.podMonitor }}
{{- if $values.enabled }}
{{- if not .Values.metrics.namespaces }}
{{- fail "metrics.podMonitor needs Prometheus's namespace in metrics.namespaces: a data plane's NetworkPolicy admits scrapes from no other" }}
{{- end }}
{{- /* The annotation holds the Infra's namespace/name. Its name label is cut at 63 characters. */}}
{{- $relabelings := list }}
{{- range $label, $group := dict "infra_namespace" "$1" "infra" "$2" }}
{{- $relabelings = append $relabelings (dict
  "action" "replace"
  "sourceLabels" (list "__meta_kubernetes_pod_annotation_hostedcluster_densityops_com_owner")
  "regex" "(.+)/(.+)"
  "targetLabel" $label
  "replacement" $group
) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "tombolo.fullname" . }}-dataplane
  namespace: {{ .Release.Namespace | quote }}
  {{- include "tombolo.monitoringMetadata" (list $ $values) | nindent 2 }}
spec:
  namespaceSelector:
    {{- with .Values.watchNamespaces }}
    matchNames: {{ toJson . }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/name: tombolo-dataplane
      app.kubernetes.io/managed-by: tombolo
  podMetricsEndpoints:
    - {{ include "tombolo.monitorEndpoint" (list $values "tombolo-dataplane" $relabelings) | indent 6 | trim }}
{{- end }}
{{- range $key, $option := .Values.options }}
{{- if and $values.enabled $option.enabled }}
{{- $name := kebabcase $key }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "tombolo.fullname" $ }}-{{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- include "tombolo.monitoringMetadata" (list $ $values) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "tombolo.selector" (list $ $name) | nindent 6 }}
  podMetricsEndpoints:
    - {{ include "tombolo.monitorEndpoint" (list $values (printf "tombolo-%s" $name) list) | indent 6 | trim }}
{{- end }}
{{- end }}
