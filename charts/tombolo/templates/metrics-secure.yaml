{{- if .Values.metrics.secure.enabled }}
{{- $labels := include "tombolo.labels" (list $ "monitoring") }}
{{- $reviewer := printf "%s-metrics" (include "tombolo.controller" .) }}
{{- $reader := printf "%s-metrics-reader" (include "tombolo.fullname" .) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $reviewer }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $reviewer }}
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $reviewer }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "tombolo.controller" . }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $reader }}
  labels:
    {{- $labels | nindent 4 }}
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
{{- if .Values.metrics.serviceMonitor.enabled }}
{{- /* Prometheus's own token can read the whole cluster, and OpenShift forbids a ServiceMonitor to send it. */}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $reader }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: {{ $reader }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
  annotations:
    kubernetes.io/service-account.name: {{ $reader }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $reader }}
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $reader }}}
subjects:
  - {kind: ServiceAccount, name: {{ $reader }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- if eq (include "tombolo.metricsIssuer" .) "certManager" }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ include "tombolo.controller" . }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- $labels | nindent 4 }}
spec:
  dnsNames:
    - {{ include "tombolo.metricsHost" . }}
  usages: [digital signature, server auth]
  secretName: {{ include "tombolo.metricsSecret" . }}
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef:
    {{- $own := dict "name" (printf "%s-ca" (include "tombolo.webhook" .)) "kind" "Issuer" }}
    {{- .Values.certificates.certManager.issuerRef | default $own | toYaml | nindent 4 }}
{{- end }}
{{- end }}
