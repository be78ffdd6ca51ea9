# For `promtool test rules`. Each alert has a time at which it is quiet and one at which it fires. Infras named
# anything but "bad" come close to firing it and must not.
rule_files: [rules.json]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="tombolo-controller"}', values: 1x10 0x20}
      - {series: 'up{job="tombolo-webhook", pod="a"}', values: 0x30}
      - {series: 'up{job="tombolo-webhook", pod="b"}', values: 1x10 stale}
      - {series: 'up{job="tombolo-sip-cluster"}', values: 1x10 0x20}
      - {series: 'up{job="tombolo-network-addons"}', values: 1x5 stale}
      - {series: 'tombolo_controller_leader{job="tombolo-controller", pod="a"}', values: 1x5 0x25}
      - {series: 'tombolo_controller_leader{job="tombolo-controller", pod="b"}', values: 0x6 1x24}
      - {series: 'tombolo_controller_leader{job="tombolo-placement-api"}', values: 1x10 0x20}
    promql_expr_test:
      - {expr: &leaderless 'count by (job) (ALERTS{alertname="TomboloNoLeader", alertstate="firing"})', eval_time: 20m}
      - {expr: *leaderless, eval_time: 21m, exp_samples: [{labels: '{job="tombolo-placement-api"}', value: 1}]}
      - {expr: &option 'count by (job) (ALERTS{alertname="TomboloOptionDown", alertstate="firing"})', eval_time: 20m}
      - {expr: *option, eval_time: 21m, exp_samples: [{labels: '{job="tombolo-sip-cluster"}', value: 1}]}
      - {expr: &controller 'count(ALERTS{alertname="TomboloControllerDown", alertstate="firing"})', eval_time: 20m}
      - {expr: *controller, eval_time: 21m, exp_samples: &one [{labels: "{}", value: 1}]}
      - {expr: &webhook 'count(ALERTS{alertname="TomboloWebhookDown", alertstate="firing"})', eval_time: 15m}
      - {expr: *webhook, eval_time: 16m, exp_samples: *one}

  - interval: 1m
    input_series:
      - {series: 'tombolo_controller_reconciles_total{kind="Infra", result="error"}', values: 0+30x30}
      - {series: 'tombolo_controller_reconciles_total{kind="Infra", result="success"}', values: 0+30x30}
      - {series: 'tombolo_controller_reconciles_total{kind="HostedCluster", result="error"}', values: 0+1x30}
      - {series: 'tombolo_controller_reconciles_total{kind="HostedCluster", result="success"}', values: 0+30x30}
      - {series: 'tombolo_webhook_reviews_total{result="denied"}', values: 0+9x40}
      - {series: 'tombolo_webhook_reviews_total{result="unavailable"}', values: 0 5x18 5+1x20}
    promql_expr_test:
      - {expr: &errors 'count by (kind) (ALERTS{alertname="TomboloReconcileErrors", alertstate="firing"})', eval_time: 15m}
      - {expr: *errors, eval_time: 20m, exp_samples: [{labels: '{kind="Infra"}', value: 1}]}
      - {expr: &unjudged 'count(ALERTS{alertname="TomboloWebhookCannotJudge", alertstate="firing"})', eval_time: 19m}
      - {expr: *unjudged, eval_time: 35m, exp_samples: *one}

  # The leaf lasts 100 minutes, and the CA 1,000.
  - interval: 1m
    input_series:
      - {series: 'tombolo_certificate_issued_timestamp_seconds{certificate="leaf"}', values: 0x110}
      - {series: 'tombolo_certificate_expiry_timestamp_seconds{certificate="leaf"}', values: 6000x110}
      - {series: 'tombolo_certificate_issued_timestamp_seconds{certificate="ca"}', values: 0x110}
      - {series: 'tombolo_certificate_expiry_timestamp_seconds{certificate="ca"}', values: 60000x110}
    promql_expr_test:
      - expr: &expiring count by (certificate) (ALERTS{alertname="TomboloCertificateExpiring", alertstate="firing"})
        eval_time: 85m
      - {expr: *expiring, eval_time: 95m, exp_samples: &leaf [{labels: '{certificate="leaf"}', value: 1}]}
      - {expr: *expiring, eval_time: 105m, exp_samples: *leaf}

  - interval: 1m
    input_series:
      - {series: 'tombolo_infra_condition{infra="bad", type="Ready", reason="Progressing"}', values: 0x5 stale}
      - {series: 'tombolo_infra_condition{infra="bad", type="Ready", reason="PodFailing"}', values: _x6 0x40}
      - {series: 'tombolo_infra_condition{infra="bad", type="Isolated"}', values: 0x40}
      - {series: 'tombolo_infra_condition{infra="slow", type="Ready"}', values: 0x8 1x40}
      - {series: 'tombolo_infra_condition{infra="slow", type="Isolated"}', values: 1x40}
      - {series: 'tombolo_infra_condition{infra="macvlan", type="Isolated", reason="NotChecked"}', values: 0x40}
      - {series: 'tombolo_infra_condition{infra="slow", type="PoolAvailable"}', values: 0x40}
      - {series: 'tombolo_infra_condition{infra="bad", type="UpToDate", reason="RolloutFailed"}', values: 0x40}
      - {series: 'tombolo_infra_condition{infra="slow", type="UpToDate", reason="RolloutHeld"}', values: 0x40}
      - {series: 'tombolo_infra_condition{infra="slow", type="LoadBalancersReady", reason="NoHealthyMember"}', values: 0x40}
    promql_expr_test:
      - {expr: &ready 'count by (infra) (ALERTS{alertname="TomboloInfraNotReady", alertstate="firing"})', eval_time: 9m}
      - {expr: *ready, eval_time: 10m, exp_samples: &bad [{labels: '{infra="bad"}', value: 1}]}
      - {expr: &degraded 'count by (infra) (ALERTS{alertname="TomboloInfraDegraded", alertstate="firing"})', eval_time: 29m}
      - {expr: *degraded, eval_time: 31m, exp_samples: *bad}
      - {expr: &rollout 'count by (infra) (ALERTS{alertname="TomboloRolloutFailed", alertstate="firing"})', eval_time: 4m}
      - {expr: *rollout, eval_time: 31m, exp_samples: *bad}

  - interval: 1m
    input_series:
      - {series: 'up{job="tombolo-dataplane", infra="bad", pod="0"}', values: 0x20}
      - {series: 'up{job="tombolo-dataplane", infra="restarted", pod="0"}', values: 0x5 1x20}
    promql_expr_test:
      - expr: &unscraped count by (infra) (ALERTS{alertname="TomboloDataPlaneNotScraped", alertstate="firing"})
        eval_time: 9m
      - {expr: *unscraped, eval_time: 11m, exp_samples: *bad}

  - interval: 1m
    input_series:
      - {series: 'tombolo_dataplane_active{infra="bad", pod="0"}', values: 1x4 0x4 1x9}
      - {series: 'tombolo_dataplane_active{infra="bad", pod="1"}', values: 0x9 1x9}
      - {series: 'tombolo_dataplane_active{infra="failed-over", pod="0"}', values: 1x4 0x14}
      - {series: 'tombolo_dataplane_active{infra="failed-over", pod="1"}', values: 0x5 1x14}
      - {series: 'tombolo_dataplane_active{infra="half-seen", pod="0"}', values: 0x20}
      - {series: 'up{job="tombolo-dataplane", infra="half-seen", pod="1"}', values: 0x20}
      - {series: 'tombolo_dataplane_active{infra="scraped-twice", pod="0", job="a"}', values: 1x20}
      - {series: 'tombolo_dataplane_active{infra="scraped-twice", pod="0", job="b"}', values: 1x20}
      - {series: 'tombolo_election_takeovers_total{infra="bad", pod="0"}', values: 0x10 0+1x30}
      - {series: 'tombolo_election_takeovers_total{infra="upgraded", pod="0"}', values: 0x10 1x5 2x30}
    promql_expr_test:
      - {expr: &none 'count by (infra) (ALERTS{alertname="TomboloNoActiveDataPlane", alertstate="firing"})', eval_time: 6m}
      - {expr: *none, eval_time: 8m, exp_samples: *bad}
      - {expr: &two 'count by (infra) (ALERTS{alertname="TomboloTwoActiveDataPlanes", alertstate="firing"})', eval_time: 11m}
      - {expr: *two, eval_time: 13m, exp_samples: *bad}
      - expr: &flapping count by (infra) (ALERTS{alertname="TomboloFailoverFlapping", alertstate="firing"})
        eval_time: 13m
      - {expr: *flapping, eval_time: 20m, exp_samples: *bad}

  - interval: 1m
    input_series:
      - {series: 'tombolo_dhcp_pool_size{infra="bad"}', values: 100x20}
      - {series: 'tombolo_dhcp_pool_used{infra="bad"}', values: 90x20}
      - {series: 'tombolo_dhcp_pool_size{infra="roomy"}', values: 100x20}
      - {series: 'tombolo_dhcp_pool_used{infra="roomy"}', values: 89x20}
      - {series: 'tombolo_dhcp_pool_size{infra="roomy", pod="standby"}', values: 100x20}
      - {series: 'tombolo_dhcp_pool_used{infra="roomy", pod="standby"}', values: 99x20}
      - {series: 'tombolo_dataplane_active{infra="roomy", pod="standby"}', values: 0x20}
      - {series: 'tombolo_dataplane_active{infra="roomy"}', values: 1x20}
      - {series: 'tombolo_dataplane_active{infra="bad"}', values: 1x20}
      - {series: 'tombolo_dataplane_active{infra="no-dhcp"}', values: 1x20}
      - {series: 'tombolo_dhcp_pool_size{infra="no-dhcp"}', values: 0x20}
      - {series: 'tombolo_dhcp_pool_used{infra="no-dhcp"}', values: 0x20}
      - {series: 'tombolo_dhcp_drops_total{infra="bad", reason="pool_exhausted"}', values: 0x4 1x20}
      - {series: 'tombolo_dhcp_drops_total{infra="bad", reason="other_server"}', values: 0x9 1x20}
      - {series: 'tombolo_dhcp_drops_total{infra="roomy", reason="malformed"}', values: 0+5x20}
      - {series: 'tombolo_dataplane_faults{infra="bad", reason="LedgerUnavailable"}', values: 1x20}
      - {series: 'tombolo_dataplane_faults{infra="roomy", reason="LedgerUnavailable"}', values: 1x3 0x20}
    promql_expr_test:
      - {expr: &full 'count by (infra) (ALERTS{alertname="TomboloPoolNearlyFull", alertstate="firing"})', eval_time: 14m}
      - {expr: *full, eval_time: 16m, exp_samples: *bad}
      - {expr: &exhausted 'count by (infra) (ALERTS{alertname="TomboloPoolExhausted", alertstate="firing"})', eval_time: 4m}
      - {expr: *exhausted, eval_time: 5m, exp_samples: *bad}
      - {expr: *exhausted, eval_time: 16m}
      - {expr: &other 'count by (infra) (ALERTS{alertname="TomboloOtherDHCPServer", alertstate="firing"})', eval_time: 9m}
      - {expr: *other, eval_time: 10m, exp_samples: *bad}
      - {expr: &store 'count by (infra) (ALERTS{alertname="TomboloLeaseStoreFailing", alertstate="firing"})', eval_time: 4m}
      - {expr: *store, eval_time: 6m, exp_samples: *bad}

  # IPv6's pool counts on its own, beside an IPv4 pool that is empty.
  - interval: 1m
    input_series:
      - {series: 'tombolo_dataplane_active{infra="bad"}', values: 1x20}
      - {series: 'tombolo_dhcp_pool_size{infra="bad"}', values: 100x20}
      - {series: 'tombolo_dhcp_pool_used{infra="bad"}', values: 0x20}
      - {series: 'tombolo_dhcp_pool_size{infra="bad", family="IPv6"}', values: 10x20}
      - {series: 'tombolo_dhcp_pool_used{infra="bad", family="IPv6"}', values: 9x20}
      - {series: 'tombolo_dhcp_drops_total{infra="bad", reason="pool_exhausted", family="IPv6"}', values: 0x4 1x20}
    promql_expr_test:
      - {expr: *full, eval_time: 16m, exp_samples: *bad}
      - {expr: *exhausted, eval_time: 5m, exp_samples: *bad}

  # What a standby last knew of an upstream does not count.
  - interval: 1m
    input_series:
      - {series: 'tombolo_dataplane_active{infra="bad", pod="0"}', values: 1x10}
      - {series: 'tombolo_dataplane_active{infra="bad", pod="1"}', values: 0x10}
      - {series: 'tombolo_dns_upstream_up{infra="bad", pod="0", upstream="a"}', values: 0x10}
      - {series: 'tombolo_dns_upstream_up{infra="bad", pod="1", upstream="a"}', values: 1x10}
      - {series: 'tombolo_dataplane_active{infra="one-left", pod="0"}', values: 1x10}
      - {series: 'tombolo_dns_upstream_up{infra="one-left", pod="0", upstream="a"}', values: 0x10}
      - {series: 'tombolo_dns_upstream_up{infra="one-left", pod="0", upstream="b"}', values: 1x10}
    promql_expr_test:
      - {expr: &dns 'count by (infra) (ALERTS{alertname="TomboloDNSUpstreamsDown", alertstate="firing"})', eval_time: 4m}
      - {expr: *dns, eval_time: 6m, exp_samples: *bad}

  - interval: 1m
    input_series:
      - {series: 'tombolo_proxy_connections_total{infra="bad"}', values: 0+100x20}
      - {series: 'tombolo_proxy_drops_total{infra="bad", reason="backend_timeout"}', values: 0+10x20}
      - {series: 'tombolo_proxy_open_connections{infra="bad"}', values: 900x20}
      - {series: 'tombolo_proxy_max_connections{infra="bad"}', values: 1000x20}
      - {series: 'tombolo_proxy_connections_total{infra="scanned"}', values: 0+100x20}
      - {series: 'tombolo_proxy_drops_total{infra="scanned", reason="unknown_name"}', values: 0+90x20}
      - {series: 'tombolo_proxy_drops_total{infra="scanned", reason="backend_refused"}', values: 0+1x20}
      - {series: 'tombolo_proxy_open_connections{infra="scanned"}', values: 800x20}
      - {series: 'tombolo_proxy_max_connections{infra="scanned"}', values: 1000x20}
    promql_expr_test:
      - expr: &backends count by (infra) (ALERTS{alertname="TomboloProxyBackendErrors", alertstate="firing"})
        eval_time: 10m
      - {expr: *backends, eval_time: 12m, exp_samples: *bad}
      - {expr: &limit 'count by (infra) (ALERTS{alertname="TomboloProxyNearLimit", alertstate="firing"})', eval_time: 9m}
      - {expr: *limit, eval_time: 11m, exp_samples: *bad}

  - interval: 1m
    input_series:
      - {series: 'tombolo_infra_condition{infra="bad", type="AddressesUnique", reason="AddressConflict"}', values: _x5 0x40}
      - {series: 'tombolo_infra_condition{infra="bad", type="NeighborsReachable", reason="VMsNotHeard"}', values: _x5 0x40}
      - {series: 'tombolo_infra_condition{infra="bad", type="VMsAttached", reason="VMsElsewhere"}', values: _x5 0x40}
      - {series: 'tombolo_infra_condition{infra="bad", type="MTUFits", reason="MTUTooSmall"}', values: _x5 0x40}
      - {series: 'tombolo_infra_condition{infra="bad", type="DHCPExclusive", reason="OtherDHCPServer"}', values: _x5 0x40}
      - {series: 'tombolo_infra_condition{infra="empty", type="NeighborsReachable", reason="NoOneHeard"}', values: 0x45}
      - {series: 'tombolo_infra_condition{infra="unchecked", type="AddressesUnique", reason="NotChecked"}', values: 0x45}
      - {series: 'tombolo_infra_condition{infra="shared", type="DHCPExclusive", reason="SharedWithOtherServer"}', values: 0x45}
    promql_expr_test:
      - {expr: &conflict 'count by (infra) (ALERTS{alertname="TomboloAddressConflict", alertstate="firing"})', eval_time: 5m}
      - {expr: *conflict, eval_time: 11m, exp_samples: *bad}
      - {expr: &unheard 'count by (infra) (ALERTS{alertname="TomboloVMsNotHeard", alertstate="firing"})', eval_time: 9m}
      - {expr: *unheard, eval_time: 11m, exp_samples: *bad}
      - {expr: &elsewhere 'count by (infra) (ALERTS{alertname="TomboloVMsElsewhere", alertstate="firing"})', eval_time: 9m}
      - {expr: *elsewhere, eval_time: 11m, exp_samples: *bad}
      - {expr: &mtu 'count by (infra) (ALERTS{alertname="TomboloMTUTooSmall", alertstate="firing"})', eval_time: 9m}
      - {expr: *mtu, eval_time: 11m, exp_samples: *bad}
      - {expr: *other, eval_time: 6m, exp_samples: *bad}
      - {expr: *degraded, eval_time: 40m}
