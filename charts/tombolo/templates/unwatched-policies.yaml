{{- /* The webhook checks nobody's rights outside watchNamespaces, and what is stored there would be served if the list grew. */}}
{{- if .Values.watchNamespaces }}
{{- $kinds := dict "infras" (include "tombolo.reviewed.infras" $) "hostedclusters" (include "tombolo.reviewed.hostedclusters" $) }}
{{- range $key, $option := .Values.options }}
{{- $crd := $.Files.Get (printf "files/%s.yaml" (kebabcase $key)) | fromYaml }}
{{- if and $option.enabled (eq $crd.spec.scope "Namespaced") }}
{{- $_ := set $kinds $crd.spec.names.plural (include "tombolo.reviewed.option" $crd) }}
{{- end }}
{{- end }}
{{- range $resource, $text := $kinds }}
{{- $name := printf "%s-unwatched-%s" (include "tombolo.fullname" $) $resource }}
{{- $reviewed := fromYaml $text }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "tombolo.labels" (list $ "webhook") | nindent 4 }}
spec:
  matchConstraints:
    resourceRules: {{ toJson $reviewed.rules }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson $.Values.watchNamespaces }}}
  matchConditions: {{ toJson $reviewed.matchConditions }}
  validations:
    - expression: "false"
      # Not Invalid: `kubectl apply --force` answers that by deleting the object.
      reason: Forbidden
      message: tombolo does not serve this namespace; an admin can add it to the chart's watchNamespaces
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "tombolo.labels" (list $ "webhook") | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [{{ $.Values.unwatchedAction | default "Deny" }}]
{{- end }}
{{- end }}
