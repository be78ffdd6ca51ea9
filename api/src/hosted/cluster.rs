//! A control plane that asks to be served by an Infra, and the grants that it needs.

use std::{fmt, sync::Arc};

use serde_json::Value;

use super::{
    annotations::{self, InfraRequest},
    control_plane::ControlPlane,
    providers,
    reference::ClusterRef,
};
use crate::{
    cluster_attachment::{ClusterAttachment, SPEC},
    field::{FieldError, FieldPath},
    grant::{Proofs, provisioning},
    infra::{ClusterStatus, SubmittedInfra},
    kinds::{HOSTED_CLUSTER, ResourceKind},
    meta::{self, Meta},
    value::ObjectKey,
};

#[derive(Clone, Debug, PartialEq)]
pub struct HostedCluster {
    /// These five are of the object that asks.
    pub kind: ResourceKind,
    pub key: ObjectKey,
    pub uid: String,
    pub proofs: Proofs,
    /// RFC 3339 in UTC, so it sorts.
    pub created: String,
    pub request: InfraRequest,
    /// What is wrong with the request, short of the Infra's own rules.
    pub faults: Vec<FieldError>,
    /// The control plane's object. With annotations, that is the one that asks.
    pub subject: ClusterRef,
    pub control_plane: ControlPlane,
    /// If that is what asks.
    pub attachment: Option<Arc<ClusterAttachment>>,
    /// Set by the controller, if nobody is known to have the right to the attachment's `externalService`.
    pub lacks_external_grant: bool,
}

impl fmt::Display for HostedCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.asker().fmt(f)
    }
}

impl HostedCluster {
    /// `None` unless it is a provider's object, and has our annotations.
    pub fn read(key: ObjectKey, object: &Value) -> Option<Self> {
        let provider = providers::of(object)?;
        let mut control_plane = provider.read(&key, object);
        let subject = ClusterRef { kind: provider.kind(), key };
        let (request, faults) = annotations::read(&subject, &object["metadata"]["annotations"], &mut control_plane)?;
        let metadata = meta::of(object);
        Some(Self {
            kind: subject.kind,
            key: subject.key.clone(),
            uid: metadata.uid().to_owned(),
            proofs: Proofs::of_hosted_cluster(subject.kind, object),
            created: metadata.creation_timestamp.map(|time| time.0.to_string()).unwrap_or_default(),
            request,
            faults,
            subject,
            control_plane,
            attachment: None,
            lacks_external_grant: false,
        })
    }

    pub fn asker(&self) -> ClusterRef {
        ClusterRef { kind: self.kind, key: self.key.clone() }
    }

    /// What the data plane knows it by, whoever attaches it. Objects of two kinds may have one name.
    pub fn id(&self) -> ObjectKey {
        match &self.subject {
            ClusterRef { kind: HOSTED_CLUSTER, key } => key.clone(),
            ClusterRef { kind, key } => ObjectKey::new(&key.namespace, format!("{}/{}", kind.title(), key.name)),
        }
    }

    /// Whether the line is of its control plane, which another object may have attached.
    pub fn succeeds(&self, line: &ClusterStatus) -> bool {
        line.attachment.as_ref().map_or_else(|| line.title(), |it| it.control_plane.clone()) == self.subject.to_string()
    }

    /// As its line in a status has it.
    pub fn stated_kind(&self) -> Option<String> {
        (self.kind != HOSTED_CLUSTER).then(|| self.kind.title())
    }

    pub fn is_in(&self, line: &ClusterStatus) -> bool {
        (&line.namespace, &line.name, &line.kind) == (&self.key.namespace, &self.key.name, &self.stated_kind())
    }

    /// Where its router's address is set.
    pub(super) fn apps_address_path(&self) -> FieldPath {
        match self.attachment {
            Some(_) => SPEC.child("appsIngress").child("address"),
            None => annotations::path(annotations::APPS_ADDRESS),
        }
    }

    /// Where its router's ports are set, and how.
    pub(super) fn apps_ports_place(&self) -> String {
        match self.attachment {
            Some(_) => "spec.appsIngress.nodePorts".to_owned(),
            None => format!("{}, as https=PORT,http=PORT", annotations::path(annotations::APPS_PORTS)),
        }
    }

    /// The Infra that should serve it.
    pub fn infra(&self) -> Option<&ObjectKey> {
        match &self.request {
            InfraRequest::Provision(_) => Some(&self.key),
            InfraRequest::Attach(infra) => Some(infra),
            InfraRequest::Unclear => None,
        }
    }

    /// The grant without which its request is not followed.
    pub fn request_grant(&self) -> Option<String> {
        match &self.request {
            InfraRequest::Provision(manifest) => {
                Some(provisioning(&self.key, &SubmittedInfra::read(&manifest.value(), "").spec))
            }
            InfraRequest::Attach(infra) => Some(self.membership_grant(infra)),
            InfraRequest::Unclear => None,
        }
    }

    /// The grant to be served by an Infra.
    pub fn membership_grant(&self, infra: &ObjectKey) -> String {
        format!("{} on Infra {infra}", self.in_grants())
    }

    /// Whether its Services take no right beyond that to make the request.
    pub fn owns_services(&self) -> bool {
        self.control_plane.shares_namespace || self.control_plane.namespace == self.key.namespace
    }

    /// The grant for its control plane's namespace, which it needs while nothing there points back.
    pub fn namespace_grant(&self) -> String {
        format!("the Services of {}", self.in_grants())
    }

    pub fn endpoints_grant(&self) -> String {
        format!("manual endpoints of {}", self.in_grants())
    }

    /// An object that refers to a control plane can be edited to refer to another.
    pub(crate) fn in_grants(&self) -> String {
        match self.subject == self.asker() {
            true => self.to_string(),
            false => format!("{self} for {} in {}", self.subject, self.control_plane.namespace),
        }
    }
}

impl Proofs {
    pub fn of_hosted_cluster(kind: ResourceKind, object: &Value) -> Self {
        Self::new(kind, object, annotations::ours(&object["metadata"]["annotations"]).into())
    }
}
