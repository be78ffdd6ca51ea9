//! Serves only what someone had the right to ask for. [`tombolo_api::grant`] says why.

use std::collections::BTreeMap;

use tombolo_api::{
    grant::{self, GrantRecord, Grants, Reference},
    hosted::{HostedCluster, InfraRequest, control_plane_namespace},
    infra::{Plan, SubmittedInfra, readmit},
    kinds::{HOSTED_CLUSTER, INFRA},
    value::{ObjectKey, Target},
};

use crate::infra::{
    controller::{Infra, InfraController, Scope},
    hosted::join::Hosted,
    observe::CachedLookup,
    problem::{Problem, Reason},
    store::grant_records::Resolved,
};
use crate::settings::PodAffinity;

/// An Infra's grants, set against the cluster as it is.
pub struct Permissions<'a> {
    infra: &'a ObjectKey,
    grants: Grants,
    controller: &'a InfraController,
    lookup: &'a CachedLookup<'a>,
}

impl<'a> Permissions<'a> {
    /// Gathers the grants from the Infra's status and the webhook's records, and notes those that still apply for the
    /// next status. `plan` is as much as could be read of the spec.
    pub async fn gather(infra: &mut Infra, plan: Option<&Plan>, scope: &'a Scope<'a>) -> kube::Result<Self> {
        let Scope { controller, lookup, clusters, .. } = scope;
        let grants = infra.status.grants.clone().unwrap_or_default();
        let mut this = Self { infra: &lookup.infra, grants, controller, lookup };
        if infra.status.grants.is_none() {
            this.grants = this.of_what_is_served(infra, clusters);
        }
        let records = &controller.grant_records;
        let of_clusters = clusters.iter().map(|cluster| (cluster.uid.as_str(), &cluster.proofs));
        let objects: Vec<_> = of_clusters.chain([(infra.owner.uid.as_str(), &infra.object.proofs)]).collect();
        let mut resolved: Vec<_> = objects.iter().map(|(uid, proofs)| records.cached(uid, proofs)).collect();
        this.grants.extend(resolved.iter().flat_map(|it| it.certain().clone()));

        let references = plan.map(|plan| Reference::all(plan, &this.infra.namespace)).unwrap_or_default();
        if resolved.iter().any(|it| it.may_be_forged)
            || clusters.iter().any(|cluster| this.check_cluster(cluster).is_err() || this.lacks_external(cluster))
            || plan.is_some_and(|plan| references.iter().any(|(_, it)| this.lacks(it, plan)))
        {
            resolved = records.read(&objects).await?;
            this.grants.extend(resolved.iter().flat_map(|it| it.grants.clone()));
        }
        if let Some(plan) = plan {
            let kept = references.iter().filter_map(|(_, reference)| {
                // What takes no right now stays allowed, whatever becomes of the shared namespaces and the ranges.
                let is_free = matches!(reference, Reference::Attachment(_) | Reference::Upstream(_))
                    && !this.needs_grant(reference);
                // An author who named a Service before it came has not approved of what is done to it later.
                let has_selector = matches!(reference, Reference::ManualEndpoints(key) if lookup.service(key).is_some())
                    && !this.needs_grant(reference);
                let found = reference.find(&plan.attachment, &this.grants).filter(|_| !has_selector).cloned();
                found.or_else(|| is_free.then(|| reference.grant(&plan.attachment)))
            });
            let of_clusters = clusters.iter().flat_map(|cluster| this.held_by(cluster));
            this.grants = kept.chain(of_clusters).collect();
        }
        infra.object.grants = Some(this.grants.clone());
        this.record_clusters(clusters, &resolved).await?;
        infra.object.adopted_records = resolved.into_iter().flat_map(|it| it.used).collect();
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

    /// Fails if nothing is to be served for the cluster, and notes what is to be left out.
    pub fn admit(&self, cluster: &mut HostedCluster) -> Result<(), Problem> {
        cluster.lacks_external_grant = self.lacks_external(cluster);
        self.check_cluster(cluster)
    }

    fn lacks_external(&self, cluster: &HostedCluster) -> bool {
        cluster.external_grant().is_some_and(|grant| !self.grants.contains(&grant))
    }

    fn check_cluster(&self, cluster: &HostedCluster) -> Result<(), Problem> {
        let refuse = |what: String| Err(refused(&[what], &cluster.kind.title().to_lowercase(), &cluster.key));
        if !self.grants.contains(&cluster.membership_grant(self.infra)) {
            return refuse(format!("Infra {}", self.infra));
        }
        if cluster.attachment.is_none() || self.may_reach(cluster) {
            return Ok(());
        }
        // An attachment can name any namespace, and would take the members there, or Services that another was granted.
        let (namespace, subject) = (&cluster.control_plane.namespace, &cluster.subject);
        let is_usual = subject.kind == HOSTED_CLUSTER && *namespace == control_plane_namespace(&subject.key);
        match is_usual && cluster.control_plane.services().all(|key| self.lookup.service(&key).is_none()) {
            true => Err(Problem::new(Reason::ControlPlaneNotFound, format!("{subject} has no control plane yet"))),
            false => refuse(format!("the Services of namespace {namespace}")),
        }
    }

    /// The backends of a plan with its HostedClusters in it that the proxy must not relay to, each with the cause and remedy.
    pub fn withheld(&self, plan: &Plan, hosted: &[Hosted]) -> BTreeMap<(ObjectKey, u16), String> {
        let fault = |(service, port): (&ObjectKey, u16)| {
            let backend = (service.clone(), port);
            // An Infra that was made for a cluster has routes to its control plane before that has published a name.
            let is_own = |it: &HostedCluster| {
                it.key == *self.infra
                    && it.control_plane.namespace == service.namespace
                    && !it.control_plane.shares_namespace
            };
            let needs_it = |entry: &&Hosted| {
                entry.joined.as_ref().is_ok_and(|it| it.services.contains(&backend) || is_own(&entry.cluster))
            };
            let cluster = hosted.iter().find(needs_it).map(|entry| &entry.cluster);
            let references =
                Reference::of_target(&Target::Service { service: service.clone(), port }, &self.infra.namespace);
            let is_missing = |it: &&Reference| self.lacks(it, plan) && !cluster.is_some_and(|of| self.allows(of, it));
            let missing: Vec<_> = references.iter().filter(is_missing).map(ToString::to_string).collect();
            let (kind, key) = cluster.map_or((INFRA, self.infra), |cluster| (cluster.kind, &cluster.key));
            (!missing.is_empty()).then(|| (backend, grant::refusal(&missing, &kind.title().to_lowercase(), key)))
        };
        plan.backends().into_iter().filter_map(fault).collect()
    }

    fn lacks(&self, reference: &Reference, plan: &Plan) -> bool {
        self.needs_grant(reference) && reference.find(&plan.attachment, &self.grants).is_none()
    }

    fn needs_grant(&self, reference: &Reference) -> bool {
        let (lookup, chart) = (self.lookup, &self.controller.settings.pod);
        match reference {
            Reference::Attachment(key) => !self.controller.shared_attachment_namespaces.contains(&key.namespace),
            Reference::Service(key, _) => {
                let is_own = |owner: &String| owner.split_once('/').is_some_and(|(of, _)| of == self.infra.namespace);
                lookup.service(key).is_some() && !lookup.control_plane_owners(&key.namespace).iter().any(is_own)
            }
            Reference::ManualEndpoints(key) => lookup.has_manual_endpoints(key),
            Reference::Upstream(address) => lookup.is_in_cluster(address.ip()),
            Reference::NodeLabel(key, value) => chart.node_selector.0.get(key).is_some_and(|chosen| chosen != value),
            Reference::NodeAffinity(_) => chart.affinity != PodAffinity::default(),
            Reference::Outside(_) | Reference::Unisolated | Reference::PodSetting(..) => true,
            Reference::Egress(..) | Reference::Balancers(_) | Reference::Exposure(_) => true,
        }
    }

    /// Whether a cluster's own grants cover one of its Services.
    fn allows(&self, cluster: &HostedCluster, reference: &Reference) -> bool {
        match reference {
            Reference::ManualEndpoints(_) => self.grants.contains(&cluster.endpoints_grant()),
            // Anyone who may make a control plane there could give it the name of another's Service.
            Reference::Service(key, _) if cluster.control_plane.shares_namespace => {
                let owner = self.lookup.service(key).and_then(|service| service.owner.clone());
                owner.is_some_and(|it| (it.0, &it.1) == (cluster.subject.kind, &cluster.subject.key.name))
            }
            _ => self.may_reach(cluster),
        }
    }

    pub fn may_reach(&self, cluster: &HostedCluster) -> bool {
        let is_subject =
            |owner: &String| cluster.subject.kind == HOSTED_CLUSTER && *owner == cluster.subject.key.to_string();
        cluster.owns_services()
            || self.grants.contains(&cluster.namespace_grant())
            || self.lookup.control_plane_owners(&cluster.control_plane.namespace).iter().any(is_subject)
    }

    fn held_by(&self, cluster: &HostedCluster) -> impl Iterator<Item = String> {
        let all = [cluster.membership_grant(self.infra), cluster.namespace_grant(), cluster.endpoints_grant()];
        all.into_iter()
            .chain(cluster.request_grant())
            .chain(cluster.external_grant())
            .filter(|grant| self.grants.contains(grant))
    }

    /// A cluster's grants must outlast its Infra, so they get a record of the controller's own.
    async fn record_clusters(&self, clusters: &[HostedCluster], resolved: &[Resolved]) -> kube::Result<()> {
        for (cluster, Resolved { grants, lasting, .. }) in clusters.iter().zip(resolved) {
            let Some(request) = cluster.request_grant().filter(|request| self.grants.contains(request)) else {
                continue;
            };
            if lasting.contains(&request) && grants.is_subset(lasting) {
                continue;
            }
            // After an upgrade or a new installation, only the status has them.
            let is_its_infras = |grant: &&String| {
                matches!(cluster.request, InfraRequest::Provision(_)) && grant::is_of_annotations(grant)
            };
            let of_infra = self.grants.iter().filter(is_its_infras).cloned();
            let grants = grants.iter().cloned().chain(self.held_by(cluster)).chain(of_infra).collect();
            let (uid, object) = (cluster.uid.clone(), self.infra.clone());
            let record = GrantRecord { uid, object, proof: None, follows: None, grants };
            self.controller.grant_records.write(&record).await?;
        }
        Ok(())
    }

    /// The migration of a status that has no `grants`: what it shows to be in force goes on.
    fn of_what_is_served(&self, infra: &Infra, clusters: &[HostedCluster]) -> Grants {
        let (mut grants, lookup) = (Grants::new(), self.lookup);
        if let Some(spec) = infra.object.submitted.applied.clone() {
            grants.extend(infra.object.is_provisioned.then(|| grant::provisioning(self.infra, &spec)));
            let applied = SubmittedInfra { spec, faults: Vec::new(), ..infra.object.submitted.clone() };
            for plan in readmit(&applied, lookup).draft.iter() {
                let is_in_force = |reference: &Reference| match reference {
                    // Nobody was asked about the namespace of a provisioned Infra's control plane.
                    Reference::Service(key, _) => !infra.object.is_provisioned || lookup.service(key).is_some(),
                    _ => self.needs_grant(reference),
                };
                let references = Reference::all(plan, &self.infra.namespace).into_iter().map(|(_, it)| it);
                grants.extend(references.filter(is_in_force).map(|it| it.grant(&plan.attachment)));
            }
        }
        let lines = infra.status.clusters.as_deref().unwrap_or_default();
        let is_listed = |it: &&HostedCluster| lines.iter().any(|line| it.is_in(line));
        for cluster in clusters.iter().filter(is_listed) {
            let services: Vec<_> = cluster.control_plane.services().collect();
            grants.insert(cluster.membership_grant(self.infra));
            grants.extend(services.iter().any(|it| lookup.service(it).is_some()).then(|| cluster.namespace_grant()));
            grants.extend(services.iter().any(|it| lookup.has_manual_endpoints(it)).then(|| cluster.endpoints_grant()));
        }
        grants
    }
}

fn refused(missing: &[String], resource: &str, key: &ObjectKey) -> Problem {
    Problem::new(Reason::RefNotPermitted, grant::refusal(missing, resource, key))
}
