# VLAN 100 as an OVN-Kubernetes localnet, in place of the bridge in attachments.yaml. Change `physicalNetworkName` to one of
# your nodes' bridge mappings. It must have no `subnets`: with them OVN, and not tombolo, gives out the addresses.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: vlan100
  namespace: default
spec:
  config: |
    {
      "cniVersion": "0.3.1",
      "name": "vlan100",
      "type": "ovn-k8s-cni-overlay",
      "topology": "localnet",
      "physicalNetworkName": "physnet",
      "vlanID": 100,
      "mtu": 1500,
      "netAttachDefName": "default/vlan100"
    }
