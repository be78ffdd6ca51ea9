# Multus and the bridge plugin, for a cluster that has neither. Needs the chart's options.networkAddons.enabled.
apiVersion: networkaddonsoperator.network.kubevirt.io/v1
kind: NetworkAddonsConfig
metadata: {name: cluster}
spec:
  multus: {}
  linuxBridge: {}
