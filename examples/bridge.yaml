# Makes the bridges of attachments.yaml on every node, and keeps the node from taking or routing packets from them.
# Add each VLAN's uplink as a port yourself. A bridge that exists already only gets the settings.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: vlan-bridges
  namespace: kube-system
spec:
  selector:
    matchLabels: {app: vlan-bridges}
  template:
    metadata:
      labels: {app: vlan-bridges}
    spec:
      hostNetwork: true
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 1
      tolerations: [{operator: Exists}]
      containers:
        - name: bridges
          image: busybox:1.37
          securityContext: {privileged: true, runAsUser: 0}
          command:
            - sh
            - -ec
            - |
              for bridge in vlan100 vlan200; do
                ip link show $bridge || ip link add $bridge type bridge
                sysctl -w net.ipv4.conf.$bridge.forwarding=0 net.ipv4.conf.$bridge.rp_filter=1
                sysctl -ew net.ipv6.conf.$bridge.disable_ipv6=1
                ip link set $bridge up
              done
              exec sleep 2147483647
