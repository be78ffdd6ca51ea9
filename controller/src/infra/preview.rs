//! What the controller would apply, with manifests standing in for the cluster. Pure.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        core::v1::{Pod, PodTemplateSpec},
    },
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::{Value, json};
use tombolo_api::{
    InfraKind,
    attachment::Attachment,
    infra::{Claim, Lookup, Plan, SubmittedInfra, readmit},
    kinds,
    meta::{self, Meta},
    overlay,
    value::ObjectKey,
};
use tombolo_runtime::{
    cluster::{PART_LABEL, Projection, Ranges, Service},
    reconcile::owner::Owner,
};

use super::{
    observe::{Allowlist, Isolated, Policy, isolated},
    render::{self, Link, RenderInputs, Shards, Tuning},
};
use crate::{
    Settings,
    objects::selector,
    preview::{Around, Manifests, Preview, Render},
};

impl Render for InfraKind {
    fn render(&self, infra: &Value, Around { manifests, before, settings }: &Around<'_>) -> Result<Preview, String> {
        let preview = manifests.preview(infra, before, settings)?;
        let replaces_pods = before.pod_template().is_some_and(|old| Some(old) != preview.pod_template());
        Ok(Preview { replaces_pods: Some(replaces_pods), ..preview })
    }
}

impl Manifests<'_> {
    fn preview(&self, infra: &Value, before: &Preview, settings: &Settings) -> Result<Preview, String> {
        let submitted = SubmittedInfra { applied: None, ..SubmittedInfra::read(infra, "") };
        let admission = readmit(&submitted, self);
        let plan = admission.plan().ok_or_else(|| admission.findings.summary(1))?;
        if Claim::of(plan).is_none() {
            return Ok(Vec::from_iter(before.ledger().cloned()).into());
        }
        let owner = Owner::offline(kinds::INFRA, submitted.key, infra);
        let (plan, attached) = &self.attach(&owner.key, plan);
        let key = plan.attachment.key(&owner.key.namespace);
        let known = self.attachment(&key);
        let unseen = json!({"spec": {"config": r#"{"type": "unknown"}"#}});
        let attachment = known.clone().unwrap_or_else(|| Arc::new(Attachment::read(key.clone(), &unseen)));
        self.unsuitable(&attachment).map_or(Ok(()), Err)?;
        let link = Link::new(&owner, plan, &attachment, self.tuning())
            .map_err(|why| format!("attachment {key} cannot be used: {why}"))?;
        let had = |key: &ObjectKey| before.ledger().any(|it| it["metadata"]["name"] == key.name);
        let ledger_shards = Shards::up_to(&owner.key, |_, _, key| had(key)).counts();
        let inputs = RenderInputs { ledger_shards, ..self.render_inputs(&owner, plan) };
        let rendering = render::render(&owner, plan, &link, &inputs, settings);

        let mut warnings = attached.warnings.clone();
        if known.is_none() {
            warnings.push(format!("attachment {key} is not among the inputs, so the one derived from it is left out"));
        }
        if let Some(first) = rendering.backend_problems.first() {
            let count = rendering.backend_problems.len();
            warnings.push(format!("among the inputs, {count} backends cannot be resolved and get no address: {first}"));
        }
        let is_unnumbered = |((key, _), numbers): &(&(ObjectKey, u16), &BTreeSet<u16>)| {
            numbers.is_empty() && inputs.isolated.get(key).is_some_and(|pods| !pods.is_empty())
        };
        for ((key, port), _) in inputs.named_ports.iter().filter(is_unnumbered) {
            warnings.push(format!("no Pod among the inputs has the target of {key}:{port}, so no policy opens it"));
        }
        if plan
            .proxy
            .as_ref()
            .is_some_and(|it| !it.balancer_addresses.is_empty() || !it.expose.is_empty() || it.egress.is_some())
        {
            warnings.push(
                "guests' Services, the targets of proxy.expose and the cluster's own ranges are left out".to_owned(),
            );
        }
        if let Some(secret) = &rendering.election_secret {
            warnings.push(format!("Secret {secret} is left out, since its content is random"));
        }
        let all = rendering.objects.into_iter().chain(rendering.backend_policies).chain(rendering.ways_in);
        let objects = all.filter(|it| known.is_some() || it.kind != kinds::ATTACHMENT).map(|it| it.object);
        Ok(Preview { objects: objects.chain(attached.objects.clone()).collect(), warnings, replaces_pods: None })
    }

    fn render_inputs(&self, owner: &Owner, plan: &Plan) -> RenderInputs {
        let services = self
            .all(kinds::SERVICE)
            .filter_map(|(key, object)| Some((key.clone(), Arc::new(Service::read(key, object)?))));
        let nodes: Vec<_> = self.all(kinds::NODE).filter_map(|(key, node)| Ranges::read(key, node)).collect();
        let nodes = nodes.iter().flat_map(Ranges::node_addresses).collect();
        let mut inputs = RenderInputs { services: services.collect(), nodes, ..RenderInputs::default() };
        for (key, port) in plan.backends() {
            let is_backend =
                |service: &&Arc<Service>| !service.selector.is_empty() && *key != render::base_key(&owner.key);
            if let Some(service) = inputs.services.get(key).filter(is_backend) {
                inputs.isolated.insert(key.clone(), self.isolated_pods(&key.namespace, &service.pod_labels()));
                if let Some(IntOrString::String(name)) = service.port(port).map(|port| &port.target_port) {
                    inputs.named_ports.insert((key.clone(), port), self.pod_ports(&key.namespace, service, name));
                }
            }
        }
        inputs
    }

    fn pod_ports(&self, namespace: &str, service: &Service, name: &str) -> BTreeSet<u16> {
        let is_behind = |pod: &Pod| service.selector.iter().all(|(key, value)| pod.metadata.label(key) == Some(value));
        let here = self.all(kinds::POD).filter(|(key, _)| key.namespace == namespace);
        let pods = here.filter_map(|(_, pod)| Pod::deserialize(pod).ok()).filter(is_behind);
        let ports = pods.flat_map(|pod| pod.spec).flat_map(|spec| spec.containers).flat_map(|it| it.ports).flatten();
        ports.filter(|it| it.name.as_deref() == Some(name)).filter_map(|it| it.container_port.try_into().ok()).collect()
    }

    fn tuning(&self) -> Tuning {
        let key = Allowlist::key();
        let list = self.get(kinds::CONFIG_MAP, &key).and_then(|list| Allowlist::read(&key, list));
        list.map_or(Tuning::FULL, |list| list.tuning)
    }

    fn isolated_pods(&self, namespace: &str, labels: &BTreeMap<String, String>) -> Vec<LabelSelector> {
        let here = |kind| self.all(kind).filter(move |(key, _)| key.namespace == namespace);
        let policies =
            here(kinds::NETWORK_POLICY).filter_map(|(key, object)| Policy::read(key, &with_policy_defaults(object)));
        let Isolated::Only(candidates) = isolated(labels, &policies.map(Arc::new).collect::<Vec<_>>()) else {
            return vec![selector(labels.clone())];
        };
        let pods: Vec<_> = here(kinds::POD).map(|(_, pod)| meta::of(pod).labels.unwrap_or_default()).collect();
        let selects_a_pod = |candidate: &LabelSelector| {
            Selector::try_from(candidate.clone()).is_ok_and(|selector| pods.iter().any(|pod| selector.matches(pod)))
        };
        candidates.into_iter().filter(selects_a_pod).collect()
    }
}

impl Lookup for Manifests<'_> {
    fn attachment(&self, key: &ObjectKey) -> Option<Arc<Attachment>> {
        let stated = self.get(kinds::ATTACHMENT, key).map(|object| Attachment::read(key.clone(), object));
        stated.or_else(|| Some(overlay::attachment(key, self.get(kinds::OVERLAY_NETWORK, key)?))).map(Arc::new)
    }
}

impl Preview {
    fn pod_template(&self) -> Option<PodTemplateSpec> {
        // Decoding checks the kind.
        Some(self.objects.iter().find_map(|object| StatefulSet::deserialize(object).ok())?.spec?.template)
    }

    fn ledger(&self) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(|object| meta::of(object).label(PART_LABEL) == Some("ledger"))
    }
}

/// A manifest lacks what the API server fills in.
fn with_policy_defaults(policy: &Value) -> Value {
    let mut filled = json!({"spec": {"policyTypes": ["Ingress"]}});
    json_patch::merge(&mut filled, policy);
    filled
}
