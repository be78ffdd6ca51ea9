//! The Services, the schema Job and the pods.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use tombolo_api::value::ObjectKey;
use tombolo_runtime::{
    cluster::kinds::ResourceKind,
    reconcile::legacy_health::{Problem, Rollout, items, text},
};

use super::{
    digests::Pod,
    pass::{Halt, Pass},
};
use crate::placement::{
    kinds,
    render::{Config, JOB_SECRET, Renderer},
    schema::{self, Job, Next, State},
    status::{PROGRESSING, Status, fault},
};

impl Pass<'_> {
    pub async fn expose(&self, render: Renderer<'_>) -> Result<(), Halt> {
        let mut pending = Vec::new();
        for endpoint in &render.plan.endpoints {
            let wanted = render.service(endpoint);
            let live = self.apply(&wanted).await?;
            let has_address = items(&live["status"]["loadBalancer"]["ingress"])
                .any(|it| it["ip"].is_string() || it["hostname"].is_string());
            pending.extend((live["spec"]["type"] == "LoadBalancer" && !has_address).then_some(wanted.key.name));
        }
        let message = format!(
            "no load balancer has given {} an address; kubectl describe service says why",
            pending.join(" or ")
        );
        if pending.is_empty() { Ok(()) } else { Err(fault("WaitingForLoadBalancer", message).into()) }
    }

    /// Gets through once a Job for `schema` has succeeded. `synced` is that of the last one to do so.
    pub async fn sync(
        &self,
        render: Renderer<'_>,
        config: &Config,
        schema: &str,
        synced: Option<&str>,
    ) -> Result<(), Halt> {
        if synced == Some(schema) {
            return Ok(());
        }
        let (wanted, jobs) = (render.job(config, schema), self.jobs());
        let name = &wanted.key.name;
        let waiting = match schema::next(schema, name, &jobs) {
            Next::Done => return Ok(()),
            Next::WaitFor(job) => format!("waiting for the earlier Job {} to end", job.name),
            Next::Clear(spent) => {
                for job in spent {
                    self.all.children.delete(kinds::JOB, &render.beside(&job.name), &job.uid).await?;
                }
                format!("starting the Job {name}")
            }
            Next::Run => {
                self.apply(&render.secret(JOB_SECRET, &config.data)).await?;
                self.apply(&wanted).await?;
                format!("waiting for the Job {name}; if it has no pod, kubectl describe job says why")
            }
        };
        Err(match self.last_fault(Some(name)) {
            Some(Problem { reason: "PodFailing", message }) => {
                fault("SchemaFailed", format!("the Job {name} failed, and is tried again: {message}"))
            }
            other => other
                .or_else(|| schema::overdue(&jobs, Timestamp::now()))
                .unwrap_or_else(|| fault(PROGRESSING, waiting)),
        }
        .into())
    }

    pub async fn roll_out(&self, render: Renderer<'_>, config: &Config, status: &mut Status) -> Result<(), Halt> {
        let secrets = render.config_secrets(config);
        for secret in &secrets {
            self.apply(secret).await?;
        }
        let live = self.apply(&render.deployment(config)).await?;
        status.hashes().input = Some(config.hash.clone());
        let waiting = match Rollout::of(&live) {
            // Until now, an old pod could restart or be replaced by one of its kind.
            Rollout::Done { .. } => {
                let is_outdated =
                    |key: &ObjectKey| render.is_config_secret(key) && secrets.iter().all(|it| it.key != *key);
                return Ok(self
                    .all
                    .children
                    .prune(self.owner, |kind, key| kind != kinds::SECRET || !is_outdated(key))
                    .await?);
            }
            Rollout::Unseen => return Err(fault(PROGRESSING, "starting the pods").into()),
            Rollout::Underway { ready, wanted } => format!("{ready} of {wanted} pods are current and ready"),
        };
        let condition = |reason| items(&live["status"]["conditions"]).find(|it| it["reason"] == reason);
        let refused = condition("FailedCreate").map(|it| fault("PodRefused", text(&it["message"])));
        let overdue = || {
            let message = format!("for ten minutes, only {waiting}; kubectl describe pod says why");
            condition("ProgressDeadlineExceeded").map(|_| fault("PodNotReady", message))
        };
        let stuck = self.last_fault(None).or(refused).or_else(overdue);
        Err(stuck.unwrap_or_else(|| fault(PROGRESSING, &*waiting)).into())
    }

    /// Removes the Jobs that are not to be kept, and what the other mode made.
    ///
    /// `is_synced` must go by the stored status: until that has it, the Job is the only record of its success.
    pub async fn prune(&self, render: Renderer<'_>, is_synced: bool) -> kube::Result<()> {
        let jobs = self.jobs();
        let is_kept =
            |job: &Job| job.state == State::Running || (job.state == State::Succeeded && render.plan.preserve_jobs);
        let is_wanted = |kind: ResourceKind, key: &ObjectKey| match kind {
            kinds::JOB => !is_synced || jobs.iter().any(|job| job.name == key.name && is_kept(job)),
            kinds::SECRET => !is_synced || *key != render.key(JOB_SECRET),
            kinds::KEYSTONE_ENDPOINT => render.plan.mode.instance().is_some(),
            _ => true,
        };
        self.all.children.prune(self.owner, is_wanted).await
    }

    /// Counts the API's pods and lists their addresses.
    pub fn observe(&self, status: &mut Status) {
        let (pods, mut addresses) = (self.pods(None), BTreeMap::<_, Vec<_>>::new());
        // The pod network has a name too, which is not in this namespace.
        let prefix = format!("{}/", self.owner.key.namespace);
        for network in pods.iter().flat_map(|pod| &pod.networks).filter(|network| network.name.starts_with(&prefix)) {
            addresses.entry(network.name.clone()).or_default().extend(network.ips.iter().cloned());
        }
        addresses.values_mut().for_each(|list| list.sort());
        status.ready_count = pods.iter().filter(|pod| pod.is_ready).count().try_into().ok();
        status.network_attachments = Some(addresses).filter(|all| !all.is_empty());
    }

    /// An old pod that is not ready counts too, since it may only be restarting.
    pub fn has_only_old_pods(&self, config: &Config) -> bool {
        let (current, old): (Vec<_>, Vec<_>) = self.pods(None).into_iter().partition(|pod| pod.config == config.hash);
        !old.is_empty() && !current.iter().any(|pod| pod.is_ready)
    }

    /// For when the pods are current.
    pub fn check_addresses(&self, attachments: &[String]) -> Result<(), Problem> {
        check_addresses(&self.pods(None), attachments, &self.owner.key.namespace)
    }

    fn jobs(&self) -> Vec<Job> {
        let all = self.all.jobs.by_index(&self.owner.uid).into_iter();
        all.filter(|(key, _)| key.namespace == self.owner.key.namespace).map(|(_, job)| Job::clone(&job)).collect()
    }

    /// Those of a Job, or of the API. Anyone can copy the labels, but not into this namespace.
    fn pods(&self, job: Option<&str>) -> Vec<Arc<Pod>> {
        let all = self.all.pods.by_index(&self.owner.uid).into_iter();
        let is_meant =
            |key: &ObjectKey, pod: &Pod| key.namespace == self.owner.key.namespace && pod.job.as_deref() == job;
        all.filter(|(key, pod)| is_meant(key, pod)).map(|(_, pod)| pod).collect()
    }

    fn last_fault(&self, job: Option<&str>) -> Option<Problem> {
        let failing = self.pods(job).into_iter().filter(|pod| pod.fault.is_some());
        failing.max_by_key(|pod| pod.created.clone())?.fault.clone()
    }
}

/// A ready pod is in the Services, so calls that reach it by a network that it lacks would get nothing.
fn check_addresses(pods: &[Arc<Pod>], attachments: &[String], namespace: &str) -> Result<(), Problem> {
    let ready: Vec<_> = pods.iter().filter(|pod| pod.is_ready).collect();
    attachments.iter().try_for_each(|name| {
        let has_it =
            |pod: &Pod| pod.networks.iter().any(|it| it.name == format!("{namespace}/{name}") && !it.ips.is_empty());
        let lacking = match ready.iter().filter(|pod| !has_it(pod)).count() {
            0 => return Ok(()),
            count if count == ready.len() => "no pod has an".to_owned(),
            count => format!("{count} of {} pods have no", ready.len()),
        };
        Err(fault("NoAddress", format!("{lacking} address on {name}; it needs Multus, and IPAM that picks one")))
    })
}

#[cfg(test)]
mod tests {
    use tombolo_runtime::reconcile::owner::Owner;

    use super::{super::digests::Network, *};

    #[test]
    fn one_ready_pod_with_no_address_on_an_attachment_is_a_fault() {
        let pod = |&(is_ready, ips): &(bool, usize)| {
            Arc::new(Pod {
                owner: Owner::new(kinds::PLACEMENT_API, ObjectKey::new("home", "a"), "1"),
                job: None,
                created: String::new(),
                config: String::new(),
                is_ready,
                fault: None,
                networks: vec![Network { name: "home/vlan".to_owned(), ips: vec!["192.0.2.1".to_owned(); ips] }],
            })
        };
        let passes =
            |pods: &[_]| check_addresses(&Vec::from_iter(pods.iter().map(pod)), &["vlan".to_owned()], "home").is_ok();
        assert!(passes(&[(true, 1), (true, 1), (false, 0)]));
        assert!(!passes(&[(true, 1), (true, 0)]) && !passes(&[(true, 0)]));
    }
}
