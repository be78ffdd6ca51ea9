# A Linux bridge with no IPAM, which a KubeVirt VM can use. bridge.yaml makes it on the nodes, with the settings
# that keep it isolated. On OpenShift, a VM may use an attachment of another namespace only if that is `default`.
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: vlan100
  namespace: default
spec:
  config: |
    {"cniVersion": "0.3.1", "name": "vlan100", "type": "bridge", "bridge": "vlan100"}
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: vlan200
  namespace: default
spec:
  config: |
    {"cniVersion": "0.3.1", "name": "vlan200", "type": "bridge", "bridge": "vlan200"}
