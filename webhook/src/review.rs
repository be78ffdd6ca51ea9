//! AdmissionReview on the wire. The objects stay plain JSON, so that a wrong type in one is a denial that names the
//! field, and fields that a newer Kubernetes adds are ignored.

use std::net::IpAddr;

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::authentication::v1::UserInfo;
use kube::core::{
    Status,
    response::{StatusCause, StatusDetails},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tombolo_api::{field::Findings, grant::APPROVE_ANNOTATION, hosted::annotations, optional::OptionalKind};
use tombolo_cluster::kinds::{HOSTED_CLUSTER, Kind};

/// The most errors, and the most warnings, in one reply.
const MAX_FINDINGS: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Mutate,
    Validate,
}

#[derive(Deserialize)]
pub struct Review {
    pub request: Request,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub uid: String,
    pub kind: RequestKind,
    pub operation: String,
    pub sub_resource: Option<String>,
    pub namespace: Option<String>,
    #[serde(default)]
    pub user_info: UserInfo,
    #[serde(default)]
    pub dry_run: bool,
    /// Who sent it.
    #[serde(skip)]
    pub peer: Option<IpAddr>,
    pub object: Option<Value>,
    pub old_object: Option<Value>,
}

#[derive(Default, Deserialize)]
pub struct RequestKind {
    #[serde(default)]
    pub group: String,
    pub kind: String,
}

impl Request {
    pub fn is_about(&self, kind: Kind) -> bool {
        self.kind.group == kind.group() && self.kind.kind == kind.name
    }

    pub fn is_about_optional(&self, kind: &OptionalKind) -> bool {
        self.kind.group == kind.group() && self.kind.kind == kind.kind()
    }

    /// The object, if this adds or changes one of our annotations.
    pub fn new_annotations(&self) -> Option<&Value> {
        let ours = |object: &Value| annotations::ours(&object["metadata"]["annotations"]);
        let old = self.old_object.as_ref().map(ours).unwrap_or_default();
        self.object.as_ref().filter(|object| ours(object).iter().any(|(name, value)| old.get(name) != Some(value)))
    }

    /// Whether this gives a stored object a new value of [`APPROVE_ANNOTATION`].
    pub fn is_approval(&self) -> bool {
        let [new, old] =
            [&self.object, &self.old_object].map(|it| it.as_ref().map(|it| &it["metadata"]["annotations"]));
        let is_main = self.sub_resource.as_deref().is_none_or(str::is_empty);
        let changes =
            |(new, old): (&Value, &Value)| new.get(APPROVE_ANNOTATION).is_some_and(|it| *it != old[APPROVE_ANNOTATION]);
        is_main && new.zip(old).is_some_and(changes)
    }

    /// The object, if this writes its spec or asks for its references to be approved.
    pub fn reviewed(&self, phase: Phase) -> Option<&Value> {
        self.new_spec().or(self.object.as_ref().filter(|_| phase == Phase::Validate && self.is_approval()))
    }

    /// The object, if this creates one or changes its spec. Anything else is allowed, even on an invalid object.
    pub fn new_spec(&self) -> Option<&Value> {
        let is_write = matches!(self.operation.as_str(), "CREATE" | "UPDATE");
        let is_main = self.sub_resource.as_deref().is_none_or(str::is_empty);
        let is_new = |object: &&Value| self.old_object.as_ref().is_none_or(|old| old["spec"] != object["spec"]);
        self.object.as_ref().filter(|_| is_write && is_main).filter(is_new)
    }
}

pub enum Verdict {
    Patch(json_patch::Patch),
    /// Allowed if it holds no error.
    Judged {
        name: String,
        findings: Findings,
    },
    /// The checks could not be made. The client may try again.
    Unavailable(String),
}

impl Verdict {
    pub fn allowed() -> Self {
        Self::Judged { name: String::new(), findings: Findings::default() }
    }

    pub fn into_review(self, request: &Request) -> Value {
        let uid = &request.uid;
        let response = match self {
            Self::Patch(patch) if patch.0.is_empty() => json!({"uid": uid, "allowed": true}),
            Self::Patch(patch) => {
                let patch = STANDARD.encode(json!(patch).to_string());
                json!({"uid": uid, "allowed": true, "patchType": "JSONPatch", "patch": patch})
            }
            Self::Judged { name, findings } => {
                let warnings: Vec<_> = findings.warnings.iter().take(MAX_FINDINGS).map(ToString::to_string).collect();
                if findings.errors.is_empty() {
                    json!({"uid": uid, "allowed": true, "warnings": warnings})
                } else {
                    let status = denial(request, name, &findings);
                    json!({"uid": uid, "allowed": false, "warnings": warnings, "status": status})
                }
            }
            Self::Unavailable(reason) => {
                let status = Status::failure(&format!("{reason}; try again"), "ServiceUnavailable").with_code(503);
                json!({"uid": uid, "allowed": false, "status": status})
            }
        };
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}

/// Shaped like a built-in error, so that kubectl prints it as one.
fn denial(request: &Request, name: String, findings: &Findings) -> Status {
    // `kubectl apply --force` answers a 422 by deleting the object, which is worse than the change that was refused.
    let kind = &request.kind;
    let (code, reason, state) = if request.old_object.is_some() || kind.kind == HOSTED_CLUSTER.name {
        (403, "Forbidden", "forbidden")
    } else {
        (422, "Invalid", "invalid")
    };
    let message = format!("{} {name:?} is {state}: {}", kind.kind, findings.summary(MAX_FINDINGS));
    let causes = findings.errors.iter().take(MAX_FINDINGS).map(|error| StatusCause {
        reason: error.kind.cause().to_owned(),
        message: error.message(),
        field: error.path.to_string(),
    });
    Status::failure(&message, reason).with_code(code).with_details(StatusDetails {
        name,
        group: kind.group.clone(),
        kind: kind.kind.clone(),
        uid: String::new(),
        causes: causes.collect(),
        retry_after_seconds: 0,
    })
}
