# Five bare-metal hosts for a tenant cluster, with both load balancers, a jump host and sign-in.
# It needs the chart's options.sipCluster.enabled, and Metal3. docs/sip-cluster.md names the Secrets to make first.
apiVersion: airship.airshipit.org/v1
kind: SIPCluster
metadata:
  name: tenant
spec:
  nodes:
    ControlPlane:
      labelSelector:
        matchLabels: {example.com/size: small}
      topologyKey: example.com/rack
      count: {active: 3}
    Worker:
      labelSelector:
        matchExpressions:
          - {key: example.com/size, operator: In, values: [small, large]}
      count: {active: 1, standby: 1}
  services:
    loadBalancerControlPlane:
      - nodePort: 30020
        nodeInterfaceId: oam-ipv4
    loadBalancerWorker:
      - nodePortRange: {start: 30021, end: 30022}
        nodeInterfaceId: oam-ipv4
    jumpHost:
      - nodePort: 30023
        nodeInterfaceId: oam-ipv4
        image: registry.example.com/jump-host:1
        sshAuthorizedKeys:
          - ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f put-your-own-key-here
        nodeSSHPrivateKeys: tenant-ssh-keys
    auth:
      - nodePort: 30024
        issuer: https://auth.tenant.example.com:30024
        tlsSecretName: tenant-auth-tls
        connectors:
          - id: github
            type: github
            name: GitHub
            config:
              clientID: my-oauth-app
              orgs: [{name: my-org}]
            configFrom:
              clientSecret: {name: tenant-github, key: clientSecret}
