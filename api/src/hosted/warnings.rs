//! What in a HostedCluster's own spec will keep its nodes from tombolo. It is best told at once, since `spec.services`
//! cannot be changed.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use super::endpoints::strategy;
use crate::{
    field::{FieldPath, Findings},
    value::looks_like_address,
};

/// Where each node relays its pods' connections to the API server, unless the spec says otherwise.
const NODE_LOCAL_API: &str = "172.20.0.1";

pub fn warn_of_spec(cluster: &Value, found: &mut Findings) {
    let api = strategy(cluster, "APIServer");
    let stated = |block: &str, field: &str| api[block][field].as_str().filter(|text| !text.is_empty());
    let (host, unnamed) = match api["type"].as_str() {
        Some("Route") => (stated("route", "hostname"), "a Route with no route.hostname, so the cluster never starts"),
        Some("LoadBalancer") => (
            stated("loadBalancer", "hostname"),
            "a load balancer with no loadBalancer.hostname, and DNS cannot redirect a bare address",
        ),
        Some("NodePort") => (
            stated("nodePort", "address").filter(|address| !looks_like_address(address)),
            "a node port with no name as its nodePort.address, and DNS cannot redirect a bare address",
        ),
        _ => return,
    };
    match host {
        None => {
            let detail = format!(
                "APIServer is {unnamed}; this cannot be changed later, so create the cluster with a name there"
            );
            found.warn(&FieldPath::new("spec.services"), detail);
        }
        Some(host) if goes_by_proxy(&cluster["spec"], host) => {
            let detail =
                format!("lacks {host}, so the cluster's pods reach their API through httpsProxy; add that name");
            found.warn(&FieldPath::new("spec.configuration.proxy.noProxy"), detail);
        }
        Some(_) => {}
    }
}

/// As HyperShift decides it for a node's relay, in `shouldSkipProxyForKAS`.
fn goes_by_proxy(spec: &Value, api: &str) -> bool {
    let (proxy, networking) = (&spec["configuration"]["proxy"], &spec["networking"]);
    let local = networking["apiServer"]["advertiseAddress"].as_str().unwrap_or(NODE_LOCAL_API);
    let is_local = |entry: &str| match (entry.parse::<IpNet>(), local.parse::<IpAddr>()) {
        (Ok(network), Ok(local)) => network.contains(&local),
        _ => entry == local,
    };
    let exempts = |entry: &str| {
        let name = entry.split(':').next().unwrap_or_default().trim_start_matches('*').to_ascii_lowercase();
        let is_api = api == name || (!name.is_empty() && api.ends_with(&format!(".{}", name.trim_start_matches('.'))));
        let is_own_network = ["serviceNetwork", "clusterNetwork"].iter().any(|it| networking[it][0]["cidr"] == entry);
        entry == "*" || entry.contains("kubernetes") || is_api || is_own_network || is_local(entry)
    };
    let mut entries = proxy["noProxy"].as_str().unwrap_or_default().split(',').map(str::trim);
    proxy["httpsProxy"].as_str().is_some_and(|url| !url.is_empty()) && !entries.any(exempts)
}
