{{- define "tombolo.placement-api.rules" -}}
# What Placement is made of. Of others' Secrets it watches only the metadata, but RBAC cannot say so.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [services]
  verbs: [get, list, watch, create, patch]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, list, watch, create, patch]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
- apiGroups: [k8s.cni.cncf.io]
  resources: [network-attachment-definitions]
  verbs: [get, list, watch]
# It cannot delete a database.
- apiGroups: [mariadb.openstack.org]
  resources: [mariadbdatabases, mariadbaccounts]
  verbs: [get, list, watch, create, patch]
- apiGroups: [keystone.openstack.org]
  resources: [keystoneservices, keystoneendpoints]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [keystone.openstack.org]
  resources: [keystoneapis]
  verbs: [list, watch]
{{- end }}

{{- with .Values.options.placementApi }}
{{- if .enabled }}
{{- $flags := dict "placement-run-as-user" (.runAsUser | int64 | default "none" | toString) "keystone-recheck" .keystoneRecheck "keystone-deletion-timeout" .keystoneDeletionTimeout }}
{{- with .image }}
{{- $_ := set $flags "placement-image" . }}
{{- end }}
{{ include "tombolo.option" (dict "root" $ "name" "placement-api" "flags" $flags "rules" (include "tombolo.placement-api.rules" $)) }}
{{- end }}
{{- end }}
