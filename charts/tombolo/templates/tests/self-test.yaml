{{- $name := printf "%s-test" (include "tombolo.fullname" .) }}
{{- $labels := include "tombolo.labels" (list $ "test") }}
{{- $served := .Values.watchNamespaces | default (list .Release.Namespace) | first }}
{{- /* The rights exist only while the test runs. The pod stays, for its log. */}}
{{- $passing := dict "helm.sh/hook" "test" "helm.sh/hook-weight" "-1" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" | toJson -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations: {{ $passing }}
  labels:
    {{- $labels | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote $served }}
  annotations: {{ $passing }}
  labels:
    {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "tombolo.fullname" . }}-edit}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations: {helm.sh/hook: test, helm.sh/hook-delete-policy: before-hook-creation}
  labels:
    {{- $labels | nindent 4 }}
spec:
  {{- /* It goes wherever the controller may. */}}
  {{- omit (include "tombolo.podSpec" (list $ "controller") | fromYaml) "serviceAccountName" "affinity" | toYaml | nindent 2 }}
  serviceAccountName: {{ $name }}
  restartPolicy: Never
  containers:
    - name: test
      args: [self-test, "--namespace={{ $served }}"]
      {{- omit (include "tombolo.container" (list $ "controller") | fromYaml) "env" "readinessProbe" "livenessProbe" | toYaml | nindent 6 }}
