{{- define "tombolo.overlay-network.rules" -}}
- apiGroups: [k8s.cni.cncf.io]
  resources: [network-attachment-definitions]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
{{- end }}

{{- define "tombolo.overlay-network.clusterRules" -}}
# A VNI is unique beyond watchNamespaces too.
- apiGroups: [hostedcluster.densityops.com]
  resources: [overlaynetworks]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
# To learn which source ports Cilium gives to pods' packets.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [cilium-config]
  verbs: [list, watch]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterrolebindings]
  resourceNames: [cilium]
  verbs: [list, watch]
# To learn when Multus's kind comes or goes.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [list, watch]
{{- end }}

{{- define "tombolo.overlay-network.rulesBesideAgents" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
{{- end }}

{{- define "tombolo.overlay-network.agentRules" -}}
# Its report.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create, patch]
- apiGroups: [security.openshift.io]
  resources: [securitycontextconstraints]
  resourceNames: [privileged]
  verbs: [use]
{{- end }}

{{/* The argument is the verbs on the agents' config. */}}
{{- define "tombolo.overlay-network.configRule" -}}
- {apiGroups: [""], resources: [configmaps], resourceNames: [tombolo-overlay], verbs: [{{ . }}]}
{{- end }}

{{- with .Values.options.overlayNetwork }}
{{- if .enabled }}
{{- if eq .namespace $.Release.Namespace }}
{{- fail "options.overlayNetwork.namespace must not be the release's: it allows privileged pods, and the agents may write its Leases" }}
{{- end }}
{{- $agent := list $ "overlay-agent" }}
{{- $name := printf "%s-overlay-agent" (include "tombolo.fullname" $) }}
{{- $port := int .vxlanPort }}
{{- if .createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .namespace | quote }}
  labels:
    {{- include "tombolo.labels" $agent | nindent 4 }}
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/warn: privileged
    pod-security.kubernetes.io/audit: privileged
    security.openshift.io/scc.podSecurityLabelSync: "false"
  annotations:
    {{- /* The agents' reports stay true while the option is off, since the links stay. */}}
    helm.sh/resource-policy: keep
    openshift.io/node-selector: ""
{{- end }}
{{ include "tombolo.option" (dict
  "root" $
  "name" "overlay-network"
  "flags" (dict "agent-namespace" .namespace "vxlan-port" $port)
  "rules" (include "tombolo.overlay-network.rules" $)
  "webhookRules" "- {apiGroups: [hostedcluster.densityops.com], resources: [overlaynetworks], verbs: [list]}"
) }}
{{- $grant := dict "root" $ "name" "overlay-network" }}
{{- $atHome := merge (dict "namespace" $.Release.Namespace) $grant }}
{{ include "tombolo.option.grant" (merge (dict "suffix" "cluster" "rules" (include "tombolo.overlay-network.clusterRules" $)) $grant) }}
{{ include "tombolo.option.grant" (merge (dict "suffix" "agents" "namespace" .namespace "rules" (include "tombolo.overlay-network.rulesBesideAgents" $)) $grant) }}
{{ include "tombolo.option.grant" (merge (dict "suffix" "config" "rules" (include "tombolo.overlay-network.configRule" "list, watch, create, patch")) $atHome) }}
{{ include "tombolo.option.grant" (merge (dict "toWebhook" true "rules" (include "tombolo.overlay-network.configRule" "get")) $atHome) }}
{{- if ne $port 4789 }}
---
# The port that the admin has chosen takes no right of its own.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tombolo.fullname" $ }}-overlay-port
  labels:
    {{- include "tombolo.labels" (list $ "overlay-network") | nindent 4 }}
rules:
  - {apiGroups: [hostedcluster.densityops.com], resources: [overlaynetworks], resourceNames: ["{{ $port }}"], verbs: [use-port]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "tombolo.fullname" $ }}-overlay-port
  labels:
    {{- include "tombolo.labels" (list $ "overlay-network") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "tombolo.fullname" $ }}-overlay-port}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .namespace | quote }}
  labels:
    {{- include "tombolo.labels" $agent | nindent 4 }}
{{- $account := dict "root" $ "name" "overlay-agent" "accountNamespace" .namespace }}
{{ include "tombolo.option.grant" (merge (dict "namespace" .namespace "rules" (include "tombolo.overlay-network.agentRules" $)) $account) }}
{{ include "tombolo.option.grant" (merge (dict "namespace" $.Release.Namespace "rules" (include "tombolo.overlay-network.configRule" "list, watch")) $account) }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .namespace | quote }}
  labels:
    {{- include "tombolo.labels" $agent | nindent 4 }}
spec:
  {{- /* It opens no port on the node, and so has no probe. This stops the rollout of one that crashes. */}}
  minReadySeconds: 3
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels:
      {{- include "tombolo.selector" $agent | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tombolo.labels" $agent | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      hostNetwork: true
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 10
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      {{- with .imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: agent
          image: {{ include "tombolo.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - overlay-agent
            {{- $flags := dict "operator-namespace" $.Release.Namespace "agent-namespace" .namespace "log-format" $.Values.log.format }}
            {{- include "tombolo.flags" $flags | trim | nindent 12 }}
          env:
            - name: TOMBOLO_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          {{- with .resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            {{- /* Only root keeps an added capability. */}}
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
            seccompProfile: {type: RuntimeDefault}
            {{- /* So that SELinux lets it use netfilter, and have the kernel load the modules for that and for VXLAN. */}}
            seLinuxOptions: {type: spc_t}
          terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
{{- end }}
