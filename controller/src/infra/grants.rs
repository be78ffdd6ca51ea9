//! Serves only what someone had the right to ask for. [`tombolo_api::grant`] says why.

use std::{collections::BTreeMap, net::SocketAddr};

use kube::api::{Patch, PatchParams};
use serde_json::json;
use tombolo_api::{
    dataplane::{Backend, CONFIG_KEY},
    grant::{self, GrantRecord, Grants, Reference},
    hosted::{HostedCluster, InfraRequest},
    infra::{Candidate, Plan, readmit},
    value::{ObjectKey, Target},
};
use tombolo_runtime::cluster::{Apis, kinds::CONFIG_MAP};

use super::{
    context::Reader,
    grant_records::Resolved,
    hosted::Guest,
    problem::{Problem, Reason},
    render,
    running::Running,
    stored::Stored,
};

/// An Infra's grants, set against the cluster as it is.
pub struct Permissions<'a> {
    infra: &'a ObjectKey,
    grants: Grants,
    /// The webhook's records whose grants the next status has.
    pub adopted: Vec<ObjectKey>,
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
        let mut this = Self {
            infra: reader.infra,
            grants: infra.status.grants.clone().unwrap_or_default(),
            adopted: Vec::new(),
            reader,
        };
        if infra.status.grants.is_none() {
            this.grants = this.of_what_is_served(infra, clusters);
        }
        let records = &reader.context.grant_records;
        let of_clusters = clusters.iter().map(|cluster| (cluster.uid.as_str(), &cluster.proofs));
        let objects: Vec<_> = of_clusters.chain([(infra.owner.uid.as_str(), &infra.proofs)]).collect();
        let mut resolved: Vec<_> = objects.iter().map(|(uid, proofs)| records.cached(uid, proofs)).collect();
        this.grants.extend(resolved.iter().flat_map(|it| it.lasting.clone()));

        let references = plan.map(|plan| Reference::all(plan, &this.infra.namespace)).unwrap_or_default();
        if resolved.iter().any(|it| !it.used.is_empty())
            || clusters.iter().any(|cluster| this.check_cluster(cluster).is_err())
            || plan.is_some_and(|plan| references.iter().any(|(_, it)| this.lacks(it, plan)))
        {
            resolved = records.read(&objects).await?;
            this.grants.extend(resolved.iter().flat_map(|it| it.grants.clone()));
            this.adopted = resolved.iter().flat_map(|it| it.used.clone()).collect();
        }
        if let Some(plan) = plan {
            let kept = references.iter().filter_map(|(_, reference)| {
                // What takes no right now stays allowed, whatever becomes of the shared namespaces and the ranges.
                let is_free = matches!(reference, Reference::Attachment(_) | Reference::Upstream(_))
                    && !this.needs_grant(reference);
                // An author who named a Service before it came has not approved of what is done to it later.
                let has_selector = matches!(reference, Reference::ManualEndpoints(key) if reader.service(key).is_some())
                    && !this.needs_grant(reference);
                let found = reference.find(&plan.attachment, &this.grants).filter(|_| !has_selector).cloned();
                found.or_else(|| is_free.then(|| reference.grant(&plan.attachment)))
            });
            let of_clusters = clusters.iter().flat_map(|cluster| this.held_by(cluster));
            this.grants = kept.chain(of_clusters).collect();
        }
        infra.grants = Some(this.grants.clone());
        this.record_clusters(clusters, &resolved).await?;
        Ok(this)
    }

    /// Fails on a reference without which the Infra cannot be served at all.
    pub fn check(&self, plan: &Plan) -> Result<(), Problem> {
        let is_backend = |it: &Reference| matches!(it, Reference::Service(..) | Reference::ManualEndpoints(_));
        let references = Reference::all(plan, &self.infra.namespace).into_iter().map(|(_, reference)| reference);
        let missing: Vec<_> =
            references.filter(|it| !is_backend(it) && self.lacks(it, plan)).map(|it| it.to_string()).collect();
        missing.is_empty().then_some(()).ok_or_else(|| refused(&missing, "infra", self.infra))
    }

    pub fn check_cluster(&self, cluster: &HostedCluster) -> Result<(), Problem> {
        match self.grants.contains(&grant::membership(&cluster.key, self.infra)) {
            true => Ok(()),
            false => Err(refused(&[format!("Infra {}", self.infra)], "hostedcluster", &cluster.key)),
        }
    }

    /// The backends of a plan with its guests in it that the proxy must not relay to, each with the cause and remedy.
    pub fn withheld(&self, plan: &Plan, guests: &[Guest]) -> BTreeMap<(ObjectKey, u16), String> {
        let fault = |(service, port): (&ObjectKey, u16)| {
            let backend = (service.clone(), port);
            // An Infra that was made for a cluster has routes to its control plane before that has published a name.
            let is_own =
                |it: &HostedCluster| it.key == *self.infra && it.control_plane_namespace() == service.namespace;
            let needs_it = |guest: &&Guest| {
                guest.joined.as_ref().is_ok_and(|it| it.services.contains(&backend) || is_own(&guest.cluster))
            };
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
        all.into_iter().chain(cluster.request_grant()).filter(|grant| self.grants.contains(grant))
    }

    /// A cluster's grants must outlast its Infra, so they get a record of the controller's own.
    async fn record_clusters(&self, clusters: &[HostedCluster], resolved: &[Resolved]) -> Result<(), kube::Error> {
        for (cluster, Resolved { grants, lasting, .. }) in clusters.iter().zip(resolved) {
            let Some(wish) = cluster.request_grant().filter(|wish| self.grants.contains(wish)) else { continue };
            if lasting.contains(&wish) && grants.is_subset(lasting) {
                continue;
            }
            // After an upgrade or a new installation, only the status has them.
            let is_its_infras =
                |grant: &&String| matches!(cluster.request, InfraRequest::Provision(_)) && grant::is_of_network(grant);
            let of_infra = self.grants.iter().filter(is_its_infras).cloned();
            let grants = grants.iter().cloned().chain(self.held_by(cluster)).chain(of_infra).collect();
            let (uid, object) = (cluster.uid.clone(), self.infra.clone());
            let record = GrantRecord { uid, object, proof: None, follows: None, grants };
            self.reader.context.grant_records.write(&record).await?;
        }
        Ok(())
    }

    /// An Infra that is blocked keeps its configuration, but for a Service that could now lead anywhere.
    pub async fn close_ungranted(&self, running: &Running) -> Result<(), kube::Error> {
        let Some(mut config) = running.config.clone() else { return Ok(()) };
        let clusters = self.reader.hosted_clusters();
        let is_ungranted = |address: &SocketAddr| {
            let Some(service) = self.reader.service_at(address.ip()) else { return false };
            let of_cluster = |it: &HostedCluster| {
                it.control_plane_namespace() == service.namespace && self.grants.contains(&it.endpoints_grant())
            };
            let either = [Reference::ManualEndpoints(service.clone()), Reference::Outside(Target::Address(*address))];
            self.reader.has_manual_endpoints(&service)
                && !either.iter().any(|it| it.is_granted_anywhere(&self.grants))
                && !clusters.iter().any(of_cluster)
        };
        for route in config.proxy.iter_mut().flat_map(|it| &mut it.listeners).flat_map(|it| &mut it.routes) {
            if matches!(&route.backend, Backend::Address(address) if is_ungranted(address)) {
                route.backend = Backend::Missing;
            }
        }
        if Some(&config) != running.config.as_ref() {
            let (context, name) = (self.reader.context, render::names(self.infra).config());
            let patch = Patch::Merge(json!({"data": {CONFIG_KEY: json!(config).to_string()}}));
            context.metrics.writing(CONFIG_MAP, "apply");
            CONFIG_MAP
                .within(&context.client, &self.infra.namespace)
                .patch(&name, &PatchParams::default(), &patch)
                .await?;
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

fn refused(missing: &[String], resource: &str, key: &ObjectKey) -> Problem {
    Problem::new(Reason::RefNotPermitted, grant::refusal(missing, resource, key))
}
