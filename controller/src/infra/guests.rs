//! Each HostedCluster's line in an Infra's status.

use std::collections::BTreeMap;

use tombolo_api::{
    hosted::{IngressRoute, Obstacle},
    infra::ClusterStatus,
    value::ObjectKey,
};
use tombolo_runtime::cluster::Service;

use super::{
    health::Health,
    hosted::Guest,
    problem::{Problem, Reason},
    render::RenderInputs,
};

pub struct GuestBook {
    pub lines: Vec<ClusterStatus>,
    /// Whether DNS leads to every service that has been published.
    pub redirected: Result<(), Problem>,
    /// Whether every router answers. `None` if there is none to check.
    pub ingress: Option<Result<(), Problem>>,
}

/// `before` is the last status. A cluster that was served under these names stays so while another's edit loads.
pub fn judge(
    guests: &[Guest],
    facts: &RenderInputs,
    policy_errors: &BTreeMap<String, String>,
    health: &Health,
    before: &[ClusterStatus],
) -> Option<GuestBook> {
    let names = |guest: &Guest| guest.joined.as_ref().map(|joined| joined.names.clone()).unwrap_or_default();
    let was_served = |guest: &Guest| {
        let ObjectKey { namespace, name } = &guest.cluster.key;
        before
            .iter()
            .any(|old| old.ready && (&old.namespace, &old.name) == (namespace, name) && old.names == names(guest))
    };
    // A new holder takes a few seconds to look.
    let router = |guest: &Guest| {
        let IngressRoute { check, if_silent: (obstacle, message) } = guest.joined.as_ref().ok()?.ingress.as_ref()?;
        Some(match health.routers.get(&check.label()) {
            Some(false) => Err(Problem::new(Reason::Unjoined(*obstacle), message)),
            None if !was_served(guest) => {
                Err(Problem::new(Reason::Progressing, "waiting for the data plane to try its router"))
            }
            _ => Ok(()),
        })
    };
    let line = |guest: &Guest| {
        let (ObjectKey { namespace, name }, names) = (guest.cluster.key.clone(), names(guest));
        let is_loaded = health.ready.is_ok() && (health.is_in_force || was_served(guest));
        let waiting = (!is_loaded).then(|| Problem::new(Reason::Progressing, "waiting for the data plane; see Ready"));
        let refused = policy_errors.get(&guest.cluster.control_plane_namespace());
        let problem = problem(guest, facts)
            .or(refused.map(|why| Problem::new(Reason::BackendUnavailable, why)))
            .or(waiting)
            .or_else(|| router(guest)?.err());
        let workers =
            facts.machines.iter().filter(|it| it.mac.is_some() && it.cluster.as_ref() == Some(&guest.cluster.key));
        ClusterStatus {
            namespace,
            name,
            ready: problem.is_none(),
            reason: problem.as_ref().map_or_else(|| "Serving".to_owned(), |problem| problem.reason.to_string()),
            message: problem.map_or_else(|| served(guest), |problem| problem.message),
            names,
            vms: workers.count() as i64,
        }
    };
    let mut obstacles = guests.iter().flat_map(|guest| {
        guest.joined.iter().flat_map(move |joined| joined.obstacles.iter().map(move |it| (guest, it)))
    });
    let redirected = match obstacles.find(|(_, (obstacle, _))| *obstacle != Obstacle::WaitingForNames) {
        Some((guest, (obstacle, message))) => Err(about(guest, Problem::new(Reason::Unjoined(*obstacle), message))),
        None => Ok(()),
    };
    let routers = guests.iter().filter_map(|guest| Some(router(guest)?.map_err(|problem| about(guest, problem))));
    let ingress =
        routers.min_by_key(|state| state.as_ref().err().map_or(2, |it| u8::from(it.reason == Reason::Progressing)));
    (!guests.is_empty()).then(|| GuestBook { lines: guests.iter().map(line).collect(), redirected, ingress })
}

fn served(guest: &Guest) -> String {
    let unchecked = guest.joined.as_ref().ok().and_then(|joined| joined.unchecked);
    let note = unchecked.map(|address| format!("; its router at {address} is outside the VLAN, and is not checked"));
    format!("its names lead to its control plane{}", note.unwrap_or_default())
}

fn about(guest: &Guest, problem: Problem) -> Problem {
    Problem::new(problem.reason, format!("HostedCluster {}: {}", guest.cluster.key, problem.message))
}

fn problem(guest: &Guest, facts: &RenderInputs) -> Option<Problem> {
    let joined = match &guest.joined {
        Ok(joined) => joined,
        Err(problem) => return Some(problem.clone()),
    };
    if let Some(refusal) = joined.services.iter().find_map(|backend| facts.withheld.get(backend)) {
        return Some(Problem::new(Reason::RefNotPermitted, refusal));
    }
    let obstacle =
        joined.obstacles.first().map(|(obstacle, message)| Problem::new(Reason::Unjoined(*obstacle), message));
    let mut faults = joined
        .services
        .iter()
        .filter_map(|(key, port)| Service::locate(facts.services.get(key).map(AsRef::as_ref), key, *port).err());
    obstacle.or_else(|| faults.next().map(|fault| Problem::new(Reason::BackendUnavailable, fault)))
}
