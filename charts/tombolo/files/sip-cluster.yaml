apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sipclusters.airship.airshipit.org
spec:
  group: airship.airshipit.org
  names:
    kind: SIPCluster
    plural: sipclusters
    singular: sipcluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          A SIPCluster picks Metal3 hosts for a tenant cluster, and gives it load
          balancers, a jump host and sign-in.
        properties:
          spec:
            description: Which hosts a tenant cluster gets, and which services support it.
            properties:
              nodes:
                description: The hosts, by role. At least one role is required.
                properties:
                  ControlPlane:
                    description: The hosts of the control plane.
                    properties:
                      count:
                        description: How many hosts. The role needs the sum, of at most 500. Required.
                        properties:
                          active:
                            description: Hosts in use. The default is 0.
                            format: int64
                            type: integer
                          standby:
                            description: Spare hosts, as for an upgrade. They are released first. The default is 0.
                            format: int64
                            type: integer
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      labelSelector:
                        description: "Which BareMetalHosts may be chosen: matchLabels and matchExpressions. A flat map of labels is taken too, with a warning. A host that was chosen stays, even if it no longer matches."
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      topologyKey:
                        description: >-
                          A label of hosts. At most one host of this role is chosen for each of its
                          values. Hosts without it are skipped.
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  Worker:
                    description: The workers.
                    properties:
                      count:
                        description: How many hosts. The role needs the sum, of at most 500. Required.
                        properties:
                          active:
                            description: Hosts in use. The default is 0.
                            format: int64
                            type: integer
                          standby:
                            description: Spare hosts, as for an upgrade. They are released first. The default is 0.
                            format: int64
                            type: integer
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      labelSelector:
                        description: "Which BareMetalHosts may be chosen: matchLabels and matchExpressions. A flat map of labels is taken too, with a warning. A host that was chosen stays, even if it no longer matches."
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      topologyKey:
                        description: >-
                          A label of hosts. At most one host of this role is chosen for each of its
                          values. Hosts without it are skipped.
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              services:
                description: >-
                  What runs in this namespace for the tenant cluster. Each is reached through a
                  NodePort.
                properties:
                  auth:
                    description: OpenID Connect providers (Dex) for the tenant's API server.
                    items:
                      properties:
                        clients:
                          description: >-
                            Who may ask for tokens. By default one public client, kubernetes, for tools on
                            the user's own machine.
                          items:
                            properties:
                              id:
                                description: The OAuth client ID, which is the audience of its tokens. Required.
                                type: string
                              name:
                                description: What the sign-in page calls it. The default is the id.
                                type: string
                              redirectURIs:
                                description: >-
                                  Where browsers may be sent back to. With none, a public client may use any port
                                  of localhost.
                                items:
                                  type: string
                                type: array
                              secretFrom:
                                description: Its secret. With none it is a public client.
                                properties:
                                  key:
                                    description: One of its keys. Required.
                                    type: string
                                  name:
                                    description: A Secret in this namespace. Required.
                                    type: string
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        clusterIP:
                          description: >-
                            The Service's cluster IP, from the management cluster's Service range. By
                            default any free one.
                          type: string
                        connectors:
                          description: Where users are looked up. At least one is required.
                          items:
                            properties:
                              config:
                                description: >-
                                  As Dex's manual describes it for this type, without passwords. A $ is plain
                                  text. redirectURI defaults to the issuer's /callback.
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              configFrom:
                                additionalProperties:
                                  properties:
                                    key:
                                      description: One of its keys. Required.
                                      type: string
                                    name:
                                      description: A Secret in this namespace. Required.
                                      type: string
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                description: >-
                                  More fields of config, such as clientSecret or bindPW, each with the Secret
                                  that holds its value.
                                type: object
                              id:
                                description: >-
                                  Unique among the connectors. It is part of each user's subject, so do not
                                  change it. Required.
                                type: string
                              name:
                                description: What the sign-in page calls it. The default is the id.
                                type: string
                              type:
                                description: One of Dex's connectors, such as ldap, oidc or github. Required.
                                type: string
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        image:
                          description: >-
                            Required for a jump host. For auth, another Dex than the release's. A load
                            balancer ignores it.
                          type: string
                        issuer:
                          description: >-
                            The https URL by which browsers and the tenant's API server reach this
                            provider. Required.
                          type: string
                        nodeInterfaceId:
                          description: >-
                            The id of the entry, among the networks of each host's network data, whose
                            ip_address is used. Required, but for auth, which reaches no host.
                          type: string
                        nodeLabels:
                          additionalProperties:
                            type: string
                          description: Labels that a node must have to run the pods.
                          type: object
                        nodePort:
                          description: The port on every node. Required.
                          format: int64
                          type: integer
                        tlsSecretName:
                          description: >-
                            A Secret in this namespace with tls.crt and tls.key, for the issuer's host.
                            Required.
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  jumpHost:
                    description: SSH servers that know the hosts by name, and can switch their power.
                    items:
                      properties:
                        bmc:
                          description: How the hosts' BMCs are reached.
                          properties:
                            proxy:
                              description: >-
                                Go through the proxy that HTTPS_PROXY, HTTP_PROXY and NO_PROXY name in the pod.
                                By default they are ignored.
                              type: boolean
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        clusterIP:
                          description: >-
                            The Service's cluster IP, from the management cluster's Service range. By
                            default any free one.
                          type: string
                        image:
                          description: >-
                            Required for a jump host. For auth, another Dex than the release's. A load
                            balancer ignores it.
                          type: string
                        nodeInterfaceId:
                          description: >-
                            The id of the entry, among the networks of each host's network data, whose
                            ip_address is used. Required, but for auth, which reaches no host.
                          type: string
                        nodeLabels:
                          additionalProperties:
                            type: string
                          description: Labels that a node must have to run the pods.
                          type: object
                        nodePort:
                          description: The port on every node. Required.
                          format: int64
                          type: integer
                        nodeSSHPrivateKeys:
                          description: A Secret in this namespace, each of whose values is a private key to the hosts.
                          type: string
                        sshAuthorizedKeys:
                          description: Who may log in, as the user ubuntu. Each is one line of an authorized_keys file.
                          items:
                            type: string
                          type: array
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  loadBalancerControlPlane:
                    description: >-
                      Load balancers over port 6443 of the control-plane hosts that answer GET
                      /readyz with 200.
                    items:
                      properties:
                        clusterIP:
                          description: >-
                            The Service's cluster IP, from the management cluster's Service range. By
                            default any free one.
                          type: string
                        image:
                          description: >-
                            Required for a jump host. For auth, another Dex than the release's. A load
                            balancer ignores it.
                          type: string
                        nodeInterfaceId:
                          description: >-
                            The id of the entry, among the networks of each host's network data, whose
                            ip_address is used. Required, but for auth, which reaches no host.
                          type: string
                        nodeLabels:
                          additionalProperties:
                            type: string
                          description: Labels that a node must have to run the pods.
                          type: object
                        nodePort:
                          description: The port on every node. Required.
                          format: int64
                          type: integer
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  loadBalancerWorker:
                    description: >-
                      Load balancers of each port over the same port of the workers that accept
                      connections on it.
                    items:
                      properties:
                        clusterIP:
                          description: >-
                            The Service's cluster IP, from the management cluster's Service range. By
                            default any free one.
                          type: string
                        image:
                          description: >-
                            Required for a jump host. For auth, another Dex than the release's. A load
                            balancer ignores it.
                          type: string
                        nodeInterfaceId:
                          description: >-
                            The id of the entry, among the networks of each host's network data, whose
                            ip_address is used. Required, but for auth, which reaches no host.
                          type: string
                        nodeLabels:
                          additionalProperties:
                            type: string
                          description: Labels that a node must have to run the pods.
                          type: object
                        nodePort:
                          description: One port on every node.
                          format: int64
                          type: integer
                        nodePortRange:
                          description: Up to 1,000 ports on every node. Give this or nodePort.
                          properties:
                            end:
                              description: The last port.
                              format: int64
                              type: integer
                            start:
                              description: The first port.
                              format: int64
                              type: integer
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: What the controller last saw.
            properties:
              applied:
                description: The spec in force. It is served on while the stored one is invalid.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              conditions:
                description: "Ready: the cluster holds the hosts that it needs and no others, and every service runs."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              hosts:
                description: The cluster's hosts.
                items:
                  properties:
                    addresses:
                      additionalProperties:
                        format: ip
                        type: string
                      description: Its address on each network that a service uses, by nodeInterfaceId.
                      type: object
                    duty:
                      description: Active or Standby.
                      enum:
                      - Active
                      - Standby
                      type: string
                    name:
                      description: The BareMetalHost's name.
                      type: string
                    namespace:
                      description: Its namespace.
                      type: string
                    note:
                      description: What its Secrets lack, or why it would not be chosen today.
                      type: string
                    role:
                      description: ControlPlane or Worker.
                      enum:
                      - ControlPlane
                      - Worker
                      type: string
                  required:
                  - duty
                  - name
                  - namespace
                  - role
                  type: object
                type: array
              observedGeneration:
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              skippedHosts:
                description: Up to 50 free hosts that match a selector and cannot be used.
                items:
                  properties:
                    name:
                      description: The BareMetalHost's name.
                      type: string
                    namespace:
                      description: Its namespace.
                      type: string
                    reason:
                      description: What it lacks.
                      type: string
                  required:
                  - name
                  - namespace
                  - reason
                  type: object
                type: array
              sshHostKey:
                description: The public key by which the jump hosts are known, for known_hosts.
                type: string
            type: object
        title: SIPCluster
        type: object
    served: true
    storage: true
    subresources:
      status: {}
