# One image runs the webhook, the controller and every data plane.
image:
  repository: tombolo
  # Empty means the chart's appVersion.
  tag: ""
  # "sha256:...". Takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent

# For the webhook and the controller: [{name: my-secret}].
imagePullSecrets: []

# Namespaces whose NetworkAttachmentDefinitions any Infra may use. For others, its author needs the verb "use".
sharedAttachmentNamespaces: [default]

# The cluster's own CIDRs, beyond those that the webhook finds in the API.
# An upstream DNS server inside them needs the verb "use-external" on infras.
clusterRanges: []

log:
  # A level, or a filter such as "info,tombolo_webhook=debug".
  level: info
  # text or json
  format: text

metrics:
  # Namespaces whose pods may scrape the data planes.
  namespaces: []
  # The Services in front of the controller's and the webhook's /metrics.
  service:
    enabled: true
    annotations: {}

crds:
  # Install and upgrade the CRD with the chart. Uninstalling never removes it.
  enabled: true

rbac:
  # Let holders of the built-in "edit" and "admin" roles write Infras. Holders of "view" can always read them.
  aggregateEdit: false

certificates:
  # selfManaged, certManager, serviceCA or secret
  mode: selfManaged
  selfManaged:
    # At least 30s.
    caLifetime: 365d
    # At least 10s, and at most caLifetime.
    leafLifetime: 24h
  certManager:
    # {name, kind, group} of an issuer that fills in ca.crt. Empty means a private CA, made by cert-manager.
    issuerRef: {}
  secret:
    # A Secret in the release's namespace, with tls.crt and tls.key.
    name: ""
    # The CAs that the API server should trust, in PEM.
    caBundle: ""

webhook:
  replicas: 2
  # How long the API server waits for an answer.
  timeoutSeconds: 10
  # How long a stopping pod goes on serving, while the nodes take it out of the Service.
  shutdownDelaySeconds: 5
  # How long a pod is ready before it counts as available, while the nodes put it into the Service.
  minReadySeconds: 3
  podDisruptionBudget:
    enabled: true
  # On both webhook configurations.
  configurationAnnotations: {}
  resources:
    requests: {cpu: 100m, memory: 32Mi}
  # Empty means: on different nodes where possible.
  topologySpreadConstraints: []
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  extraEnv: []

controller:
  resources:
    requests: {cpu: 100m, memory: 64Mi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  extraEnv: []

# The pods that serve the VLANs. A change here replaces every one of them at once.
dataplane:
  # Laid over the default requests: 32Mi, and 50m of CPU, or 100m in an ActiveStandby pair.
  resources: {}
  # Labels of the nodes that have the VLANs. kubernetes.io/os is always there.
  nodeSelector: {}
  # Taints that they tolerate.
  tolerations: []
  # Their affinity. The two pods of a pair still prefer different nodes.
  affinity: {}
  # Their PriorityClass. Choose one that is no lower than that of the VMs.
  priorityClassName: ""
  # More labels for them.
  podLabels: {}
  # More annotations for them.
  podAnnotations: {}
  # [{name: my-secret}]. Each is looked for in the Infra's own namespace: tombolo copies no Secret.
  imagePullSecrets: []

# The start of every object's name. Empty means that it comes from the release's name.
fullnameOverride: ""

# On every object of the chart.
commonLabels: {}
