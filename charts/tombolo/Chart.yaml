apiVersion: v2
name: tombolo
description: DHCP, DNS and a proxy that let VMs on an isolated VLAN reach their hosted control plane
type: application
version: 0.2.0
appVersion: "0.2.0"
# The webhooks use matchConditions. "-0" admits versions such as 1.30.2-eks-1.
kubeVersion: ">=1.30.0-0"
keywords: [hypershift, kubevirt, multus, vlan, dhcp, dns, operator]
annotations:
  artifacthub.io/license: Apache-2.0
  artifacthub.io/operator: "true"
