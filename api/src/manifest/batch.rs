//! Checks a set of manifests as if they were applied in order, with the set standing in for the cluster.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use serde_json::Value;

use super::Document;
use crate::{
    InfraKind,
    attachment::{Attachment, NetworkId},
    cluster_attachment::{self, ClusterAttachment, SPEC},
    field::{FieldPath, Findings},
    hosted::{ClusterRef, HostedCluster, InfraRequest, ProvisionedInfra},
    infra::{Admission, Claim, Inventory, Lookup, Neighbour, Occupancy, Plan, PortState, readmit, warn_of_references},
    kind::{Evaluation, Kind, Stage, Submission},
    kinds::{CLUSTER_ATTACHMENT, OVERLAY_NETWORK},
    overlay,
    value::ObjectKey,
};

/// A document, and the name of its file.
pub type Input = (String, Document);

pub struct Batch<'a> {
    namespace: &'a str,
    inputs: &'a [Input],
    stored: &'a [Input],
    /// The inputs, and then the stored ones.
    objects: Vec<&'a Value>,
    attachments: HashMap<ObjectKey, Arc<Attachment>>,
    services: HashMap<ObjectKey, &'a Value>,
    namespaces: HashMap<String, &'a Value>,
    /// The valid Infras so far.
    admitted: HashMap<NetworkId, Arc<Occupancy>>,
    claims: HashMap<ObjectKey, Claim>,
    /// The attachment of each control plane so far.
    attached: HashMap<ClusterRef, ObjectKey>,
}

pub struct Checked<'a> {
    pub file: &'a str,
    pub document: &'a Document,
    pub kind: &'static str,
    pub key: ObjectKey,
    pub findings: Findings,
    /// The whole object with its defaults. Null for a kind that is not ours.
    pub defaulted: Value,
}

impl<'a> Batch<'a> {
    /// An object of `inputs` that is also in `stored` is an update. `namespace` serves for objects that name none.
    pub fn new(namespace: &'a str, inputs: &'a [Input], stored: &'a [Input]) -> Self {
        let all = |kind: &'static str| {
            let documents = stored.iter().chain(inputs).filter(move |(_, document)| document.kind() == kind);
            documents.map(move |(_, document)| (ObjectKey::of(&document.object, namespace), &document.object))
        };
        let read = |(key, object): (ObjectKey, _)| (key.clone(), Arc::new(Attachment::read(key, object)));
        let yielded = |(key, object): (ObjectKey, _)| (key.clone(), Arc::new(overlay::attachment(&key, object)));
        let overlays = all(OVERLAY_NETWORK.name).map(yielded);
        Self {
            namespace,
            inputs,
            stored,
            objects: inputs.iter().chain(stored).map(|(_, document)| &document.object).collect(),
            attachments: overlays.chain(all("NetworkAttachmentDefinition").map(read)).collect(),
            services: all("Service").collect(),
            namespaces: all("Namespace").map(|(key, object)| (key.name, object)).collect(),
            admitted: HashMap::new(),
            claims: HashMap::new(),
            attached: HashMap::new(),
        }
    }

    /// The inputs of one kind, in their order.
    pub fn check(&mut self, kind: &dyn Kind) -> Vec<Checked<'a>> {
        let (stored, namespace) = (self.stored_of(kind), self.namespace);
        let inputs = self.inputs.iter().filter(|(_, document)| document.is_meant_as(kind));
        let mut inputs = Vec::from_iter(inputs.map(|input| (kind.key(&input.1.object, namespace), input)).enumerate());
        let replaced: HashSet<_> = inputs.iter().map(|(_, (key, _))| key).collect();
        let mut places = HashMap::new();
        for (key, document) in stored.iter().filter(|(key, _)| !replaced.contains(key)) {
            // As the controller sees it. Admitted as an update of itself, it would be excused its conflicts.
            let admission = document.infra(namespace).map(|infra| readmit(&infra, self));
            self.occupy(key, admission.as_ref().and_then(Admission::plan));
            self.attach(kind, key, &document.object, &mut Findings::default());
            places.insert(key.clone(), "among the old objects".to_owned());
        }
        // Those that are stored have their addresses already, so a new one's defaults must keep clear of them.
        inputs.sort_by_key(|(_, (key, _))| !stored.contains_key(key));
        let mut all = BTreeMap::new();
        for (position, (key, (file, document))) in inputs {
            let old = stored.get(&key).map(|old| &old.object);
            let (mut findings, defaulted) = self.evaluate(kind, &key, document, old, &places);
            let (name, is_generated) = (FieldPath::new("metadata.name"), document.object["metadata"]["name"].is_null());
            match places.insert(key.clone(), format!("{file}:{}", document.line(&FieldPath::ROOT))) {
                Some(first) if !is_generated => {
                    findings.duplicate(&name, &key.name, format!("also defined at {first}"))
                }
                _ if old.is_none() && !stored.is_empty() => {
                    findings.warn(&name, format!("{key} is not among the old objects, so it is checked as new"));
                }
                _ => {}
            }
            all.insert(position, Checked { file, document, kind: kind.resource().name, key, findings, defaulted });
        }
        all.into_values().collect()
    }

    /// The control planes that have our annotations. Call [`Batch::check`] first, for the Infras that they join.
    pub fn check_clusters(&self) -> Vec<Checked<'a>> {
        let infras = self.stored_of(&InfraKind);
        let check = |(file, document): &'a Input| {
            let object = &document.object;
            let cluster = HostedCluster::read(ObjectKey::of(object, self.namespace), object)?;
            let mut findings = cluster.warnings(object);
            let claim = match &cluster.request {
                InfraRequest::Provision(manifest) => {
                    let stored = infras.get(&cluster.key).map(|stored| &stored.object);
                    let [admission, _] = ProvisionedInfra::new(&manifest.value(), stored).admit(self);
                    ProvisionedInfra::warn(&admission.findings.errors, &mut findings);
                    admission.plan().and_then(Claim::of)
                }
                InfraRequest::Attach(infra) => self.claims.get(infra).cloned(),
                InfraRequest::Unclear => None,
            };
            findings.errors.extend(claim.and_then(|claim| cluster.apps_address_error(&claim)));
            Some(Checked {
                file,
                document,
                kind: cluster.kind.name,
                key: cluster.key,
                findings,
                defaulted: Value::Null,
            })
        };
        self.inputs.iter().filter_map(check).collect()
    }

    fn stored_of(&self, kind: &dyn Kind) -> BTreeMap<ObjectKey, &'a Document> {
        let documents = self.stored.iter().map(|(_, document)| document).filter(|it| it.is_meant_as(kind));
        documents.map(|document| (kind.key(&document.object, self.namespace), document)).collect()
    }

    /// A valid object is a neighbour of those after it.
    fn occupy(&mut self, key: &ObjectKey, plan: Option<&Plan>) {
        let Some(plan) = plan else { return };
        let network = self.network(&plan.attachment.key(&key.namespace));
        let Some(claim) = Claim::of(plan) else { return };
        self.claims.insert(key.clone(), claim.clone());
        Arc::make_mut(self.admitted.entry(network).or_default()).add(Neighbour { key: key.clone(), claim });
    }

    /// Checks an InfraClusterAttachment against its Infra, and against those before it.
    fn attach(&mut self, kind: &dyn Kind, key: &ObjectKey, object: &Value, found: &mut Findings) {
        let is_attachment = kind.resource() == CLUSTER_ATTACHMENT;
        let Some(plan) = is_attachment.then(|| cluster_attachment::admit(key, object, None).draft).flatten() else {
            return;
        };
        let (path, claim) = (SPEC.child(plan.reference_field()), self.claims.get(&plan.infra));
        let cluster = Arc::new(ClusterAttachment::new(key.clone(), object, plan)).cluster(None);
        found.errors.extend(claim.and_then(|claim| cluster.apps_address_error(claim)));
        let first = self.attached.entry(cluster.subject.clone()).or_insert_with(|| key.clone());
        if first != key {
            let detail = format!("it is served already, by the attachment {first}; remove that first");
            found.duplicate(&path, cluster.subject.key.to_string(), detail);
        }
    }

    /// Returns the findings, and the object with its defaults. `places` says where each earlier object is.
    fn evaluate(
        &mut self,
        kind: &dyn Kind,
        key: &ObjectKey,
        document: &Document,
        old: Option<&Value>,
        places: &HashMap<ObjectKey, String>,
    ) -> (Findings, Value) {
        let (object, others, seed) = (&document.object, &self.objects, RandomState::new().hash_one(key));
        let evaluation = kind.admit(&Submission { stage: Stage::File, key, object, old, others, networks: self, seed });
        let defaulted = evaluation.defaulted(object);
        let Evaluation { mut findings, network, .. } = evaluation;
        findings.lead_with(document.check_envelope(kind).errors);
        let plan = network.as_ref().and_then(|network| network.plan.as_ref());
        if let Some(plan) = plan {
            warn_of_references(plan, &key.namespace, self, &mut findings);
        }
        for (other, collision) in network.iter().flat_map(|network| &network.conflicts) {
            let place = places.get(other).map_or("", String::as_str);
            findings.errors.push(collision.error(&format!("Infra {other} ({place})")));
        }
        self.occupy(key, plan.filter(|_| findings.errors.is_empty()));
        self.attach(kind, key, object, &mut findings);
        if let Err(error) = &defaulted
            && findings.errors.is_empty()
        {
            findings.required(&FieldPath::new("spec"), format!("cannot write the defaults: {error}"));
        }
        (findings, defaulted.unwrap_or_else(|_| object.clone()))
    }
}

impl Lookup for Batch<'_> {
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
