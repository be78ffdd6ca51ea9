//! Which Infras are on which network.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;
use tombolo_api::{
    attachment::{Attachment, NetworkId},
    hosted::PROVISIONED_LABEL,
    infra::{Candidate, Claim, FALLBACK_NAMESPACE, Neighbour, Offline, Surroundings, readmit},
    value::ObjectKey,
};

use crate::{Cache, Digest};

#[derive(PartialEq)]
pub struct AttachmentEntry(pub Arc<Attachment>);

impl Digest for AttachmentEntry {
    fn read(key: &ObjectKey, object: &Value) -> Option<Self> {
        Some(Self(Arc::new(Attachment::read(key.clone(), object))))
    }

    fn groups(&self, _: &ObjectKey) -> Vec<String> {
        vec![self.0.network().to_string()]
    }
}

/// What a SriovNetworkNodePolicy does with the functions that it offers.
#[derive(PartialEq)]
pub struct NicPolicy {
    pub resource: String,
    is_vfio: bool,
}

impl Digest for NicPolicy {
    fn read(_: &ObjectKey, object: &Value) -> Option<Self> {
        let spec = &object["spec"];
        Some(Self { resource: spec["resourceName"].as_str()?.to_owned(), is_vfio: spec["deviceType"] == "vfio-pci" })
    }

    fn groups(&self, _: &ObjectKey) -> Vec<String> {
        vec![self.resource.clone()]
    }
}

/// What an Infra uses of its network, or would.
#[derive(PartialEq)]
pub struct Tenant {
    pub uid: String,
    /// Its generation, if it exists for the HostedCluster of the same name. The label alone proves nothing: anyone who
    /// may edit an Infra can set it, and a restore may bring the Infra before its cluster.
    pub provisioned: Option<i64>,
    pub is_leaving: bool,
    wanted: Option<Tenancy>,
    applied: Option<Tenancy>,
}

impl Tenant {
    pub fn has_served(&self) -> bool {
        self.applied.is_some()
    }

    /// That of its spec, if that is valid.
    pub fn claim(&self) -> Option<&Claim> {
        self.wanted.as_ref().map(|tenancy| &tenancy.claim)
    }
}

/// Which of an Infra's two claims count: that of its spec, and that of the spec last served.
pub struct Counted {
    pub wanted: bool,
    pub applied: bool,
}

#[derive(PartialEq)]
struct Tenancy {
    /// Where its attachment is looked for, in order.
    attachments: Vec<ObjectKey>,
    claim: Claim,
}

impl Tenancy {
    fn of(candidate: &Candidate) -> Option<Self> {
        let admission = readmit(candidate, &Offline);
        let plan = admission.plan()?;
        let mut attachments =
            vec![plan.attachment.key(&candidate.key.namespace), plan.attachment.key(FALLBACK_NAMESPACE)];
        attachments.dedup();
        Some(Self { attachments, claim: Claim::of(plan)? })
    }
}

impl Digest for Tenant {
    fn read(key: &ObjectKey, object: &Value) -> Option<Self> {
        let stored = Candidate::from_cluster(object, &key.namespace);
        let as_applied = |spec| Candidate { spec, faults: Vec::new(), applied: None, ..stored.clone() };
        Some(Self {
            uid: object["metadata"]["uid"].as_str()?.to_owned(),
            provisioned: object["metadata"]["generation"].as_i64().filter(|_| {
                object["metadata"]["labels"][PROVISIONED_LABEL] == "true" && object["status"]["provisioned"] == true
            }),
            is_leaving: !object["metadata"]["deletionTimestamp"].is_null(),
            wanted: Tenancy::of(&stored),
            applied: stored.applied.clone().and_then(|spec| Tenancy::of(&as_applied(spec))),
        })
    }

    fn groups(&self, _: &ObjectKey) -> Vec<String> {
        self.wanted
            .iter()
            .chain(&self.applied)
            .flat_map(|tenancy| &tenancy.attachments)
            .map(ToString::to_string)
            .collect()
    }
}

#[derive(Clone)]
pub struct Networks {
    pub attachments: Cache<AttachmentEntry>,
    pub infras: Cache<Tenant>,
    pub nic_policies: Cache<NicPolicy>,
}

impl Networks {
    pub fn attachments_on(&self, network: &NetworkId) -> BTreeSet<ObjectKey> {
        match network {
            NetworkId::Attachment(key) => [key.clone()].into(),
            link => self.attachments.group(&link.to_string()).into_iter().map(|(key, _)| key).collect(),
        }
    }

    /// The claims on `network` that `counts` picks of each Infra.
    pub fn claims_on(&self, network: &NetworkId, counts: impl Fn(&ObjectKey, &Tenant) -> Counted) -> Vec<Neighbour> {
        let attachments = self.attachments_on(network);
        let is_here = |tenancy: &&Tenancy| {
            let found = tenancy.attachments.iter().find(|key| self.attachments.get(key).is_some());
            found.or(tenancy.attachments.first()).is_some_and(|key| attachments.contains(key))
        };
        let mut neighbours = Vec::new();
        for (key, tenant) in attachments.iter().flat_map(|attachment| self.infras.group(&attachment.to_string())) {
            let Counted { wanted, applied } = counts(&key, &tenant);
            let picked = [tenant.wanted.as_ref().filter(|_| wanted), tenant.applied.as_ref().filter(|_| applied)];
            let here = picked.into_iter().flatten().filter(is_here);
            neighbours.extend(here.map(|tenancy| Neighbour { key: key.clone(), claim: tenancy.claim.clone() }));
        }
        neighbours.dedup();
        neighbours
    }
}

impl Surroundings for Networks {
    fn attachment(&self, key: &ObjectKey) -> Option<Arc<Attachment>> {
        self.attachments.get(key).map(|entry| entry.0.clone())
    }

    fn is_vfio(&self, resource: &str) -> bool {
        let policies = self.nic_policies.group(resource);
        !policies.is_empty() && policies.iter().all(|(_, policy)| policy.is_vfio)
    }

    /// An Infra that is being deleted is left out: the controller's claim makes its successor wait.
    fn neighbours(&self, network: &NetworkId) -> Vec<Neighbour> {
        self.claims_on(network, |_, tenant| Counted { wanted: !tenant.is_leaving, applied: !tenant.is_leaving })
    }
}
