//! The conditions for what fails VMs although the data plane works. None of them bears on `Ready`.

use tombolo_api::{
    dataplane::{Backend, Config, Outages, ProxyConfig, Selector},
    infra::{InfraStatus, PoolStatus},
};

use super::problem::{Problem, Reason};

pub const POOL: &str = "PoolAvailable";
pub const NEARLY_FULL: &str = "NearlyFull";
pub const SQUATTED: &str = "AddressesInUse";
/// A pool that was nearly full is no longer so below this. The gap keeps one VM from causing Event after Event.
const ROOMY_PERCENT: i64 = 80;

/// A condition's type, its state, and its reason and message if it is true.
pub type Verdict = (&'static str, Result<(), Problem>, &'static str, String);

pub fn judge(config: &Config, outages: &Outages, pool: Option<&PoolStatus>, before: &InfraStatus) -> Vec<Verdict> {
    let pool = pool.filter(|_| config.dhcp.is_some()).map(|pool| self::pool(pool, outages, before));
    let backends = config.proxy.as_ref().map(|proxy| backends(proxy, outages));
    [pool, upstreams(config, outages), backends].into_iter().flatten().collect()
}

fn pool(pool: &PoolStatus, outages: &Outages, before: &InfraStatus) -> Verdict {
    let named: Vec<_> = outages.squatters.iter().map(|(address, mac)| format!("{address} ({mac})")).collect();
    let squatted = (!named.is_empty()).then(|| {
        let remedy = "move such hosts out of the range, or reserve their addresses";
        format!("hosts with no lease answer for {}, so those are not offered; {remedy}", named.join(", "))
    });
    let full = "no address is left, so new VMs get none; widen dhcp.rangeStart to rangeEnd, or shorten dhcp.leaseTime";
    let full = Vec::from_iter([full].into_iter().chain(squatted.as_deref())).join("; ");
    let state = if outages.pool_exhausted { Err(Problem::new(Reason::PoolExhausted, full)) } else { Ok(()) };
    let was_tight = before.condition(POOL).is_some_and(|old| old.status == "False" || old.reason == NEARLY_FULL);
    if let Some(squatted) = squatted {
        (POOL, state, SQUATTED, squatted)
    } else if pool.has_reached(if was_tight { ROOMY_PERCENT } else { PoolStatus::NEARLY_FULL_PERCENT }) {
        (POOL, state, NEARLY_FULL, "the DHCP pool is nearly full; widen dhcp.rangeStart to rangeEnd".to_owned())
    } else {
        (POOL, state, "AddressesFree", "a new VM can get an address".to_owned())
    }
}

fn upstreams(config: &Config, outages: &Outages) -> Option<Verdict> {
    let all = &config.dns.as_ref().filter(|dns| !dns.upstreams.is_empty())?.upstreams;
    let dead: Vec<_> = all.iter().filter(|it| outages.upstreams.contains(it)).map(ToString::to_string).collect();
    let problem = |reason, effect| {
        let remedy = "check the server and the pod's way to it, or change networkConfig.dnsServers";
        Err(Problem::new(reason, format!("no answer from upstream {}, {effect}; {remedy}", dead.join(", "))))
    };
    let state = match dead.len() {
        0 => Ok(()),
        count if count == all.len() => problem(Reason::AllUpstreamsDown, "so VMs cannot resolve outside names"),
        _ => problem(Reason::UpstreamDown, "so the others take every query"),
    };
    Some(("UpstreamsReachable", state, "Answering", "no upstream DNS server has stopped answering".to_owned()))
}

fn backends(proxy: &ProxyConfig, outages: &Outages) -> Verdict {
    let describe = |(backend, symptom): (&String, &String)| {
        let routes = proxy.listeners.iter().flat_map(|listener| listener.routes.iter().map(|it| (listener.port, it)));
        let (port, route) = routes.into_iter().find(|(_, route)| route.backend.label().as_ref() == Some(backend))?;
        let fault = match &route.selector {
            Selector::Names(names) => format!("backend {backend}, for {}:{port}, {symptom}", names.first()?),
            Selector::NoName | Selector::Rest => format!("backend {backend}, for port {port}, {symptom}"),
        };
        Some((fault, matches!(route.backend, Backend::Name { .. })))
    };
    let (dead, are_names): (Vec<_>, Vec<_>) = outages.backends.iter().filter_map(describe).unzip();
    let remedy = match are_names.iter().all(|is_name| *is_name) {
        true => "check that name and its server; a Service is written NAME.NAMESPACE.svc",
        false => "check the pods or the server behind it, and any NetworkPolicy on the way",
    };
    let problem = Problem::new(Reason::BackendDown, format!("{}; {remedy}", dead.join("; ")));
    let state = if dead.is_empty() { Ok(()) } else { Err(problem) };
    ("BackendsReachable", state, "NoFailures", "no backend is failing the proxy's connections".to_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pool_is_nearly_full_from_90_percent_until_it_is_below_80() {
        let mut status = InfraStatus::default();
        let reasons = [89, 90, 80, 79, 89].map(|used| {
            let (.., reason, _) = pool(&PoolStatus { size: 100, used, ..Default::default() }, &Outages::default(), &status);
            let condition = json!({"type": POOL, "status": "True", "reason": reason, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
            status = serde_json::from_value(json!({"conditions": [condition]})).unwrap();
            reason == NEARLY_FULL
        });
        assert_eq!(reasons, [false, true, true, false, false]);
    }
}
