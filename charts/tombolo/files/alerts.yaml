# A Prometheus rule file. The chart's PrometheusRule is made from it, and docs/runbooks.md has an entry for each alert.
groups:
  - name: tombolo-operator
    rules:
      - alert: TomboloControllerDown
        expr: absent(up{job="tombolo-controller"} == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The tombolo controller is down, or cannot be scraped.
          description: Data planes go on serving, but no change to an Infra, a Service or a VM reaches them.
      # An option that is off has no target, and must not fire this.
      - alert: TomboloOptionDown
        expr: max by (job) (up{job=~"tombolo-(network-addons|overlay-network|placement-api|sip-cluster)"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The controller of an optional kind is down, or cannot be scraped.
          description: What {{ $labels.job }} has deployed goes on, but edits and deletions wait.
      # A standby is up too, so neither of those shows this.
      - alert: TomboloNoLeader
        expr: max by (job) (tombolo_controller_leader) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A tombolo controller runs, but none of its replicas leads.
          description: What {{ $labels.job }} has deployed goes on, but edits and deletions wait.
      - alert: TomboloReconcileErrors
        expr: |
          sum by (kind) (rate(tombolo_controller_reconciles_total{result="error"}[5m]))
            / sum by (kind) (rate(tombolo_controller_reconciles_total[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The tombolo controller keeps failing to reconcile.
          description: "{{ $value | humanizePercentage }} of the reconciles of kind {{ $labels.kind }} fail."
      - alert: TomboloWebhookDown
        expr: absent(up{job="tombolo-webhook"} == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Every replica of the tombolo webhook is down, or cannot be scraped.
          description: No Infra can be created or edited. Running data planes are not affected.
      - alert: TomboloWebhookCannotJudge
        expr: sum(increase(tombolo_webhook_reviews_total{result="unavailable"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The tombolo webhook turns requests away unjudged.
          description: It cannot make its checks against the cluster, so valid edits are refused too.
      - alert: TomboloCertificateExpiring
        expr: |
          min by (job, certificate) (
            (tombolo_certificate_expiry_timestamp_seconds - time())
              / (tombolo_certificate_expiry_timestamp_seconds - tombolo_certificate_issued_timestamp_seconds)
          ) < 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A certificate of tombolo is not being renewed.
          description: >-
            The {{ $labels.certificate }} certificate of {{ $labels.job }} has {{ $value | humanizePercentage }} of its
            life left.

  - name: tombolo-infras
    rules:
      # The reason is left out, since each change of it would start the wait again.
      - alert: TomboloInfraNotReady
        expr: max by (infra_namespace, infra) (tombolo_infra_condition{type="Ready"}) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: An Infra is not Ready.
          description: "`tombolo status {{ $labels.infra }} -n {{ $labels.infra_namespace }}` names the cause."
      # The types that are left out have alerts of their own. The reasons are for a guest's owner to mend, or unknown.
      - alert: TomboloInfraDegraded
        expr: |
          max by (infra_namespace, infra, type) (tombolo_infra_condition{
            type!~"Ready|UpToDate|PoolAvailable|AddressesUnique|DHCPExclusive|NeighborsReachable|VMsAttached|MTUFits",
            reason!~"NoHealthyMember|AddressUnavailable|PortsUnsupported|NotChecked"
          }) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: An Infra has a false condition.
          description: >-
            {{ $labels.type }} is False. `tombolo status {{ $labels.infra }} -n {{ $labels.infra_namespace }}` names the
            cause.
      - alert: TomboloRolloutFailed
        expr: max by (infra_namespace, infra) (tombolo_infra_condition{type="UpToDate", reason="RolloutFailed"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A data plane cannot take a new image or new pod settings.
          description: It serves with those that it had. `tombolo rollout` names the cause, and says whether the others wait.
      # These go by the reason: an empty VLAN, or an address that cannot be checked, is no alarm.
      - alert: TomboloAddressConflict
        expr: max by (infra_namespace, infra) (tombolo_infra_condition{type="AddressesUnique", reason="AddressConflict"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Another host has an address of a data plane.
          description: "`tombolo status {{ $labels.infra }} -n {{ $labels.infra_namespace }}` has the details."
      - alert: TomboloVMsNotHeard
        expr: max by (infra_namespace, infra) (tombolo_infra_condition{type="NeighborsReachable", reason="VMsNotHeard"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A data plane hears no one on a VLAN that has VMs.
          description: "`tombolo status {{ $labels.infra }} -n {{ $labels.infra_namespace }}` has the details."
      - alert: TomboloVMsElsewhere
        expr: max by (infra_namespace, infra) (tombolo_infra_condition{type="VMsAttached", reason="VMsElsewhere"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: VMs of a HostedCluster run on another network than its Infra.
          description: "`tombolo status {{ $labels.infra }} -n {{ $labels.infra_namespace }}` has the details."
      - alert: TomboloMTUTooSmall
        expr: max by (infra_namespace, infra) (tombolo_infra_condition{type="MTUFits", reason="MTUTooSmall"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A link carries less than the MTU that DHCP hands out.
          description: "`tombolo status {{ $labels.infra }} -n {{ $labels.infra_namespace }}` has the details."
      - alert: TomboloDataPlaneNotScraped
        expr: max by (infra_namespace, infra, pod) (up{job="tombolo-dataplane"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A data plane cannot be scraped.
          description: No other alert can see what happens in pod {{ $labels.infra_namespace }}/{{ $labels.pod }}.
      # A pod that is not scraped may be the holder.
      - alert: TomboloNoActiveDataPlane
        expr: |
          sum by (infra_namespace, infra) (tombolo_dataplane_active) == 0
            unless on (infra_namespace, infra) up{job="tombolo-dataplane"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No pod holds an Infra's addresses.
          description: The VMs of {{ $labels.infra_namespace }}/{{ $labels.infra }} have no DHCP, DNS or proxy.
      - alert: TomboloTwoActiveDataPlanes
        expr: count by (infra_namespace, infra) (max by (infra_namespace, infra, pod) (tombolo_dataplane_active) == 1) > 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Both pods of a pair hold an Infra's addresses.
          description: The pods of {{ $labels.infra_namespace }}/{{ $labels.infra }} do not hear each other on the VLAN.
      - alert: TomboloFailoverFlapping
        expr: sum by (infra_namespace, infra) (increase(tombolo_election_takeovers_total[30m])) > 4
        labels: {severity: warning}
        annotations:
          summary: An Infra's addresses keep moving between its pods.
          description: Each takeover cuts the connections of the VMs of {{ $labels.infra_namespace }}/{{ $labels.infra }}.

  - name: tombolo-services
    rules:
      - alert: TomboloPoolNearlyFull
        expr: |
          max by (infra_namespace, infra) (
            tombolo_dhcp_pool_used / (tombolo_dhcp_pool_size > 0)
              and on (infra_namespace, infra, pod) tombolo_dataplane_active == 1
          ) >= 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A DHCP pool is nearly full.
          description: >-
            {{ $value | humanizePercentage }} of the addresses of {{ $labels.infra_namespace }}/{{ $labels.infra }} are in
            use.
      # A full pool harms nobody until a client is turned away, and from then on there is nothing to wait for.
      - alert: TomboloPoolExhausted
        expr: sum by (infra_namespace, infra) (increase(tombolo_dhcp_drops_total{reason="pool_exhausted"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A VM got no address, since the DHCP pool is exhausted.
          description: "`tombolo leases {{ $labels.infra }} -n {{ $labels.infra_namespace }}` shows who holds the addresses."
      - alert: TomboloLeaseStoreFailing
        expr: max by (infra_namespace, infra) (tombolo_dataplane_faults{reason="LedgerUnavailable"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: New DHCP leases cannot be written.
          description: New VMs of {{ $labels.infra_namespace }}/{{ $labels.infra }} wait for an address. Renewals go on.
      - alert: TomboloOtherDHCPServer
        expr: |
          sum by (infra_namespace, infra) (increase(tombolo_dhcp_drops_total{reason="other_server"}[1h])) > 0
            or max by (infra_namespace, infra) (tombolo_infra_condition{type="DHCPExclusive", reason="OtherDHCPServer"}) == 0
        labels: {severity: warning}
        annotations:
          summary: A VLAN has a second DHCP server.
          description: Another server makes offers on the VLAN of {{ $labels.infra_namespace }}/{{ $labels.infra }}.
      - alert: TomboloDNSUpstreamsDown
        expr: |
          max by (infra_namespace, infra) (
            tombolo_dns_upstream_up and on (infra_namespace, infra, pod) tombolo_dataplane_active == 1
          ) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No upstream DNS server of an Infra answers.
          description: The VMs of {{ $labels.infra_namespace }}/{{ $labels.infra }} can resolve only local and cached names.
      - alert: TomboloProxyBackendErrors
        expr: |
          sum by (infra_namespace, infra) (rate(tombolo_proxy_drops_total{reason=~"backend_.+|no_healthy_worker"}[5m]))
            / sum by (infra_namespace, infra) (rate(tombolo_proxy_connections_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The proxy cannot reach its backends.
          description: >-
            {{ $value | humanizePercentage }} of the connections through {{ $labels.infra_namespace }}/{{ $labels.infra }}
            reach no backend.
      - alert: TomboloProxyNearLimit
        expr: max by (infra_namespace, infra) (tombolo_proxy_open_connections / tombolo_proxy_max_connections) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The proxy is near its limit on connections.
          description: >-
            {{ $labels.infra_namespace }}/{{ $labels.infra }} has {{ $value | humanizePercentage }} of the connections
            that it may hold.
