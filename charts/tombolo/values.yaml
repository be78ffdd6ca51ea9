# One image runs the webhook, the controller and every data plane.
image:
  # Without a tag.
  repository: tombolo
  # Empty means the chart's appVersion.
  tag: ""
  # "sha256:...". Takes the place of the tag.
  digest: ""
  # Always, IfNotPresent or Never.
  pullPolicy: IfNotPresent

# For the webhook and the controller: [{name: my-secret}].
imagePullSecrets: []

# Serve only the Infras, HostedClusters, SIPClusters and PlacementAPIs in these namespaces, which must exist. Empty means all.
watchNamespaces: []

# Deny or Warn: what becomes of an Infra, or of our annotations on a HostedCluster, written outside watchNamespaces.
unwatchedAction: Deny

# Namespaces whose NetworkAttachmentDefinitions any Infra may use. For others, its author needs the verb "use".
sharedAttachmentNamespaces: [default]

# The cluster's own CIDRs, beyond those that the webhook finds in the API.
# No VLAN may overlap them, and an upstream DNS server inside them needs the verb "use-external" on infras.
clusterRanges: []

log:
  # A level, or a filter such as "info,tombolo_webhook=debug". A change restarts no pod.
  level: info
  # text or json.
  format: text

metrics:
  # Namespaces whose pods may scrape the data planes.
  namespaces: []
  service:
    # Make Services in front of the controller's and the webhook's /metrics.
    enabled: true
    # On those Services.
    annotations: {}
  secure:
    # Serve the controller's /metrics only over TLS, on port 8443, and only to tokens that may get that URL.
    enabled: false
    # A Secret with tls.crt, tls.key and ca.crt. Empty means a certificate from cert-manager or service-ca, by certificates.mode.
    secretName: ""
  serviceMonitor:
    # ServiceMonitors for the controller and the webhook. They need the Prometheus Operator.
    enabled: false
    # More labels, such as those by which your Prometheus selects a ServiceMonitor.
    labels: {}
    # Such as 30s. Empty means Prometheus's default.
    interval: ""
    # Empty means Prometheus's default.
    scrapeTimeout: ""
    # Applied to each target, after the chart's own.
    relabelings: []
    # Applied to each series.
    metricRelabelings: []
  podMonitor:
    # A PodMonitor for the data planes. It needs Prometheus's namespace in metrics.namespaces.
    enabled: false
    # More labels, such as those by which your Prometheus selects a PodMonitor.
    labels: {}
    # Such as 30s. Empty means Prometheus's default.
    interval: ""
    # Empty means Prometheus's default.
    scrapeTimeout: ""
    # Applied to each target, after the chart's own.
    relabelings: []
    # Applied to each series.
    metricRelabelings: []
  prometheusRule:
    # A PrometheusRule with the alerts.
    enabled: false
    # More labels, such as those by which your Prometheus selects a PrometheusRule.
    labels: {}
    # More labels for every alert, to route it by.
    alertLabels: {}
    # The names of alerts to leave out.
    disabled: []
    # Where your readers find docs/runbooks.md. Each alert links to its entry there.
    runbookURL: docs/runbooks.md
  dashboard:
    # A ConfigMap with a Grafana dashboard.
    enabled: false
    # Empty means the release's namespace.
    namespace: ""
    # The labels by which Grafana's sidecar finds it.
    labels: {grafana_dashboard: "1"}
    # Its annotations, such as the one that names a folder.
    annotations: {}

crds:
  # Install and upgrade the CRD with the chart. Uninstalling never removes it.
  enabled: true

rbac:
  # Let holders of the built-in "edit" and "admin" roles write Infras. Holders of "view" can always read them.
  aggregateEdit: false

openshift:
  scc:
    # Make a SecurityContextConstraints for ActiveStandby and router advertisements, and a ClusterRole that may use it.
    enabled: false
    # Namespaces, which must exist, whose ServiceAccounts get that role.
    namespaces: []

certificates:
  # selfManaged, certManager, serviceCA or secret.
  mode: selfManaged
  selfManaged:
    # How long a CA lasts. At least 30s.
    caLifetime: 365d
    # How long a serving certificate lasts. At least 10s, and at most caLifetime.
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
  # With one, no Infra can be written while its node is down.
  replicas: 2
  # How long the API server waits for an answer.
  timeoutSeconds: 10
  # How long a stopping pod goes on serving, while the nodes take it out of the Service.
  shutdownDelaySeconds: 5
  # How long a pod is ready before it counts as available, while the nodes put it into the Service.
  minReadySeconds: 3
  podDisruptionBudget:
    # Let one replica be evicted at a time.
    enabled: true
  # On both webhook configurations.
  configurationAnnotations: {}
  # The request covers 1,000 Infras. The limit also covers its budget for reviews in flight.
  resources:
    requests: {cpu: 100m, memory: 64Mi}
    limits: {memory: 512Mi}
  # Empty means: on different nodes where possible.
  topologySpreadConstraints: []
  # Labels that its nodes must have.
  nodeSelector: {kubernetes.io/os: linux}
  # Taints that it tolerates.
  tolerations: []
  # Its affinity.
  affinity: {}
  # Its PriorityClass.
  priorityClassName: ""
  # More labels for its pods.
  podLabels: {}
  # More annotations for its pods.
  podAnnotations: {}
  # More environment variables, as in a container.
  extraEnv: []

controller:
  # One leads, and the others stand by, on other nodes if they can. It also counts for the controllers of the options.
  replicas: 1
  # The request is for 1,000 Infras, and the limit for 5,000. Memory grows with Infras, Services and VMs; see docs/sizing.md.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  # Labels that its nodes must have.
  nodeSelector: {kubernetes.io/os: linux}
  # Taints that it tolerates.
  tolerations: []
  # Its affinity.
  affinity: {}
  # Its PriorityClass.
  priorityClassName: ""
  # More labels for its pods.
  podLabels: {}
  # More annotations for its pods.
  podAnnotations: {}
  # More environment variables, as in a container.
  extraEnv: []

# How a new image, or a change under "dataplane", reaches the data planes that serve.
rollout:
  # How many are replaced at once: a number, or a percentage of them all, and at least one. The first always goes alone.
  maxUnavailable: 5%
  # Leave them on the image and settings that they have.
  hold: false
  # How long a trial pod has to pass, and a new pod to serve. It includes pulling the image.
  timeoutSeconds: 60
  # Run a trial pod before a serving pod is ended. It needs room for one more pod.
  trial: true
  # Have `helm upgrade` try a new image first, and wait until the first data plane has been replaced.
  wait: true

# The pods that serve the VLANs. A change here is rolled out as above. An Infra's spec.pod goes over these.
dataplane:
  # Laid over the defaults. Requests: 32Mi, and 50m of CPU, or 100m in an ActiveStandby pair. Limit: 1Gi, or a larger request.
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

# Further kinds, each with a controller of its own, whose pod is set up as under "controller".
options:
  networkAddons:
    # Serve NetworkAddonsConfig, which installs Multus and other add-ons on the nodes. Its controller can become root there.
    enabled: false
    # Where the add-ons run. Delete the config before changing it.
    namespace: tombolo-network-addons
    # Make that namespace, with privileged pods allowed. Uninstalling never removes it.
    createNamespace: true
    # The nodes' folder of CNI plugins. Empty means /opt/cni/bin, or /var/lib/cni/bin on OpenShift.
    cniBinDir: ""
    # The nodes' folder of CNI configurations.
    cniConfDir: /etc/cni/net.d
    # [{name: my-secret}], in the add-ons' namespace.
    imagePullSecrets: []
    # Images in place of the pinned ones, by the keys multus, linuxBridge, cniPlugins, linuxBridgeMarker, kubemacpool,
    # nmstateHandler, ovsCni and ovsMarker.
    images: {}
  overlayNetwork:
    # Serve OverlayNetwork, a tenant network over VXLAN. It runs an agent with NET_ADMIN on every Linux node.
    enabled: false
    # Where the agents run. Nothing else should.
    namespace: tombolo-overlay
    # Make that namespace, with privileged pods allowed. Uninstalling never removes it.
    createNamespace: true
    # The UDP port of an OverlayNetwork that names none. Change it if the cluster's own network has it, as Calico's may.
    vxlanPort: 4789
    # [{name: my-secret}], in the agents' namespace.
    imagePullSecrets: []
    # Those of each agent.
    resources:
      requests: {cpu: 10m, memory: 32Mi}
  placementApi:
    # Serve PlacementAPI, which runs OpenStack Placement. Its controller can read every Secret.
    enabled: false
    # The image that is written into a PlacementAPI which names none. Empty means that of the OpenStack nova-operator.
    image: ""
    # The user that Placement's pods run as. null names none, for OpenShift, which assigns its own.
    runAsUser: 42482
    # In direct mode, how often Keystone is compared with what was registered there.
    keystoneRecheck: 5m
    # In direct mode, how long a deletion waits for a Keystone that does not remove the endpoints.
    keystoneDeletionTimeout: 5m
  sipCluster:
    # Serve SIPCluster, which picks Metal3 hosts for a tenant cluster. Its controller can read every Secret.
    enabled: false
    # Namespaces from which any SIPCluster may take hosts, besides its own. Its jump host hands out their BMC passwords.
    hostNamespaces: []
    # The pods of each load balancer.
    balancerReplicas: 2
    # Give jump pods and Dex no user ID. Set it on OpenShift, which assigns one.
    platformAssignsUser: false

# The start of every object's name. Empty means that it comes from the release's name.
fullnameOverride: ""

# On every object of the chart.
commonLabels: {}
