- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: network-attachment-definitions.k8s.cni.cncf.io}
  spec:
    group: k8s.cni.cncf.io
    scope: Namespaced
    names:
      kind: NetworkAttachmentDefinition
      plural: network-attachment-definitions
      singular: network-attachment-definition
      shortNames: [net-attach-def]
    versions:
      - name: v1
        served: true
        storage: true
        schema:
          openAPIV3Schema:
            type: object
            description: A network that pods can ask Multus to join.
            properties:
              spec:
                type: object
                properties:
                  config: {type: string, description: "A CNI configuration, as JSON."}
