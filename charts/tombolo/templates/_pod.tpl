{{/* What the webhook's and the controller's pods share. All but the first take (list $ COMPONENT).
An option's controller has no values of its own, and takes the controller's. */}}

{{/* A dict of flags as container arguments. The kubelet would expand $(NAME) in them, so "$" is doubled. */}}
{{- define "tombolo.flags" -}}
{{- range $flag, $value := . }}
- {{ printf "--%s=%s" $flag (toString $value) | replace "$" "$$" | toJson }}
{{- end }}
{{- end -}}

{{- define "tombolo.podMetadata" -}}
{{- $values := get (first .).Values (last .) | default (first .).Values.controller -}}
labels:
  {{- merge (include "tombolo.labels" . | fromYaml) ($values.podLabels | default dict) | toYaml | nindent 2 }}
{{- with $values.podAnnotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{- define "tombolo.podSpec" -}}
{{- $ := first . -}}
serviceAccountName: {{ include "tombolo.fullname" $ }}-{{ last . }}
{{- /* A Service named tombolo-something would set TOMBOLO_* variables, which are read as flags. */}}
enableServiceLinks: false
{{- /* No runAsUser: the image has a numeric user, and OpenShift assigns its own. */}}
securityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
{{- with $.Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- $values := get $.Values (last .) | default $.Values.controller }}
{{- range $field, $value := pick $values "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- if $value }}
{{ dict $field $value | toYaml }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "tombolo.container" -}}
{{- $ := first . -}}
{{- $values := get $.Values (last .) | default $.Values.controller -}}
image: {{ include "tombolo.image" $ | quote }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
{{- with $values.extraEnv }}
env:
  {{- toYaml . | nindent 2 }}
{{- end }}
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 5
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6
{{- with $values.resources }}
resources:
  {{- toYaml . | nindent 2 }}
{{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
terminationMessagePolicy: FallbackToLogsOnError
{{- end -}}
