//! Serves only what someone had the right to ask for. [`tombolo_api::grant`] says why.

use std::collections::BTreeMap;

use tombolo_api::{
    grant::{self, Grants, Reference},
    hosted::{HostedCluster, Wish},
    infra::{Candidate, Plan, readmit},
    value::{ObjectKey, Target},
};
use tombolo_cluster::GrantRecord;

use super::{
    context::Reader,
    hosted::Guest,
    stored::Stored,
    trouble::{Reason, Trouble},
};

/// An Infra's grants, set against the cluster as it is.
pub struct Permissions<'a> {
    infra: &'a ObjectKey,
    grants: Grants,
    reader: &'a Reader<'a>,
}

impl<'a> Permissions<'a> {
    /// Gathers the grants from the Infra's status and the webhook's records, and notes those that still apply for the
    /// next status. `plan` is as much as could be read of the spec.
    pub async fn gather(
        infra: &mut Stored,
        plan: Option<&Plan>,
        clusters: &[HostedCluster],
        reader: &'a Reader<'a>,
    ) -> Result<Self, kube::Error> {
        let mut this = Self { infra: reader.infra, grants: infra.status.grants.clone().unwrap_or_default(), reader };
        if infra.status.grants.is_none() {
            this.grants = this.of_what_is_served(infra, clusters);
        }
        let records = &reader.context.grant_records;
        let uids: Vec<_> = clusters.iter().map(|it| it.uid.as_str()).chain([infra.owner.uid.as_str()]).collect();
        this.grants.extend(uids.iter().flat_map(|uid| records.cached(uid)));

        let references = plan.map(|plan| Reference::all(plan, &this.infra.namespace)).unwrap_or_default();
        if clusters.iter().any(|cluster| this.check_cluster(cluster).is_err())
            || plan.is_some_and(|plan| references.iter().any(|(_, it)| this.lacks(it, plan)))
        {
            this.grants.extend(records.store.read(&uids).await?);
        }
        if let Some(plan) = plan {
            let kept = references.iter().filter_map(|(_, reference)| {
                // What takes no right now stays allowed, whatever becomes of the shared namespaces and the ranges.
                let is_free = matches!(reference, Reference::Attachment(_) | Reference::Upstream(_))
                    && !this.needs_grant(reference);
                let found = reference.find(&plan.attachment, &this.grants).cloned();
                found.or_else(|| is_free.then(|| reference.grant(&plan.attachment)))
            });
            let of_clusters = clusters.iter().flat_map(|cluster| this.held_by(cluster));
            this.grants = kept.chain(of_clusters).collect();
        }
        infra.grants = Some(this.grants.clone());
        this.record_clusters(clusters).await?;
        Ok(this)
    }

    /// Fails on a reference without which the Infra cannot be served at all.
    pub fn check(&self, plan: &Plan) -> Result<(), Trouble> {
        let is_backend = |it: &Reference| matches!(it, Reference::Service(..) | Reference::ManualEndpoints(_));
        let references = Reference::all(plan, &self.infra.namespace).into_iter().map(|(_, reference)| reference);
        let missing: Vec<_> =
            references.filter(|it| !is_backend(it) && self.lacks(it, plan)).map(|it| it.to_string()).collect();
        missing.is_empty().then_some(()).ok_or_else(|| refused(&missing, "infra", self.infra))
    }

    pub fn check_cluster(&self, cluster: &HostedCluster) -> Result<(), Trouble> {
        match self.grants.contains(&grant::membership(&cluster.key, self.infra)) {
            true => Ok(()),
            false => Err(refused(&[format!("Infra {}", self.infra)], "hostedcluster", &cluster.key)),
        }
    }

    /// The backends of a plan with its guests in it that the proxy must not relay to, each with the cause and remedy.
    pub fn withheld(&self, plan: &Plan, guests: &[Guest]) -> BTreeMap<(ObjectKey, u16), String> {
        let fault = |(service, port): (&ObjectKey, u16)| {
            let backend = (service.clone(), port);
            let needs_it = |guest: &&Guest| guest.joined.as_ref().is_ok_and(|it| it.services.contains(&backend));
            let cluster = guests.iter().find(needs_it).map(|guest| &guest.cluster);
            let references =
                Reference::of_target(&Target::Service { service: service.clone(), port }, &self.infra.namespace);
            let is_missing = |it: &&Reference| self.lacks(it, plan) && !cluster.is_some_and(|of| self.allows(of, it));
            let missing: Vec<_> = references.iter().filter(is_missing).map(ToString::to_string).collect();
            let (resource, key) = cluster.map_or(("infra", self.infra), |cluster| ("hostedcluster", &cluster.key));
            (!missing.is_empty()).then(|| (backend, grant::refusal(&missing, resource, key)))
        };
        plan.backends().into_iter().filter_map(fault).collect()
    }

    fn lacks(&self, reference: &Reference, plan: &Plan) -> bool {
        self.needs_grant(reference) && reference.find(&plan.attachment, &self.grants).is_none()
    }

    fn needs_grant(&self, reference: &Reference) -> bool {
        let reader = self.reader;
        match reference {
            Reference::Attachment(key) => !reader.context.shared_attachment_namespaces.contains(&key.namespace),
            Reference::Service(key, _) => {
                let is_own = |owner: &String| owner.split_once('/').is_some_and(|(of, _)| of == self.infra.namespace);
                reader.service(key).is_some() && !reader.plane_owners(&key.namespace).iter().any(is_own)
            }
            Reference::ManualEndpoints(key) => reader.has_manual_endpoints(key),
            Reference::Upstream(address) => reader.is_in_cluster(address.ip()),
            Reference::Outside(_) | Reference::Unisolated => true,
        }
    }

    /// Whether a cluster's own grants cover one of its Services.
    fn allows(&self, cluster: &HostedCluster, reference: &Reference) -> bool {
        match reference {
            Reference::ManualEndpoints(_) => self.grants.contains(&cluster.endpoints_grant()),
            _ => {
                self.grants.contains(&cluster.namespace_grant())
                    || self.reader.plane_owners(&cluster.control_plane_namespace()).contains(&cluster.key.to_string())
            }
        }
    }

    fn held_by(&self, cluster: &HostedCluster) -> impl Iterator<Item = String> {
        let all = [grant::membership(&cluster.key, self.infra), cluster.namespace_grant(), cluster.endpoints_grant()];
        all.into_iter().chain(cluster.wish_grant()).filter(|grant| self.grants.contains(grant))
    }

    /// A cluster's grants must outlast its Infra. Its record is missing after an upgrade or a new installation.
    async fn record_clusters(&self, clusters: &[HostedCluster]) -> Result<(), kube::Error> {
        let records = &self.reader.context.grant_records;
        for cluster in clusters {
            let is_unrecorded = |wish| self.grants.contains(&wish) && !records.cached(&cluster.uid).contains(&wish);
            if cluster.wish_grant().is_some_and(is_unrecorded) {
                let grants = match cluster.wish {
                    Wish::Provision(_) => self.grants.clone(),
                    _ => self.held_by(cluster).collect(),
                };
                let (uid, object) = (cluster.uid.clone(), self.infra.clone());
                records.write(&GrantRecord { uid, generation: None, object, grants }).await?;
            }
        }
        Ok(())
    }

    /// The migration of a status that has no `grants`: what it shows to be in force goes on.
    fn of_what_is_served(&self, infra: &Stored, clusters: &[HostedCluster]) -> Grants {
        let (mut grants, reader) = (Grants::new(), self.reader);
        if let Some(spec) = infra.candidate.applied.clone() {
            grants.extend(infra.is_provisioned.then(|| grant::provisioning(self.infra, &spec)));
            let applied = Candidate { spec, faults: Vec::new(), ..infra.candidate.clone() };
            for plan in readmit(&applied, reader).draft.iter() {
                let is_in_force = |reference: &Reference| match reference {
                    // Nobody was asked about the namespace of a provisioned Infra's control plane.
                    Reference::Service(key, _) => !infra.is_provisioned || reader.service(key).is_some(),
                    _ => self.needs_grant(reference),
                };
                let references = Reference::all(plan, &self.infra.namespace).into_iter().map(|(_, it)| it);
                grants.extend(references.filter(is_in_force).map(|it| it.grant(&plan.attachment)));
            }
        }
        let lines = infra.status.clusters.as_deref().unwrap_or_default();
        let is_listed =
            |it: &&HostedCluster| lines.iter().any(|line| ObjectKey::new(&line.namespace, &line.name) == it.key);
        for cluster in clusters.iter().filter(is_listed) {
            let services = cluster.endpoints.iter().map(|(role, _)| role.backend().0);
            let services: Vec<_> =
                services.map(|name| ObjectKey::new(cluster.control_plane_namespace(), name)).collect();
            grants.insert(grant::membership(&cluster.key, self.infra));
            grants.extend(services.iter().any(|it| reader.service(it).is_some()).then(|| cluster.namespace_grant()));
            grants.extend(services.iter().any(|it| reader.has_manual_endpoints(it)).then(|| cluster.endpoints_grant()));
        }
        grants
    }
}

fn refused(missing: &[String], resource: &str, key: &ObjectKey) -> Trouble {
    Trouble::new(Reason::RefNotPermitted, grant::refusal(missing, resource, key))
}
