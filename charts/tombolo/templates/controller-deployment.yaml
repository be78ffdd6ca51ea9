{{- $controller := list $ "controller" }}
{{- $flags := dict
  "log-level" .Values.log.level
  "log-format" .Values.log.format
  "metrics-listen" "0.0.0.0:8080"
  "namespace" .Release.Namespace
  "shared-attachment-namespaces" (join "," .Values.sharedAttachmentNamespaces)
  "dataplane-image" (include "tombolo.image" .)
  "dataplane-pull-policy" .Values.image.pullPolicy
}}
{{- with .Values.watchNamespaces }}
{{- $_ := set $flags "watch-namespaces" (join "," .) }}
{{- end }}
{{- with .Values.clusterRanges }}
{{- $_ := set $flags "cluster-ranges" (join "," .) }}
{{- end }}
{{- $dataplane := .Values.dataplane | default dict }}
{{- range $field, $value := omit $dataplane "priorityClassName" "imagePullSecrets" }}
{{- if $value }}
{{- $_ := set $flags (printf "dataplane-%s" (kebabcase $field)) (toJson $value) }}
{{- end }}
{{- end }}
{{- with $dataplane.priorityClassName }}
{{- $_ := set $flags "dataplane-priority-class" . }}
{{- end }}
{{- with $dataplane.imagePullSecrets }}
{{- $names := list }}
{{- range . }}
{{- $names = append $names .name }}
{{- end }}
{{- $_ := set $flags "dataplane-pull-secrets" (join "," $names) }}
{{- end }}
{{- if .Values.metrics.secure.enabled }}
{{- $_ := merge $flags (dict
  "metrics-tls-listen" "0.0.0.0:8443"
  "metrics-tls-cert" "/etc/tombolo/metrics/tls.crt"
  "metrics-tls-key" "/etc/tombolo/metrics/tls.key"
) }}
{{- end }}
{{- with .Values.metrics.namespaces }}
{{- $_ := set $flags "metrics-namespaces" (join "," .) }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "tombolo.controller" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tombolo.labels" $controller | nindent 4 }}
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "tombolo.selector" $controller | nindent 6 }}
  template:
    metadata:
      {{- include "tombolo.podMetadata" $controller | nindent 6 }}
    spec:
      {{- include "tombolo.podSpec" $controller | nindent 6 }}
      terminationGracePeriodSeconds: 15
      containers:
        - name: controller
          args:
            - controller
            {{- include "tombolo.flags" $flags | trim | nindent 12 }}
          ports:
            - {name: metrics, containerPort: 8080}
            {{- if .Values.metrics.secure.enabled }}
            - {name: metrics-tls, containerPort: 8443}
            {{- end }}
          {{- include "tombolo.container" $controller | nindent 10 }}
          {{- if .Values.metrics.secure.enabled }}
          volumeMounts:
            - {name: metrics-tls, mountPath: /etc/tombolo/metrics, readOnly: true}
      volumes:
        - name: metrics-tls
          secret:
            secretName: {{ include "tombolo.metricsSecret" . | quote }}
          {{- end }}
