//! How the status follows from what a reconcile found.

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use tombolo_api::{
    condition::{Conditions, Problem},
    network_addons::{Container, Spec, Status},
};
use tombolo_runtime::reconcile::children::Rendered;

/// What a reconcile found. Each line starts with its add-on's key.
#[derive(Default)]
pub struct Progress {
    /// `None` if the spec was refused, and so all was left as it is.
    pub applied: Option<(Spec, Vec<Container>)>,
    pub problems: Vec<Problem>,
    pub waiting: Vec<String>,
    /// Worth knowing, though nothing is wrong.
    pub notes: Vec<String>,
    pub pod_using_multus: Option<String>,
}

/// Empty for an object that is no workload.
pub fn containers(parent: &Rendered) -> Vec<Container> {
    let of_daemon_set = || parent.decode::<DaemonSet>()?.spec?.template.spec;
    let pod = of_daemon_set().or_else(|| parent.decode::<Deployment>()?.spec?.template.spec).unwrap_or_default();
    let all = pod.init_containers.into_iter().flatten().chain(pod.containers).map(|container| Container {
        parent_kind: parent.kind.name.to_owned(),
        parent_name: parent.key.name.clone(),
        name: container.name,
        image: container.image.unwrap_or_default(),
    });
    all.collect()
}

impl Progress {
    pub fn into_status(self, before: &Status, generation: Option<i64>, version: &str) -> Status {
        let Self { applied, problems, waiting, notes, pod_using_multus } = self;
        let mut conditions = Conditions::after(&before.conditions, generation, Timestamp::now());
        let stuck = problems.iter().map(|problem| problem.message.as_str()).collect::<Vec<_>>().join("; ");
        let is_available = problems.is_empty() && waiting.is_empty();
        let (reason, message) = match problems.first() {
            Some(problem) => (problem.reason, stuck.clone()),
            None if is_available => ("Deployed", [vec!["every add-on is ready".to_owned()], notes].concat().join("; ")),
            None => ("Deploying", waiting.join("; ")),
        };
        conditions.add("Available", is_available, reason, &message);
        conditions.add(
            "Progressing",
            !waiting.is_empty(),
            if waiting.is_empty() { reason } else { "Deploying" },
            &waiting.join("; "),
        );
        conditions.add(
            "Degraded",
            !problems.is_empty(),
            if problems.is_empty() { "AsExpected" } else { reason },
            &stuck,
        );

        let version = Some(version.to_owned());
        let (spec, containers) = applied.unzip();
        Status {
            conditions: Some(conditions.list),
            observed_generation: generation,
            target_version: if spec.is_some() { version.clone() } else { before.target_version.clone() },
            observed_version: if is_available { version.clone() } else { before.observed_version.clone() },
            operator_version: version,
            containers: containers.or_else(|| before.containers.clone()),
            pod_using_multus,
            applied_generation: if spec.is_some() { generation } else { before.applied_generation },
            applied: spec.or_else(|| before.applied.clone()),
        }
    }
}
