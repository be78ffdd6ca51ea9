//! Checks a set of manifests as if they were applied in order, with the set standing in for the cluster.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use serde_json::Value;

use super::Document;
use crate::{
    attachment::{Attachment, NetworkId},
    field::{FieldPath, Findings},
    hosted::{HostedCluster, ProvisionedInfra, Wish},
    infra::{
        Admission, Authorship, Candidate, Claim, Inventory, KIND, Neighbour, Occupancy, PortState, Surroundings, admit,
        readmit, warn_of_references,
    },
    value::ObjectKey,
};

/// A document, and the name of its file.
type Input = (String, Document);

pub struct Batch<'a> {
    namespace: &'a str,
    inputs: &'a [Input],
    stored: BTreeMap<ObjectKey, (Candidate, &'a Value)>,
    attachments: HashMap<ObjectKey, Arc<Attachment>>,
    services: HashMap<ObjectKey, &'a Value>,
    namespaces: HashMap<String, &'a Value>,
    /// The valid Infras so far.
    admitted: HashMap<NetworkId, Arc<Occupancy>>,
    claims: HashMap<ObjectKey, Claim>,
}

pub struct Checked<'a> {
    pub file: &'a str,
    pub document: &'a Document,
    pub kind: &'static str,
    pub key: ObjectKey,
    pub findings: Findings,
    /// The whole object with its defaults, if it is valid. Null for a kind that is not ours.
    pub defaulted: Value,
}

impl<'a> Batch<'a> {
    /// An Infra of `inputs` that is also in `stored` is an update. `namespace` serves for objects that name none.
    pub fn new(namespace: &'a str, inputs: &'a [Input], stored: &'a [Input]) -> Self {
        let all = |kind: &'static str| {
            let documents = stored.iter().chain(inputs).filter(move |(_, document)| document.kind() == kind);
            documents.map(move |(_, document)| (ObjectKey::of(&document.object, namespace), &document.object))
        };
        let read = |(key, object): (ObjectKey, _)| (key.clone(), Arc::new(Attachment::read(key, object)));
        let stored_infras = stored.iter().filter_map(|(_, old)| Some((old.infra(namespace)?, &old.object)));
        Self {
            namespace,
            inputs,
            stored: stored_infras.map(|infra| (infra.0.key.clone(), infra)).collect(),
            attachments: all("NetworkAttachmentDefinition").map(read).collect(),
            services: all("Service").collect(),
            namespaces: all("Namespace").map(|(key, object)| (key.name, object)).collect(),
            admitted: HashMap::new(),
            claims: HashMap::new(),
        }
    }

    pub fn has_stored(&self) -> bool {
        !self.stored.is_empty()
    }

    pub fn check(&mut self) -> Vec<Checked<'a>> {
        let mut places: HashMap<ObjectKey, String> = HashMap::new();
        let mut all = BTreeMap::new();
        let infras: Vec<_> = self
            .inputs
            .iter()
            .filter_map(|(file, document)| Some((file, document, document.infra(self.namespace)?)))
            .collect();
        let replaced: HashSet<_> = infras.iter().map(|(.., infra)| &infra.key).collect();
        for (staying, _) in self.stored.clone().values().filter(|(stored, _)| !replaced.contains(&stored.key)) {
            self.settle(&staying.key, &readmit(staying, self));
            places.insert(staying.key.clone(), "among the old objects".to_owned());
        }
        // Those that are stored have their addresses already, so a new one's defaults must keep clear of them.
        let mut infras = Vec::from_iter(infras.into_iter().enumerate());
        infras.sort_by_key(|(_, (.., infra))| !self.stored.contains_key(&infra.key));
        for (position, (file, document, infra)) in infras {
            let (mut findings, defaulted) = self.admit(&infra, document, &places);
            let name = FieldPath::new("metadata.name");
            let is_generated = document.object["metadata"]["name"].is_null();
            match places.insert(infra.key.clone(), format!("{file}:{}", document.line(&FieldPath::ROOT))) {
                Some(first) if !is_generated => {
                    findings.duplicate(&name, &infra.key.name, format!("also defined at {first}"))
                }
                _ if self.has_stored() && !self.stored.contains_key(&infra.key) => {
                    findings
                        .warn(&name, format!("{} is not among the old objects, so it is checked as new", infra.key));
                }
                _ => {}
            }
            all.insert(position, Checked { file, document, kind: KIND, key: infra.key, findings, defaulted });
        }
        all.into_values().collect()
    }

    /// The HostedClusters that have our annotations. Call [`Batch::check`] first, for the Infras that they join.
    pub fn check_clusters(&self) -> Vec<Checked<'a>> {
        let check = |(file, document): &'a Input| {
            let (object, kind) = (&document.object, "HostedCluster");
            let is_cluster = document.kind() == kind && document.group() == "hypershift.openshift.io";
            let cluster = is_cluster.then(|| HostedCluster::read(ObjectKey::of(object, self.namespace), object))??;
            let mut findings = cluster.warnings(object);
            let claim = match &cluster.wish {
                Wish::Provision(manifest) => {
                    let stored = self.stored.get(&cluster.key).map(|(_, stored)| *stored);
                    let [admission, _] = ProvisionedInfra::new(manifest, stored).admit(self);
                    ProvisionedInfra::warn(&admission.findings.errors, &mut findings);
                    admission.plan().and_then(Claim::of)
                }
                Wish::Attach(infra) => self.claims.get(infra).cloned(),
                Wish::Unclear => None,
            };
            findings.errors.extend(claim.and_then(|claim| cluster.apps_address_error(&claim)));
            Some(Checked { file, document, kind, key: cluster.key, findings, defaulted: Value::Null })
        };
        self.inputs.iter().filter_map(check).collect()
    }

    /// A valid Infra is a neighbour of those after it.
    fn settle(&mut self, key: &ObjectKey, admission: &Admission) {
        let Some(plan) = admission.plan() else { return };
        let network = self.network(&plan.attachment.key(&key.namespace));
        let Some(claim) = Claim::of(plan) else { return };
        self.claims.insert(key.clone(), claim.clone());
        Arc::make_mut(self.admitted.entry(network).or_default()).add(Neighbour { key: key.clone(), claim });
    }

    fn admit(
        &mut self,
        infra: &Candidate,
        document: &Document,
        places: &HashMap<ObjectKey, String>,
    ) -> (Findings, Value) {
        let old = self.stored.get(&infra.key).map(|(old, _)| old);
        let mut admission = admit(infra, old, &Authorship::of(&document.object), self);
        if let Some(plan) = &admission.draft {
            warn_of_references(plan, &infra.key.namespace, self, &mut admission.findings);
        }
        let mut defaulted = document.object.clone();
        self.settle(&infra.key, &admission);
        if admission.plan().is_some()
            && let Err(error) = json_patch::patch(&mut defaulted, &admission.patch(infra))
        {
            admission.findings.required(&FieldPath::new("spec"), format!("cannot write the defaults: {error}"));
        }
        for (other, collision) in &admission.conflicts {
            let place = places.get(other).map_or("", String::as_str);
            admission.findings.errors.push(collision.error(&format!("Infra {other} ({place})")));
        }
        (admission.findings, defaulted)
    }
}

impl Surroundings for Batch<'_> {
    fn attachment(&self, key: &ObjectKey) -> Option<Arc<Attachment>> {
        self.attachments.get(key).cloned()
    }

    fn occupancy(&self, network: &NetworkId, _: &ObjectKey) -> Arc<Occupancy> {
        self.admitted.get(network).cloned().unwrap_or_default()
    }
}

impl Inventory for Batch<'_> {
    const IS_COMPLETE: bool = false;

    fn is_privileged(&self, namespace: &str) -> Option<bool> {
        let labels = &self.namespaces.get(namespace)?["metadata"]["labels"];
        Some(labels["pod-security.kubernetes.io/enforce"] == "privileged")
    }

    /// A manifest lacks the cluster IP and the protocol that the API server fills in.
    fn service_port(&self, service: &ObjectKey, port: u16) -> PortState {
        let is_it = |it: &Value| it["port"] == port && it["protocol"].as_str().is_none_or(|protocol| protocol == "TCP");
        match self.services.get(service).map(|service| &service["spec"]) {
            None => PortState::NoService,
            Some(spec) if spec["type"] == "ExternalName" || spec["clusterIP"] == "None" => PortState::NoClusterIp,
            Some(spec) if spec["ports"].as_array().into_iter().flatten().any(is_it) => PortState::Open,
            Some(_) => PortState::NoPort,
        }
    }
}
