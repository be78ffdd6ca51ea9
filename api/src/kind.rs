//! What the webhook, the controllers and the commands need of a kind that tombolo serves.

use serde_json::{Value, json};

use crate::{
    dataplane::short_hash,
    field::{ErrorKind, FieldError, FieldPath, Findings},
    grant::Grants,
    infra::{Collision, Lookup, Offline, Plan},
    kinds::ResourceKind,
    value::ObjectKey,
};

/// Objects arrive as JSON, so that a wrong type is an error that names its field and hides no other.
pub trait Kind: Sync {
    /// As on the command line, such as `network-addons`.
    fn name(&self) -> &'static str;

    /// In the version that its controller uses.
    fn resource(&self) -> ResourceKind;

    fn crd(&self) -> &'static Value;

    /// Default, validate, check the change.
    fn admit(&self, submission: &Submission<'_>) -> Evaluation;

    /// Where to look for an object that `admit` wants to see. The first that exists counts.
    fn lookups(&self, _key: &ObjectKey, _object: &Value) -> Vec<ObjectRef> {
        Vec::new()
    }

    /// What the author of this spec must be allowed to do, so that the controller does nothing that they could not.
    fn rights(&self, _key: &ObjectKey, _spec: &Value) -> Vec<Right> {
        Vec::new()
    }

    /// The error, if deleting this stored object is an unsafe change and it lacks the token.
    fn check_deletion(&self, _stored: &Value) -> Option<FieldError> {
        None
    }

    /// Whether the spec gives away a manifest of this kind in which one of `apiVersion` and `kind` is wrong.
    fn resembles(&self, _spec: &Value, _has_our_kind: bool) -> bool {
        false
    }

    fn api_versions(&self) -> Vec<String> {
        let (group, versions) = (self.resource().group(), self.crd()["spec"]["versions"].as_array());
        versions.into_iter().flatten().filter_map(|it| Some(format!("{group}/{}", it["name"].as_str()?))).collect()
    }

    /// The grants that a spec needs.
    fn grants(&self, key: &ObjectKey, spec: &Value) -> Grants {
        self.rights(key, spec).iter().map(Right::grant).collect()
    }

    /// `namespace` serves if the kind has namespaces and the object names none.
    fn key(&self, object: &Value, namespace: &str) -> ObjectKey {
        let mut key = ObjectKey::of(object, namespace);
        if self.crd()["spec"]["scope"] == "Cluster" {
            key.namespace.clear();
        }
        key
    }
}

pub struct ObjectRef {
    pub kind: ResourceKind,
    pub key: ObjectKey,
}

/// A verb on a kind. With an empty name, on every object of the namespace.
pub struct Right {
    pub verb: &'static str,
    pub on: ObjectRef,
    /// The field that needs it, and why.
    pub path: FieldPath,
    pub because: String,
    /// The part of the spec that needs it. An update that leaves that as it is does not.
    pub part: Value,
}

impl Right {
    /// See [`crate::grant`].
    pub fn grant(&self) -> String {
        let (field, mut part) = (self.path.as_str().split('[').next().unwrap_or_default(), self.part.clone());
        part.sort_all_objects();
        format!("{} {} for {field} {}", self.verb, self.on.kind.plural, short_hash(part.to_string().as_bytes()))
    }
}

/// Where a submitted object is on its way into the cluster.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    File,
    Mutate,
    Validate,
}

pub struct Submission<'a> {
    pub stage: Stage,
    pub key: &'a ObjectKey,
    pub object: &'a Value,
    /// What an update replaces. Its `status.applied` is the spec in force.
    pub old: Option<&'a Value>,
    /// What [`Kind::lookups`] found or, with no cluster, all the other manifests.
    pub others: &'a [&'a Value],
    pub networks: &'a dyn Lookup,
    /// For a default that is chosen at random.
    pub seed: u64,
}

impl<'a> Submission<'a> {
    /// A new object, with nothing around it.
    pub fn alone(key: &'a ObjectKey, object: &'a Value) -> Self {
        Self { stage: Stage::File, key, object, old: None, others: &[], networks: &Offline, seed: 0 }
    }
}

pub struct Evaluation {
    /// From the object as submitted to the one with its defaults.
    pub patch: json_patch::Patch,
    /// Whether the spec has no wrong type, and no unknown or missing field.
    pub is_decoded: bool,
    pub findings: Findings,
    /// For a kind that serves a network.
    pub network: Option<NetworkUse>,
}

/// What an object would use of a network, for the checks that need to see the cluster or know the author.
pub struct NetworkUse {
    /// As much as could be read of the new spec and of the old.
    pub plan: Option<Plan>,
    pub old_plan: Option<Plan>,
    /// Not among the findings, because their wording depends on who may see the neighbour.
    pub conflicts: Vec<(ObjectKey, Collision)>,
}

impl Evaluation {
    /// The submitted object with its defaults.
    pub fn defaulted(&self, submitted: &Value) -> Result<Value, json_patch::PatchError> {
        let mut object = submitted.clone();
        json_patch::patch(&mut object, &self.patch).map(|()| object)
    }

    /// `spec` has every default.
    pub fn new(submitted: &Value, spec: Value, findings: Findings) -> Self {
        let before = submitted.get("spec").map_or_else(|| json!({}), |spec| json!({"spec": spec}));
        let is_decoded =
            ![ErrorKind::Unknown, ErrorKind::WrongType, ErrorKind::Required].iter().any(|it| findings.has(*it));
        Self { patch: json_patch::diff(&before, &json!({"spec": spec})), is_decoded, findings, network: None }
    }
}
