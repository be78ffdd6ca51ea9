//! HostedClusters: their annotations, their names, and sharing an Infra.

use serde_json::{Value, json};
use tombolo_api::{
    dataplane::{Backend, Selector},
    hosted::{HostedCluster, Incumbents, InfraRequest, JoinProblem, Joined, PortSource, Published, annotations, join},
    infra::{Claim, ClusterStatus, Plan},
    value::ObjectKey,
};

use crate::fixture::*;

fn annotated(name: &str, annotations: Value, changes: Value) -> Option<HostedCluster> {
    let prefixed = |(name, value): (&String, &Value)| (format!("hostedcluster.densityops.com/{name}"), value.clone());
    let mut object = json!({
        "apiVersion": "hypershift.openshift.io/v1beta1",
        "kind": "HostedCluster",
        "metadata": {"annotations": annotations.as_object().unwrap().iter().map(prefixed).collect::<Value>()},
        "spec": {"dns": {"baseDomain": "example.com"}, "platform": {"type": "KubeVirt"}, "services": konnectivity(json!({"type": "Route"}))["spec"]["services"]},
        "status": {
            "controlPlaneEndpoint": {"host": format!("api-{name}.mgmt.example"), "port": 443},
            "ignitionEndpoint": format!("ignition-server-clusters-{name}.mgmt.example"),
            "oauthCallbackURLTemplate": format!("https://oauth-{name}.mgmt.example:443/oauth2callback/[identity-provider-name]"),
        },
    });
    json_patch::merge(&mut object, &changes);
    HostedCluster::read(ObjectKey::new("clusters", name), &object)
}

fn konnectivity(strategy: Value) -> Value {
    json!({"spec": {"services": [{"service": "Konnectivity", "servicePublishingStrategy": strategy}]}})
}

fn attached(name: &str, changes: Value) -> HostedCluster {
    annotated(name, json!({"infra": "tenant"}), changes).unwrap()
}

fn joined(spec: Value, clusters: &[HostedCluster]) -> (Plan, Vec<Joined>) {
    join(World::default().create(&infra(spec)).plan().unwrap(), clusters, Incumbents::default(), false)
}

fn alone(changes: Value) -> Joined {
    joined(json!({}), &[attached("a", changes)]).1.remove(0)
}

#[test]
fn takes_each_name_from_the_status_and_konnectivitys_from_its_strategy() {
    let routed = [
        "api-a.mgmt.example:443",
        "oauth-a.mgmt.example:443",
        "ignition-server-clusters-a.mgmt.example:443",
        "konnectivity-server-clusters-a.mgmt.example:443",
        "*.apps.a.example.com:80",
        "*.apps.a.example.com:443",
    ];
    assert_eq!(alone(json!({})).names, routed);
    for (strategy, name) in [
        (json!({"type": "Route", "route": {"hostname": "k.example"}}), "k.example:443"),
        (json!({"type": "LoadBalancer", "loadBalancer": {"hostname": "k.example"}}), "k.example:8091"),
        (json!({"type": "NodePort", "nodePort": {"address": "node.example", "port": 30001}}), "node.example:30001"),
    ] {
        assert_eq!(alone(konnectivity(strategy)).names[3], name);
    }
    assert_eq!(alone(json!({"status": {"ignitionEndpoint": "node.example:30002"}})).names[2], "node.example:30002");
    assert_eq!(alone(json!({"spec": {"dns": {"baseDomainPrefix": ""}}})).names[4], "*.apps.example.com:80");
}

#[test]
fn a_cluster_cannot_take_a_name_that_the_spec_allows_outside() {
    let spec = part("proxy", json!({"egress": {"allow": [{"hostnames": ["quay.io", "*.quay.io", "*.example.com"]}]}}));
    let is_refused = |annotations: Value, changes| {
        let problems = &joined(spec.clone(), &[annotated("a", annotations, changes).unwrap()]).1[0].problems;
        problems.iter().any(|(problem, _)| *problem == JoinProblem::NameConflict)
    };
    assert!(!is_refused(json!({"infra": "tenant"}), json!({})));
    assert!(is_refused(json!({"infra": "tenant"}), json!({"status": {"ignitionEndpoint": "quay.io"}})));
    assert!(is_refused(json!({"infra": "tenant", "apps-domain": "quay.io"}), json!({})));
    assert!(is_refused(json!({"infra": "tenant", "apps-domain": "io", "apps-address": "192.168.100.9"}), json!({})));
}

#[test]
fn allowing_a_name_takes_none_from_a_cluster_that_is_served() {
    let clusters = [attached("a", json!({}))];
    let before = alone(json!({})).names;
    let key = clusters[0].key.clone();
    let line = ClusterStatus { namespace: key.namespace, name: key.name, names: before.clone(), ..Default::default() };
    let spec = part("proxy", json!({"egress": {"allow": [{"hostnames": ["registry.apps.a.example.com"]}]}}));
    let admission = World::default().create(&infra(spec));
    let (_, after) = join(admission.plan().unwrap(), &clusters, Incumbents::of(&[line], &clusters), false);
    assert_eq!(after[0].names, before);
}

#[test]
fn says_which_service_dns_cannot_redirect_and_serves_the_others() {
    for (changes, reason) in [
        (
            json!({"status": {"controlPlaneEndpoint": {"host": "192.0.2.7"}}}),
            "APIServer is published as the bare address 192.0.2.7",
        ),
        (
            json!({"status": {"oauthCallbackURLTemplate": "https://[2001:db8::1]:443/x"}}),
            "OAuthServer is published as the bare",
        ),
        (konnectivity(json!({"type": "LoadBalancer"})), "load balancer with no hostname"),
        (konnectivity(json!({"type": "NodePort", "nodePort": {"address": "192.0.2.7"}})), "the bare address"),
    ] {
        let Joined { names, problems, .. } = alone(changes);
        let [(JoinProblem::AddressPublished, message)] = problems.as_slice() else { panic!("{problems:?}") };
        assert!(
            message.contains(reason) && message.contains("create the cluster again") && names.len() == 5,
            "{message}"
        );
    }
    assert!(
        alone(json!({"status": null})).problems.iter().all(|(problem, _)| *problem == JoinProblem::WaitingForNames)
    );
}

#[test]
fn a_name_stays_with_the_spec_or_the_older_cluster() {
    let thief = attached("b", json!({"status": {"controlPlaneEndpoint": {"host": "api-a.mgmt.example"}}}));
    let (_, both) = joined(json!({}), &[attached("a", json!({})), thief]);
    assert!(both[0].problems.is_empty() && both[1].problems[0].0 == JoinProblem::NameConflict, "{both:?}");
    let record = part("dns", json!({"records": [{"name": "api-a.mgmt.example", "ip": "192.0.2.7"}]}));
    assert_eq!(joined(record, &[attached("a", json!({}))]).1[0].problems[0].0, JoinProblem::NameConflict);
}

#[test]
fn with_no_sni_a_stranger_reaches_a_sole_cluster_or_the_first_that_has_unknown_nodes() {
    let nameless = |clusters: &[HostedCluster]| {
        let plan = joined(json!({}), clusters).0;
        let routes = plan.routes().iter().filter(|route| route.port == 443 && route.selector == Selector::NoName);
        routes
            .map(|route| format!("{:?} {}", route.cluster.as_ref().map(|key| &key.name), route.target))
            .collect::<Vec<_>>()
    };
    let (a, b) = (attached("a", json!({})), attached("b", json!({})));
    let own = |name| format!("Some(\"{name}\") kube-apiserver.clusters-{name}.svc:6443");
    let first = "None kube-apiserver.clusters-a.svc:6443".to_owned();
    assert_eq!(nameless(std::slice::from_ref(&a)), [own("a"), first.clone()]);
    assert_eq!(nameless(&[a, b.clone()]), [own("a"), own("b")]);
    let agent = attached("a", json!({"spec": {"platform": {"type": "Agent"}}}));
    assert_eq!(nameless(&[b, agent]), [own("b"), own("a"), first]);
}

#[test]
fn a_given_apps_address_is_a_record_and_no_route() {
    let cluster = annotated("a", json!({"infra": "tenant", "apps-address": "192.168.100.50"}), json!({})).unwrap();
    let plan = joined(json!({}), &[cluster]).0;
    assert!(plan.routes().iter().all(|route| route.port != 80));
    assert_eq!(json!(plan.dns.unwrap().records), json!([["*.apps.a.example.com", "192.168.100.50"]]));
}

#[test]
fn a_bad_annotation_is_named() {
    assert_eq!(annotated("a", json!({}), json!({})), None);
    for (annotations, message) in [
        (json!({"infra": "A b"}), "/infra]: Invalid value"),
        (json!({"infra": "x", "apps-address": "nowhere"}), "/apps-address]: Invalid value"),
        (json!({"infra": "x", "apps-ports": "http=30080"}), "must be like https=30443"),
        (json!({"infra": "x", "apps-ports": "30080,30443"}), "must be like https=30443"),
        (json!({"infra": "x", "apps-ports": "https=70000"}), "/apps-ports]: Invalid value"),
        (json!({"infra": "x", "gatway": "10.0.0.1"}), "/gatway]: Unknown field: did you mean \"gateway\""),
    ] {
        let faults = annotated("a", annotations, json!({})).unwrap().faults;
        assert!(faults.len() == 1 && faults[0].to_string().contains(message), "{faults:?}");
    }
    let cluster = annotated(
        "a",
        json!({"cidr": "10.0.0.0/24", "gateway": "10.0.1.1", "network-attachment": "vlan", "dns-servers": "192.0.2.53, x"}),
        json!({}),
    );
    let InfraRequest::Provision(manifest) = cluster.unwrap().request else { panic!() };
    let errors = World::default().create(&manifest.value()).findings.errors;
    let named: Vec<_> = errors.iter().map(|error| annotations::behind(&error.path)).collect();
    assert_eq!(named, ["gateway", "dns-servers"].map(annotations::path));
}

#[test]
fn the_annotations_take_a_subnet_and_a_gateway_of_each_family() {
    let admitted = |mut annotations: Value| {
        annotations["network-attachment"] = json!("vlan");
        let InfraRequest::Provision(manifest) = annotated("a", annotations, json!({})).unwrap().request else {
            panic!()
        };
        World::default().create(&manifest.value())
    };
    for (annotations, expected) in [
        (json!({"cidr": "fd00:1::/64"}), "fd00:1::/64 via  false"),
        (json!({"cidr": "10.0.0.0/24", "router-advertisements": "false"}), "10.0.0.0/24 via  false"),
        (
            json!({"cidr": "FD00:1::/64, 10.0.0.0/24", "gateway": "10.0.0.1"}),
            "10.0.0.0/24 and fd00:1::/64 via 10.0.0.1 false",
        ),
        (
            json!({"cidr": "10.0.0.0/24,fd00:1::/64", "gateway": "fe80::1,10.0.0.1", "router-advertisements": "true"}),
            "10.0.0.0/24 and fd00:1::/64 via 10.0.0.1 and fe80::1 true",
        ),
    ] {
        let plan = admitted(annotations).plan().unwrap().clone();
        assert_eq!(
            format!("{} via {} {}", plan.subnets, plan.gateways, plan.router_advertisements.is_some()),
            expected
        );
    }
    for (annotations, named) in [
        (json!({"cidr": "fd00:1::/64,fd00:2::/64"}), "cidr"),
        (json!({"cidr": "10.0.0.0/24,10.0.1.0/24"}), "cidr"),
        (json!({"cidr": ""}), "cidr"),
        (json!({"cidr": "10.0.0.0/24", "router-advertisements": "true"}), "cidr"),
        (json!({"cidr": "fd00:1::/64", "gateway": "fd00:2::1"}), "gateway"),
        (json!({"cidr": "fd00:1::/64", "router-advertisements": "yes"}), "router-advertisements"),
    ] {
        let errors = admitted(annotations.clone()).findings.errors;
        assert_eq!(
            errors.first().map(|it| annotations::behind(&it.path)),
            Some(annotations::path(named)),
            "{annotations}: {errors:?}"
        );
    }
}

/// `PORT SELECTOR -> TARGET` for each route whose text has `part`.
fn routes(plan: &Plan, part: &str) -> Vec<String> {
    let all = plan.routes().iter().map(|route| {
        let source = route.cluster.as_ref().map(|key| format!(" from {}", key.name)).unwrap_or_default();
        format!("{} {}{source} -> {}", route.port, json!(route.selector).to_string().replace('"', ""), route.target)
    });
    all.filter(|route| route.contains(part)).collect()
}

fn ingress(fields: Value) -> Value {
    json!({"spec": {"configuration": {"ingress": fields}}})
}

fn strategy(fields: Value) -> Value {
    json!({"spec": {"operatorConfiguration": {"ingressOperator": {"endpointPublishingStrategy": fields}}}})
}

#[test]
fn the_ingress_domain_is_the_clusters_own_where_it_states_one() {
    for (changes, domains) in [
        (ingress(json!({"domain": "a.example.org"})), &["a.example.org"][..]),
        (ingress(json!({"domain": "", "appsDomain": "b.example.org"})), &["b.example.org"]),
        (
            ingress(json!({"domain": "a.example.org", "appsDomain": "b.example.org"})),
            &["b.example.org", "a.example.org"],
        ),
        (json!({"spec": {"capabilities": {"disabled": ["Console", "Ingress"]}}}), &[]),
        (strategy(json!({"type": "Private"})), &[]),
    ] {
        let joined = alone(changes);
        let secure: Vec<_> = joined.names.iter().filter_map(|it| it.strip_prefix("*.")?.strip_suffix(":443")).collect();
        assert_eq!((&secure[..], joined.ingress.is_some()), (domains, !domains.is_empty()));
    }
}

#[test]
fn apps_go_to_the_routers_own_ports_and_a_guess_is_known_for_one() {
    let host = |ports| strategy(json!({"type": "HostNetwork", "hostNetwork": ports}));
    for (annotation, changes, ports, problem) in [
        ("", json!({}), &[80, 443][..], JoinProblem::IngressPortUnknown),
        ("30443", json!({}), &[30443], JoinProblem::IngressUnreachable),
        ("http=30080, HTTPS = 30443,", host(json!({})), &[30080, 30443], JoinProblem::IngressUnreachable),
        ("", host(json!({"httpPort": 0, "httpsPort": 8443})), &[80, 8443], JoinProblem::IngressUnreachable),
    ] {
        let cluster = annotated("a", json!({"infra": "tenant", "apps-ports": annotation}), changes).unwrap();
        let (plan, mut all) = joined(json!({}), &[cluster]);
        let targets: Vec<_> =
            routes(&plan, "workers").iter().map(|it| it.split(' ').nth(4).unwrap().parse::<u16>().unwrap()).collect();
        let route = all.remove(0).ingress.unwrap();
        assert_eq!((&targets[..], Some(&route.check.port), route.if_silent.0), (ports, ports.last(), problem));
    }
}

#[test]
fn knows_where_to_learn_the_routers_ports() {
    let passthrough = json!({"spec": {"platform": {"kubevirt": {"baseDomainPassthrough": true, "generateID": "x1"}}}});
    for (changes, source) in [
        (passthrough, PortSource::Service(ObjectKey::new("clusters-a", "default-ingress-passthrough-service-x1"))),
        (json!({"spec": {"platform": {"kubevirt": {"generateID": "x1"}}}}), PortSource::Guest),
        (strategy(json!({"type": "LoadBalancerService"})), PortSource::Mirror),
        (json!({"spec": {"platform": {"type": "Agent"}}}), PortSource::Guest),
    ] {
        assert_eq!(attached("a", changes).control_plane.ingress.source, source);
    }
}

#[test]
fn an_apps_address_is_checked_only_on_the_vlan() {
    let check = |address| {
        let cluster = annotated("a", json!({"infra": "tenant", "apps-address": address}), json!({})).unwrap();
        joined(json!({}), &[cluster]).1.remove(0).ingress.map(|route| route.check.label())
    };
    assert_eq!([check("192.168.100.50"), check("192.0.2.50")], [Some("clusters/a@192.168.100.50:443".into()), None]);
}

#[test]
fn any_other_name_leads_to_the_sources_own_api_unless_the_spec_takes_the_rest() {
    let clusters = [attached("a", json!({})), attached("b", json!({}))];
    let api = |port, name| format!("{port} rest from {name} -> kube-apiserver.clusters-{name}.svc:6443");
    assert_eq!(
        routes(&joined(json!({}), &clusters).0, "rest"),
        [api(443, "a"), api(6443, "a"), api(443, "b"), api(6443, "b")]
    );

    let own = part("proxy", json!({"routes": [{"port": 443, "target": "web:443"}]}));
    let (plan, web) = (joined(own.clone(), &clusters).0, "443 rest -> web.clusters.svc:443".to_owned());
    assert_eq!(routes(&plan, "rest"), [web.clone(), api(6443, "a"), api(6443, "b")]);
    assert_eq!(routes(&plan, "openshift.default.svc,").len(), 4);

    let plain = |port| format!("{port} rest -> kube-apiserver.clusters-tenant.svc:6443");
    assert_eq!(routes(&joined(json!({}), &[]).0, "rest"), [plain(6443), plain(443)]);
    assert_eq!(routes(&joined(own, &[]).0, "rest"), [plain(6443), web]);
}

#[test]
fn a_node_port_tells_the_cluster_for_a_host_that_is_no_known_vm() {
    let on = |name, port| attached(name, json!({"status": {"controlPlaneEndpoint": {"port": port}}}));
    let plan = joined(json!({}), &[on("a", 30001), on("b", 30002)]).0;
    let api = |port, name| format!("{port} noName -> kube-apiserver.clusters-{name}.svc:6443");
    assert_eq!(routes(&plan, "noName ->"), [api(30001, "a"), api(30002, "b")]);
}

#[test]
fn the_apis_second_name_leads_to_it_too() {
    assert_eq!(alone(json!({"spec": {"kubeAPIServerDNSName": "k8s.example.org"}})).names[1], "k8s.example.org:443");
}

#[test]
fn dhcp_hands_out_no_domain_that_one_of_our_wildcards_takes() {
    let domain = |spec: Value, own: &str| {
        let plan = joined(spec, &[attached("a", ingress(json!({"domain": own})))]).0;
        plan.config(|_, _| Backend::Missing, None, Default::default()).dhcp.ipv4.unwrap().domain.is_some()
    };
    let handed_out =
        ["apps.tenant.example.com", "ample.com", "tenant.example.com", "example.com"].map(|own| domain(json!({}), own));
    assert_eq!(handed_out, [true, true, false, false]);
    let record = part("dns", json!({"records": [{"name": "*.tenant.example.com", "ip": "192.0.2.7"}]}));
    assert!(!domain(record.clone(), "example.org"));
    assert_warned(&World::default().create(&infra(record)), "records", "DHCP hands out none");
}

#[test]
fn vms_in_an_external_namespace_count_only_with_the_clusters_id() {
    let external = json!({"kubevirt": {"credentials": {"infraNamespace": "vms"}}});
    let cluster = attached("a", json!({"spec": {"infraID": "a-1", "platform": external}}));
    let vms = [("vms", Some("a-1")), ("vms", Some("b-1")), ("vms", None), ("clusters-a", Some("a-1"))];
    assert_eq!(
        vms.map(|(namespace, id)| cluster.control_plane.members.has_vm(namespace, id)),
        [true, false, false, false]
    );
    assert!(!attached("a", json!({"spec": {"platform": external}})).control_plane.members.has_vm("vms", None));
}

#[test]
fn warns_of_an_api_that_nodes_will_not_dial_by_name() {
    let warnings = |api: &Value, proxy: Value| {
        let services = json!([{"service": "APIServer", "servicePublishingStrategy": api}]);
        let networking = json!({"serviceNetwork": [{"cidr": "172.31.0.0/16"}]});
        let spec = json!({"services": services, "networking": networking, "configuration": {"proxy": proxy}});
        let object = json!({"apiVersion": "hypershift.openshift.io/v1beta1", "kind": "HostedCluster", "metadata": {"annotations": {"hostedcluster.densityops.com/infra": "a"}}, "spec": spec});
        let found = HostedCluster::read(ObjectKey::new("clusters", "a"), &object).unwrap().warnings(&object);
        String::from_iter(found.warnings.iter().map(|it| format!("{}: {}", it.path, it.detail)))
    };
    for (api, warning) in [
        (json!({"type": "Route"}), "never starts"),
        (json!({"type": "LoadBalancer"}), "no loadBalancer.hostname"),
        (json!({"type": "NodePort", "nodePort": {"address": "192.0.2.7"}}), "nodePort.address"),
    ] {
        assert!(warnings(&api, Value::Null).contains(warning), "{api}");
    }
    let named = json!({"type": "LoadBalancer", "loadBalancer": {"hostname": "api.a.example.com"}});
    let behind = |exempt: &str| warnings(&named, json!({"httpsProxy": "http://proxy:3128", "noProxy": exempt}));
    assert_eq!(warnings(&named, Value::Null), "");
    for exempt in ["*", "x, .example.com", "example.com", "api.a.example.com:6443", "172.16.0.0/12", "172.31.0.0/16"] {
        assert_eq!(behind(exempt), "", "{exempt}");
    }
    for exempt in ["", "ample.com,", ".api.a.example.com", "10.0.0.0/8"] {
        assert!(behind(exempt).contains("noProxy: lacks api.a.example.com"), "{exempt}");
    }
}

#[test]
fn warns_of_a_cluster_whose_family_its_vlan_lacks() {
    let is_warned = |cidr: &str| {
        let object = json!({
            "apiVersion": "hypershift.openshift.io/v1beta1",
            "kind": "HostedCluster",
            "metadata": {"annotations": {"hostedcluster.densityops.com/cidr": cidr}},
            "spec": {"networking": {"serviceNetwork": [{"cidr": "172.31.0.0/16"}]}},
        });
        let found = HostedCluster::read(ObjectKey::new("clusters", "a"), &object).unwrap().warnings(&object);
        found.warnings.iter().any(|it| it.path.as_str() == "spec.networking.serviceNetwork")
    };
    assert_eq!(["fd00:1::/64", "10.0.0.0/24", "fd00:1::/64, 10.0.0.0/24"].map(is_warned), [true, false, false]);
}

#[test]
fn an_apps_address_of_a_family_that_the_vlan_lacks_is_refused() {
    let claim = Claim::of(World::default().create(&infra(json!({}))).plan().unwrap()).unwrap();
    let error = |address: &str| {
        let cluster = annotated("a", json!({"infra": "tenant", "apps-address": address}), json!({})).unwrap();
        cluster.apps_address_error(&claim).map(|error| error.detail)
    };
    assert_eq!(error("192.0.2.9"), None);
    assert!(error("fd00:100::9").unwrap().contains("has no IPv6"));
}

#[test]
fn an_ipv6_clusters_own_relay_address_in_no_proxy_is_enough() {
    let is_warned = |exempt: &str| {
        let api = json!({"type": "LoadBalancer", "loadBalancer": {"hostname": "api.a.example.com"}});
        let spec = json!({
            "services": [{"service": "APIServer", "servicePublishingStrategy": api}],
            "networking": {"serviceNetwork": [{"cidr": "fd02::/112"}]},
            "configuration": {"proxy": {"httpsProxy": "http://proxy:3128", "noProxy": exempt}},
        });
        let object = json!({"apiVersion": "hypershift.openshift.io/v1beta1", "kind": "HostedCluster", "spec": spec});
        !attached("a", json!({})).warnings(&object).warnings.is_empty()
    };
    assert_eq!(["fd00::1", "fd00::/64", "172.20.0.1"].map(is_warned), [false, false, true]);
}

#[test]
fn a_published_ipv6_address_is_read_with_or_without_a_port() {
    for (text, port) in [("fd00::4", 443), ("[fd00::4]", 443), ("https://[FD00:0::4]:8132/a", 8132)] {
        assert_eq!(Published::parse(text, 443), Published::Address("fd00::4".parse().unwrap(), port), "{text}");
    }
}

#[test]
fn a_cluster_with_no_vms_needs_a_port_that_no_earlier_cluster_has() {
    let problems = |port, is_shared: bool| {
        let changes =
            json!({"spec": {"platform": {"type": "Agent"}}, "status": {"controlPlaneEndpoint": {"port": port}}});
        let earlier = json!({"spec": {"platform": {"type": "Agent"}}});
        let clusters = [attached("b", earlier), attached("a", changes)];
        let (_, mut all) = joined(json!({}), &clusters[usize::from(!is_shared)..]);
        all.pop().unwrap().problems.into_iter().map(|(problem, _)| problem).collect::<Vec<_>>()
    };
    assert_eq!(problems(6443, true), [JoinProblem::NodesUnknown]);
    assert_eq!([problems(6443, false), problems(30001, true)], [[], []]);
}

#[test]
fn of_two_ingress_domains_the_check_is_of_the_one_that_the_proxy_balances() {
    let domains = json!({"spec": {"configuration": {"ingress": {"appsDomain": "new.test", "domain": "old.test"}}}});
    let records = part("dns", json!({"records": [{"name": "*.new.test", "ip": "192.168.100.20"}]}));
    let route = joined(records, &[attached("a", domains)]).1.remove(0).ingress.unwrap();
    assert_eq!(route.check.label(), "clusters/a@vms:443");
}
