//! Every Infra is Ready for its spec, or in Conflict for a true reason; and each HostedCluster has what it asks for.

use std::collections::BTreeMap;

use serde_json::Value;
use tombolo_lab::api::{condition, text};

use crate::history::History;
use crate::plan::Request;
use crate::record::{Check, Finding};
use crate::topology::{CLUSTERS, RIVAL, Shape, Slot};

pub type Infras = BTreeMap<Slot, Value>;
/// Of the HostedClusters that exist.
pub type Requests = BTreeMap<Slot, Request>;

pub fn spec(infra: &Value) -> &Value {
    infra.get("spec").unwrap_or(&Value::Null)
}

pub fn is_terminating(object: &Value) -> bool {
    object.pointer("/metadata/deletionTimestamp").is_some()
}

/// A field of a condition, or an empty string if the status is of an earlier generation.
pub fn current<'a>(infra: &'a Value, kind: &str, field: &str) -> &'a str {
    let is_current = infra.pointer("/status/observedGeneration") == infra.pointer("/metadata/generation");
    condition(infra, kind).ok().filter(|_| is_current && !is_terminating(infra)).map_or("", |it| text(it, field))
}

/// Whether it says that all its pods serve its spec.
pub fn is_settled(infra: &Value) -> bool {
    current(infra, "Ready", "/status") == "True" && current(infra, "Redundant", "/status") != "False"
}

fn is_in_conflict(infra: &Value) -> bool {
    current(infra, "Ready", "/reason") == "Conflict"
}

pub fn request_of(cluster: &Value) -> Request {
    let annotation = |name| text(cluster, &format!("/metadata/annotations/hostedcluster.densityops.com~1{name}"));
    match Slot::named(annotation("infra")) {
        Some(infra) => Request::Join(infra),
        None if annotation("cidr").is_empty() => Request::Nothing,
        None => Request::Provision,
    }
}

/// The HostedClusters that an Infra is to serve.
pub fn served_clusters(slot: Slot, requests: &Requests) -> impl Iterator<Item = Slot> {
    let is_served =
        move |cluster, request| request == Request::Join(slot) || (request == Request::Provision && cluster == slot);
    requests.iter().filter(move |(cluster, request)| is_served(**cluster, **request)).map(|(cluster, _)| *cluster)
}

/// An Infra in Conflict keeps the pods that it has, so two can be in each other's way.
pub fn evaluate_infras(infras: &Infras, history: &History, has_pods: impl Fn(Slot) -> bool) -> Result<(), Finding> {
    if let Some(slot) = history.made.iter().find(|slot| !infras.contains_key(slot)) {
        return Err(Check::Converged.fails(format!("{slot} has vanished")));
    }
    for (&slot, infra) in infras {
        let shape = Shape::of(spec(infra));
        let is_in_the_way = |(other, its): (&Slot, &Value)| match shape {
            Some(shape) if is_settled(its) => {
                other.vlan == slot.vlan && Shape::of(spec(its)).is_some_and(|theirs| theirs.collides_with(shape))
            }
            Some(shape) => has_pods(*other) && history.in_the_way_of(slot, shape).contains(other),
            None => false,
        };
        let fault = if slot == RIVAL && has_pods(slot) {
            "has a pod, though another Infra had its addresses first"
        } else if is_settled(infra) && infras.iter().any(|it| *it.0 != slot && is_settled(it.1) && is_in_the_way(it)) {
            "is Ready, and so is one that collides with it"
        } else if is_in_conflict(infra) && !infras.iter().any(is_in_the_way) {
            "is in Conflict, and nothing is in its way"
        } else if !is_in_conflict(infra) && !is_settled(infra) {
            "has not settled"
        } else {
            continue;
        };
        let generation = infra.pointer("/metadata/generation").unwrap_or(&Value::Null);
        let status = Value::from_iter(["Ready", "Redundant"].map(|kind| condition(infra, kind).ok().cloned()));
        return Err(Check::Converged.fails(format!("{slot}, at generation {generation}, {fault}: {status}")));
    }
    Ok(())
}

pub fn evaluate_provisioning(infras: &Infras, requests: &Requests) -> Result<(), Finding> {
    for cluster in CLUSTERS {
        let (request, exists) = (requests.get(&cluster), infras.contains_key(&cluster));
        if request == Some(&Request::Provision) && !exists {
            return Err(Check::Converged.fails(format!("HostedCluster {cluster} has no Infra")));
        }
        // Nothing is taken away for a request that cannot be met.
        let is_stranded = matches!(request, Some(Request::Join(host)) if !infras.contains_key(host));
        if exists && !is_stranded && served_clusters(cluster, requests).next().is_none() {
            return Err(Check::NoOrphan.fails(format!("no HostedCluster wants Infra {cluster}")));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::history::Spec;
    use crate::topology::{AddressBlock, Ledger, SHARING, SOLO, Settings, Version, manifest};

    const RED: Slot = SHARING[0];
    const GREEN: Slot = SHARING[1];
    const APART: Shape = Shape { block: AddressBlock::ALL[1], has_dhcp: false, is_pair: false };

    fn infra(slot: Slot, shape: Shape, reason: &str) -> (Slot, Value) {
        let settings = Settings { lease_seconds: 20, range_end: 254, backend: CLUSTERS[0] };
        let mut infra = manifest(slot, shape, settings, Ledger(20), Version(1));
        let ready =
            json!({"type": "Ready", "status": if reason == "Serving" { "True" } else { "False" }, "reason": reason});
        infra["metadata"]["generation"] = json!(2);
        infra["status"] = json!({"observedGeneration": 2, "conditions": [ready]});
        (slot, infra)
    }

    fn outcome<const N: usize>(infras: [(Slot, Value); N]) -> String {
        evaluate_infras(&infras.into(), &History::default(), |_| true).err().map(|it| it.evidence).unwrap_or_default()
    }

    #[test]
    fn ready_counts_only_for_the_current_spec_and_all_pods() {
        assert_eq!(outcome([infra(RED, APART, "Serving")]), "");
        assert!(outcome([infra(RED, APART, "Progressing")]).contains("has not settled"));
        let changes: [fn(&mut Value); 3] = [
            |infra| infra["metadata"]["generation"] = json!(3),
            |infra| infra["metadata"]["deletionTimestamp"] = json!("now"),
            |infra| {
                infra["status"]["conditions"]
                    .as_array_mut()
                    .unwrap()
                    .push(json!({"type": "Redundant", "status": "False"}))
            },
        ];
        for change in changes {
            let (slot, mut infra) = infra(RED, APART, "Serving");
            change(&mut infra);
            assert!(outcome([(slot, infra)]).contains("has not settled"));
        }
        assert!(outcome([infra(RIVAL, APART, "Serving")]).contains("has a pod"));
    }

    #[test]
    fn none_may_vanish_and_of_two_that_collide_only_one_may_serve() {
        let mut history = History::default();
        history.made.insert(RED);
        assert_eq!(
            evaluate_infras(&Infras::new(), &history, |_| true),
            Err(Check::Converged.fails("red has vanished"))
        );
        let beside = |shape| outcome([infra(RED, Shape::PLAIN, "Serving"), infra(GREEN, shape, "Serving")]);
        assert_eq!(beside(APART), "");
        assert!(beside(Shape { has_dhcp: true, ..APART }).contains("collides"));
    }

    #[test]
    fn a_conflict_needs_a_holder_on_the_same_vlan() {
        let waiting = || infra(GREEN, Shape::PLAIN, "Conflict");
        assert_eq!(outcome([infra(RED, Shape::PLAIN, "Serving"), waiting()]), "");
        for other in
            [infra(RED, APART, "Serving"), infra(SOLO, Shape::PLAIN, "Serving"), infra(RED, Shape::PLAIN, "Conflict")]
        {
            assert!(outcome([other, waiting()]).contains("nothing is in its way"));
        }
    }

    #[test]
    fn two_that_want_each_others_addresses_are_in_conflict_only_while_their_pods_run() {
        let mut history = History::default();
        for (slot, shape) in [(RED, APART), (GREEN, Shape::PLAIN)] {
            history.send(Spec { slot, shape, backend: CLUSTERS[0] });
        }
        let infras = [infra(RED, Shape::PLAIN, "Conflict"), infra(GREEN, APART, "Conflict")].into();
        assert_eq!([true, false].map(|runs| evaluate_infras(&infras, &history, |_| runs).is_ok()), [true, false]);
    }

    #[test]
    fn a_provisioned_infra_exists_exactly_while_it_is_wanted() {
        let [east, west] = CLUSTERS;
        let (none, some) = (Infras::new(), Infras::from([infra(east, Shape::PLAIN, "Serving")]));
        let check = |infras, cluster, request| {
            evaluate_provisioning(infras, &[(cluster, request)].into()).err().map(|it| it.check)
        };
        assert_eq!(check(&some, east, Request::Provision), None);
        assert_eq!(check(&some, west, Request::Join(east)), None);
        assert_eq!(check(&none, east, Request::Provision), Some(Check::Converged));
        assert_eq!(check(&some, east, Request::Nothing), Some(Check::NoOrphan));
    }
}
