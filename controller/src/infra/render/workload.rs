//! The pods. They are a StatefulSet because a Deployment starts the new pod while the old one still holds the addresses.

use k8s_openapi::api::{
    apps::v1::{StatefulSet, StatefulSetSpec},
    core::v1::PodTemplateSpec,
};
use tombolo_api::{infra::Availability, meta::Meta};
use tombolo_runtime::reconcile::children::Rendered;

use super::{
    link::Link,
    record::{RECORD_ANNOTATION, Record, TEMPLATE_ANNOTATION},
    scope::Scope,
    template::{link_of, revision},
};
use crate::objects::{default, selector, to_json};

/// On the StatefulSet, once the `tuning` plugin has failed: what the pods do without.
pub const TUNING_ANNOTATION: &str = "hostedcluster.densityops.com/tuning";
/// A change to it has the StatefulSet try a refused pod again. Left alone, it would back off for up to 17 minutes.
const RETRY_ANNOTATION: &str = "hostedcluster.densityops.com/retry";

pub fn replicas(availability: Availability) -> u8 {
    match availability {
        Availability::Single => 1,
        Availability::ActiveStandby => 2,
    }
}

pub(super) fn stateful_set(scope: &Scope<'_>, link: &Link, template: PodTemplateSpec) -> Rendered {
    let Scope { inputs, names, .. } = scope;
    // A pod on another network, or with fixed addresses, takes no part in the new pods' election, so it must go first.
    let is_one_network = inputs.staging.as_ref().is_some_and(|staging| staging.is_one_network);
    let is_clear = is_one_network || inputs.links.iter().all(|running| running == link_of(&template));
    let record = inputs.staging.as_ref().map_or_else(|| Record::at(revision(scope)), |it| it.record.clone());
    let metadata = scope
        .metadata(&names.base)
        .with_annotations([(RECORD_ANNOTATION, to_json(&record)), (TEMPLATE_ANNOTATION, to_json(&template))])
        .with_annotations(link.tuning.annotation().map(|tuning| (TUNING_ANNOTATION, tuning)))
        .with_annotations(inputs.retry.map(|count| (RETRY_ANNOTATION, count.to_string())));
    let spec = StatefulSetSpec {
        replicas: Some(if is_clear { replicas(scope.plan.availability).into() } else { 0 }),
        service_name: Some(names.base.clone()),
        // With ordered starts, a standby would not be replaced while the first pod's node is down.
        pod_management_policy: Some("Parallel".into()),
        revision_history_limit: Some(2),
        selector: selector(scope.pod_labels()),
        template,
        ..default()
    };
    Rendered::new(&StatefulSet { metadata, spec: Some(spec), status: None })
}
