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
    infra::{Admission, Authorship, Candidate, Claim, KIND, Neighbour, Surroundings, admit, readmit},
    value::ObjectKey,
};

/// A document, and the name of its file.
type Input = (String, Document);

pub struct Batch<'a> {
    namespace: &'a str,
    inputs: &'a [Input],
    stored: BTreeMap<ObjectKey, Candidate>,
    attachments: HashMap<ObjectKey, Arc<Attachment>>,
    /// The valid Infras so far.
    admitted: HashMap<NetworkId, Vec<Neighbour>>,
}

pub struct Checked<'a> {
    pub file: &'a str,
    pub document: &'a Document,
    pub kind: &'static str,
    pub key: ObjectKey,
    pub findings: Findings,
    /// The whole object with its defaults, if it is valid.
    pub defaulted: Value,
}

impl<'a> Batch<'a> {
    /// An Infra of `inputs` that is also in `stored` is an update. `namespace` serves for objects that name none.
    pub fn new(namespace: &'a str, inputs: &'a [Input], stored: &[Input]) -> Self {
        let attachments = stored.iter().chain(inputs).filter_map(|(_, document)| {
            let metadata = &document.object["metadata"];
            let key = ObjectKey::new(metadata["namespace"].as_str().unwrap_or(namespace), metadata["name"].as_str()?);
            let is_attachment = document.kind() == "NetworkAttachmentDefinition";
            is_attachment.then(|| (key.clone(), Arc::new(Attachment::read(key, &document.object))))
        });
        let stored_infras = stored.iter().filter_map(|(_, document)| document.infra(namespace));
        Self {
            namespace,
            inputs,
            stored: stored_infras.map(|infra| (infra.key.clone(), infra)).collect(),
            attachments: attachments.collect(),
            admitted: HashMap::new(),
        }
    }

    pub fn has_stored(&self) -> bool {
        !self.stored.is_empty()
    }

    pub fn check(mut self) -> Vec<Checked<'a>> {
        let mut places: HashMap<ObjectKey, String> = HashMap::new();
        let mut all = Vec::new();
        let infras: Vec<_> = self
            .inputs
            .iter()
            .filter_map(|(file, document)| Some((file, document, document.infra(self.namespace)?)))
            .collect();
        let replaced: HashSet<_> = infras.iter().map(|(.., infra)| &infra.key).collect();
        for staying in self.stored.clone().values().filter(|stored| !replaced.contains(&stored.key)) {
            self.settle(&staying.key, &readmit(staying, &self));
            places.insert(staying.key.clone(), "among the old objects".to_owned());
        }
        for (file, document, infra) in infras {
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
            all.push(Checked { file, document, kind: KIND, key: infra.key, findings, defaulted });
        }
        all
    }

    /// A valid Infra is a neighbour of those after it.
    fn settle(&mut self, key: &ObjectKey, admission: &Admission) {
        let Some(plan) = admission.plan() else { return };
        let network = self.network(&plan.attachment.key(&key.namespace));
        self.admitted
            .entry(network)
            .or_default()
            .extend(Claim::of(plan).map(|claim| Neighbour { key: key.clone(), claim }));
    }

    fn admit(
        &mut self,
        infra: &Candidate,
        document: &Document,
        places: &HashMap<ObjectKey, String>,
    ) -> (Findings, Value) {
        let mut admission = admit(infra, self.stored.get(&infra.key), &Authorship::of(&document.object), self);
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

    fn neighbours(&self, network: &NetworkId) -> Vec<Neighbour> {
        self.admitted.get(network).cloned().unwrap_or_default()
    }
}
