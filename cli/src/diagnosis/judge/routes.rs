//! From the proxy to each backend: the Service, its port, its endpoints, and the proxy's own experience.

use std::{collections::BTreeSet, net::SocketAddr};

use serde_json::Value;
use tombolo_api::{
    dataplane::{Backend, Component},
    value::{ObjectKey, Target},
};
use tombolo_runtime::cluster::{Projection, Service};

use super::{
    counted, serving,
    workload::{Holder, holder},
};
use crate::diagnosis::{
    evidence::Evidence,
    read::{Seen, is_denied, key_of},
    verdict::{Finding, State},
};

const CHECK_THE_WAY: &str = "check that it listens on that port, and that no NetworkPolicy or firewall is in the way";

pub fn routes(evidence: &Evidence) -> Vec<Finding> {
    let infra = &evidence.infra;
    if infra.served().is_some_and(|plan| plan.proxy.is_none()) {
        return vec![Finding::off("the proxy is off")];
    }
    let holder = holder(evidence);
    let serving = holder.as_ref().ok();
    let mut parts = serving.map(|holder| serving::faults(holder, Component::Proxy)).unwrap_or_default();
    parts.extend(targets(evidence, serving).iter().map(|target| check(target, evidence, serving)));
    // The controller knows of more: a HostedCluster's missing Services and its router, the internal proxy's Service, and refused policies.
    if parts.iter().all(|part| part.state != State::Broken) {
        let is_blind = serving.is_none() || evidence.backends.values().any(|it| it.services.is_err());
        let conditions =
            ["BackendsResolved", "IngressReachable"].into_iter().chain(is_blind.then_some("BackendsReachable"));
        parts.extend(conditions.filter_map(|name| infra.failing(name)).map(|it| Finding::of(State::Broken, it)));
    }
    parts.extend(holder.err());
    parts
}

/// The spec's, and those that the controller added for HostedClusters, which the configuration has by address only.
fn targets(evidence: &Evidence, holder: Option<&Holder<'_>>) -> Vec<Target> {
    let infra = &evidence.infra;
    let has_guests = infra.status.clusters.as_ref().is_some_and(|clusters| !clusters.is_empty());
    // The spec's control plane may give way to the clusters. If it does not, the configuration has it too.
    let stated =
        infra.served().into_iter().flat_map(|plan| plan.routes()).filter(|it| !(has_guests && it.control_plane));
    let mut targets: Vec<_> = stated.map(|route| route.target.clone()).collect();
    let configured = holder.filter(|_| has_guests).into_iter().flat_map(backends);
    targets.extend(configured.filter_map(|backend| match backend {
        Backend::Address(address) => Some(owner_of(*address, evidence).unwrap_or(Target::Address(*address))),
        _ => None,
    }));
    let mut seen = BTreeSet::new();
    targets.retain(|target| seen.insert(target.clone()));
    targets
}

fn backends<'a>(holder: &Holder<'a>) -> impl Iterator<Item = &'a Backend> + use<'a> {
    holder.config.proxy.iter().flat_map(|proxy| &proxy.listeners).flat_map(|it| &it.routes).map(|it| &it.backend)
}

fn owner_of(address: SocketAddr, evidence: &Evidence) -> Option<Target> {
    let mut services = evidence.backends.values().flat_map(|backends| backends.services.iter().flatten());
    let service = services.find(|service| service["spec"]["clusterIP"] == address.ip().to_string())?;
    Some(Target::Service { service: key_of(service), port: address.port() })
}

fn check(target: &Target, evidence: &Evidence, holder: Option<&Holder<'_>>) -> Finding {
    let failing = |title: &str, label: String| {
        let symptom = holder?.report.outages.backends.get(&label)?;
        Some(Finding::amiss(State::Broken, "BackendDown", format!("{title} {symptom}")).fix(CHECK_THE_WAY))
    };
    let Target::Service { service: key, port } = target else {
        let title = target.to_string();
        // With a Service list unread, this may be a Service's address.
        let unread = evidence.backends.values().find_map(|backends| backends.services.as_ref().err());
        let unknown =
            unread.filter(|_| matches!(target, Target::Address(_))).map(|why| unread_backend(target, why, evidence));
        return failing(&title, title.clone())
            .or(unknown)
            .unwrap_or(Finding::ok(format!("{title} has failed no client")));
    };
    let Some(seen) = evidence.backends.get(&key.namespace) else { return Finding::unreached("not read") };
    let object = match &seen.services {
        Ok(services) => services.iter().find(|service| key_of(service) == *key),
        Err(why) => return unread_backend(target, why, evidence),
    };
    let service = object.and_then(|object| Service::read(key, object));
    let address = match Service::locate(service.as_ref(), key, *port) {
        Ok(address) => address,
        Err(why) if service.is_none() => {
            let remedy = "create it or wait for HyperShift to, or correct proxy.controlPlaneNamespace or the route";
            return Finding::amiss(State::Broken, "ServiceMissing", why).fix(remedy);
        }
        Err(why) => {
            let reason =
                if service.is_some_and(|it| it.cluster_ips.is_empty()) { "NoClusterIP" } else { "PortMissing" };
            return Finding::amiss(State::Broken, reason, why).fix("correct the Service, or the Infra's route to it");
        }
    };
    let title = format!("{key}:{port}");
    let ready = ready_endpoints(object.unwrap_or(&Value::Null), *port, &seen.endpoint_slices);
    if ready == Ok(0) {
        let remedy = format!("see to the pods behind it: kubectl describe -n {} service/{}", key.namespace, key.name);
        return Finding::amiss(State::Broken, "NoEndpoints", format!("Service {title} has no ready endpoint"))
            .fix(remedy);
    }
    if holder.is_some_and(|holder| backends(holder).all(|backend| *backend != Backend::Address(address))) {
        let message = format!("the proxy has no route to Service {title} at {address}");
        return Finding::amiss(State::Broken, "RouteOutdated", message).fix("the controller adds it, so see to that");
    }
    failing(&format!("Service {title}"), address.to_string()).unwrap_or_else(|| match ready {
        Ok(count) => Finding::ok(format!("{title}, {}", counted(count, "endpoint"))),
        Err(why) => unread_backend(target, &why, evidence),
    })
}

/// Few tenants may read a control plane's namespace, but the controller and the proxy have looked there.
fn unread_backend(target: &Target, why: &str, evidence: &Evidence) -> Finding {
    if is_denied(why) && evidence.infra.holds("BackendsResolved") && evidence.infra.holds("BackendsReachable") {
        return Finding::ok(format!("{target} has failed no client; its endpoints are not checked, since {why}"));
    }
    Finding::unreadable(why)
}

fn ready_endpoints(service: &Value, port: u16, slices: &Seen<Vec<Value>>) -> Seen<usize> {
    fn items(list: &Value) -> impl Iterator<Item = &Value> {
        list.as_array().into_iter().flatten()
    }
    // A slice knows the port by the Service's name for it, which is empty for a lone port.
    let name = |port: &Value| port["name"].as_str().unwrap_or_default().to_owned();
    let wanted = items(&service["spec"]["ports"]).find(|it| it["port"] == port && it["protocol"] == "TCP").map(name);
    let ObjectKey { name: owner, .. } = key_of(service);
    let serves = |slice: &&Value| {
        slice["metadata"]["labels"]["kubernetes.io/service-name"] == owner
            && items(&slice["ports"]).any(|it| Some(name(it)) == wanted)
    };
    let endpoints = slices.as_ref().map_err(Clone::clone)?.iter().filter(serves).flat_map(|it| items(&it["endpoints"]));
    // No word on readiness means ready.
    Ok(endpoints.filter(|endpoint| endpoint["conditions"]["ready"] != false).count())
}
