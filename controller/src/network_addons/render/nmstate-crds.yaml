- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: nodenetworkconfigurationpolicies.nmstate.io}
  spec:
    group: nmstate.io
    scope: Cluster
    names: {kind: NodeNetworkConfigurationPolicy, plural: nodenetworkconfigurationpolicies, shortNames: [nncp]}
    versions:
      - name: v1
        served: true
        storage: true
        subresources: {status: {}}
        additionalPrinterColumns: &progress
          - {name: Status, type: string, jsonPath: '.status.conditions[?(@.status=="True")].type'}
          - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.status=="True")].reason'}
        schema: &policy
          openAPIV3Schema:
            type: object
            description: The network that some nodes should have.
            properties:
              spec:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                # One policy that the handler cannot decode would stop its watch, so these are typed.
                properties:
                  desiredState: {type: object, x-kubernetes-preserve-unknown-fields: true}
                  nodeSelector: {type: object, additionalProperties: {type: string}}
                  capture: {type: object, additionalProperties: {type: string}}
                  maxUnavailable: {x-kubernetes-int-or-string: true}
              status: {type: object, x-kubernetes-preserve-unknown-fields: true}
      - name: v1beta1
        served: true
        storage: false
        subresources: {status: {}}
        additionalPrinterColumns: *progress
        schema: *policy

- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: nodenetworkconfigurationenactments.nmstate.io}
  spec:
    group: nmstate.io
    scope: Cluster
    names: {kind: NodeNetworkConfigurationEnactment, plural: nodenetworkconfigurationenactments, shortNames: [nnce]}
    versions:
      - name: v1beta1
        served: true
        storage: true
        subresources: {status: {}}
        additionalPrinterColumns: *progress
        schema:
          openAPIV3Schema:
            type: object
            description: How one policy fares on one node.
            properties:
              status: {type: object, x-kubernetes-preserve-unknown-fields: true}

- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: nodenetworkstates.nmstate.io}
  spec:
    group: nmstate.io
    scope: Cluster
    names: {kind: NodeNetworkState, plural: nodenetworkstates, shortNames: [nns]}
    versions:
      - name: v1beta1
        served: true
        storage: true
        subresources: {status: {}}
        schema:
          openAPIV3Schema:
            type: object
            description: The network that a node has.
            properties:
              status: {type: object, x-kubernetes-preserve-unknown-fields: true}
