# The three annotations give this cluster an Infra of its own. The rest is what `hcp create cluster kubevirt` renders,
# cut short, with a `hostname` added for the API: DNS cannot redirect a bare address.
apiVersion: hypershift.openshift.io/v1beta1
kind: HostedCluster
metadata:
  name: my-cluster
  namespace: clusters
  annotations:
    hostedcluster.densityops.com/cidr: 192.168.100.0/24
    hostedcluster.densityops.com/gateway: 192.168.100.1
    hostedcluster.densityops.com/network-attachment: default/vlan100
spec:
  infraID: my-cluster-x7k2p
  dns:
    baseDomain: example.com
  platform:
    type: KubeVirt
    kubevirt: {}
  pullSecret:
    name: my-cluster-pull-secret
  release:
    image: registry.example.com/ocp-release:4.20.0-multi
  services:
    - service: APIServer
      servicePublishingStrategy: {type: LoadBalancer, loadBalancer: {hostname: api.my-cluster.example.com}}
    - service: Ignition
      servicePublishingStrategy: {type: Route}
    - service: Konnectivity
      servicePublishingStrategy: {type: Route}
    - service: OAuthServer
      servicePublishingStrategy: {type: Route}
