//! The steps of a reconcile: check the rights, default and validate, take the VNI, apply the attachment.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::{api::ListParams, runtime::events::Event};
use prometheus_client::registry::Registry;
use serde_json::Value;
use tokio::{
    sync::{Mutex, Notify},
    time::sleep,
};
use tombolo_api::{
    condition::Problem,
    field::ErrorKind,
    kinds::{self, ResourceKind},
    meta::{self, Meta},
    overlay::{
        self, Admission, OS_LABEL, OverlayKind, Plan, SegmentId, Spec, Status, admit, agent::mark_busy, is_default_vni,
    },
    value::ObjectKey,
};
use tombolo_runtime::{
    cluster::{Apis, Cache, Projection, Watch},
    reconcile::{
        children::{Children, explain, is_refusal},
        driver::{Context, Controller, RECHECK, Report, Stored},
        owner::{Owner, uid_label},
    },
};

use super::{
    Settings, attachment, cilium,
    metric::StatusMetrics,
    observe::{Caches, Fleet, Holder},
    publish::Publisher,
    status::{self, Outcome},
};
use crate::optional::{NOT_PERMITTED, Scope, check_rights};

/// With as many, and 1,500 nodes, the agents' config still fits a ConfigMap.
pub const MAX_OVERLAYS: usize = 512;
/// A change of any node or report wakes every network, so together they are woken at most 20 times a second.
const PAUSE_PER_OVERLAY: Duration = Duration::from_millis(50);
const AGENTS: &str = "app.kubernetes.io/component=overlay-agent";

pub struct Overlays {
    scope: Scope,
    settings: Settings,
    caches: Caches,
    children: Children,
    lock: Mutex<()>,
    fleet_changed: Arc<Notify>,
    publisher: Publisher,
}

/// Passes a change on at once, and all that come during the pause as one, after it.
pub async fn gather(changed: &Notify, wake: impl Fn(), pause: impl Fn() -> Duration) {
    loop {
        changed.notified().await;
        wake();
        sleep(pause()).await;
    }
}

/// Every reconcile reads all the nodes.
fn any_node() -> (ResourceKind, ObjectKey) {
    (kinds::NODE, ObjectKey::new("", ""))
}

impl Overlays {
    pub fn watch(scope: Scope, settings: Settings, registry: &mut Registry) -> Self {
        let (Context { client, metrics, .. }, changed) = (&scope.context, Arc::new(Notify::new()));
        let fleet_changed = Arc::new(Notify::new());
        let both = [fleet_changed.clone(), changed.clone()];
        let wake = move || both.iter().for_each(|notify| notify.notify_one());
        fn start<T: Projection>(watch: Watch, wake: &(impl Fn() + Clone + Send + Sync + 'static)) -> Cache<T> {
            let wake = wake.clone();
            watch.start_comparing(move |_, _| wake())
        }
        let mut overlays = Watch::new(client, kinds::OVERLAY_NETWORK);
        registry.register_collector(Box::new(StatusMetrics(overlays.also_fill(|_, _| {}))));
        let notify = changed.clone();
        let caches = Caches {
            holders: start(overlays, &move || notify.notify_one()),
            nodes: start(Watch::new(client, kinds::NODE).labelled(&format!("{}={}", OS_LABEL.0, OS_LABEL.1)), &wake),
            reports: start(Watch::new(client, kinds::LEASE).within(&settings.agent_namespace), &wake),
            agents: start(Watch::new(client, kinds::POD).within(&settings.agent_namespace).labelled(AGENTS), &wake),
            cilium_configs: start(cilium::watch_configs(client), &wake),
            cilium_binding: start(cilium::watch_binding(client), &wake),
        };
        let attachments = vec![scope.watch(kinds::ATTACHMENT).labelled(&uid_label(Self::KIND))];
        let children = Children::watch(Self::KIND, attachments, client, metrics, &scope.triggers);
        let publisher = Publisher::watch(&scope.context, caches.clone(), changed, settings.vxlan_port);
        Self { scope, settings, caches, children, lock: Mutex::default(), fleet_changed, publisher }
    }

    /// What the leader does besides reconciling.
    pub async fn follow_fleet(&self) {
        let pause = || PAUSE_PER_OVERLAY * self.caches.holders().len() as u32;
        let wake = || self.scope.triggers.changed(&any_node());
        tokio::join!(self.publisher.run(), gather(&self.fleet_changed, wake, pause));
    }

    fn fleet(&self, reader: &ObjectKey) -> Fleet {
        self.scope.triggers.depend_on(reader, any_node());
        self.caches.fleet()
    }

    /// Before a VNI is given out the API server is asked, since the cache may lack the last one.
    async fn others(&self, overlay: &Stored<Self>, own: Option<&Holder>) -> kube::Result<Vec<Arc<Holder>>> {
        let is_settled = own.is_some_and(|own| overlay.object["spec"]["vni"] == own.plan.vni);
        let mut all = self.caches.holders();
        if !is_settled {
            let live = Self::KIND.everywhere(&self.context().client).list(&ListParams::default()).await?;
            all =
                live.into_iter().filter_map(|it| Holder::read(&it.metadata.key(), &it.into())).map(Arc::new).collect();
        }
        all.retain(|other| other.seniority.1 != overlay.owner.key);
        Ok(all)
    }

    /// The spec in force, and what the stored one comes to.
    async fn admit(
        &self,
        overlay: &Stored<Self>,
        id: &SegmentId,
        fleet: &Fleet,
    ) -> kube::Result<(Option<Spec>, Result<Spec, Problem>)> {
        let (key, own) = (&overlay.owner.key, Holder::read(&overlay.owner.key, &overlay.object));
        let others = self.others(overlay, own.as_ref()).await?;
        let held = own.filter(|own| !others.iter().any(|other| own.yields_to(other))).map(|own| own.plan);
        let (holds, asked) = (held.is_some(), &overlay.object["spec"]);
        let created = meta::of(&overlay.object).creation_timestamp;
        let mut context = overlay::Context {
            old: None,
            applied: overlay.status.applied.clone().filter(|_| holds),
            is_in_use: fleet.is_in_use(id),
            age: created.and_then(|at| Timestamp::now().duration_since(at.0).try_into().ok()).unwrap_or_default(),
            taken_vnis: others.iter().map(|it| it.plan.vni.into()).collect(),
            default_port: Some(self.settings.vxlan_port),
            nodes: fleet.nodes.clone(),
        };
        // These read all of every node's report, and matter only to a value that is not yet in force.
        if held.as_ref().is_none_or(|plan| asked["vni"] != plan.vni) {
            context.taken_vnis.extend(fleet.vnis_of_others(id).map(i64::from));
        }
        if held.is_none_or(|plan| asked["vxlanPort"] != plan.port) {
            mark_busy(&mut context.nodes, &fleet.bound_ports());
        }
        let mut object = overlay.object.clone();
        if object["spec"]["vni"]
            .as_i64()
            .is_some_and(|vni| context.taken_vnis.contains(&vni) && is_default_vni(key, vni))
        {
            object["spec"]["vni"].take();
        }
        let Admission { spec, findings } = admit(key, &object, &context);
        let has_default_port = spec.vxlan_port == Some(self.settings.vxlan_port.into());
        let refusal =
            if has_default_port { None } else { check_rights(&OverlayKind, overlay, &self.context().client).await? };
        let admitted = match refusal {
            Some(refusal) => Err(refusal),
            None if findings.has(ErrorKind::Conflict) => Err(Problem::new("Conflict", findings.summary(10))),
            None if findings.has(ErrorKind::Unsafe) => Err(Problem::new("UnsafeChange", findings.summary(10))),
            None if !findings.errors.is_empty() => Err(Problem::new("InvalidSpec", findings.summary(10))),
            None if others.iter().any(|other| other.id == *id) && !holds => {
                Err(Problem::new("Conflict", "its bridge would have the name of another network's; rename it"))
            }
            None if others.len() >= MAX_OVERLAYS && !holds => Err(Problem::new(
                "LimitReached",
                format!("a cluster can have {MAX_OVERLAYS} OverlayNetworks; delete one"),
            )),
            None => Ok(spec),
        };
        Ok((context.applied, admitted))
    }

    /// For an object that was stored without the webhook, or before the nodes were measured. A backup that omits the
    /// status must still have its defaults.
    async fn write_defaults(&self, overlay: &mut Stored<Self>, spec: &Spec) -> kube::Result<bool> {
        let spec = serde_json::to_value(spec).map_err(kube::Error::SerdeError)?;
        if overlay.object["spec"] == spec {
            return Ok(true);
        }
        match self.context().writer.set_default(&overlay.owner, &mut overlay.revision, "/spec", spec).await {
            // The network need not wait for a webhook that is down.
            Err(error) if is_refusal(&error) => {
                tracing::warn!(error = explain(&error), "cannot write the defaults; retrying");
                Ok(false)
            }
            written => written.map(|()| true),
        }
    }

    async fn attach(&self, owner: &Owner, plan: &Plan) -> kube::Result<Option<Problem>> {
        let Err(error) = self.children.apply(owner, &attachment::render(owner, Some(plan.mtu))).await else {
            return Ok(None);
        };
        let mut message = error.into_refusal()?;
        if message.contains("404") || message.contains("could not find the requested resource") {
            message.push_str("; install Multus, which brings that kind");
        }
        Ok(Some(Problem::new("ApplyFailed", message)))
    }
}

impl Controller for Overlays {
    const KIND: ResourceKind = kinds::OVERLAY_NETWORK;
    const FINALIZER: &str = "hostedcluster.densityops.com/overlay";

    type Object = Value;
    type Status = Status;

    fn decode(_: &ObjectKey, object: &Value) -> Value {
        object.clone()
    }

    fn context(&self) -> &Context {
        &self.scope.context
    }

    fn is_synced(&self) -> bool {
        self.caches.is_synced() && self.children.is_synced() && self.publisher.is_synced()
    }

    fn forget(&self, key: &ObjectKey) {
        self.scope.triggers.forget(key);
    }

    /// A VNI is taken by writing the status.
    fn lock(&self) -> Option<&Mutex<()>> {
        Some(&self.lock)
    }

    async fn reconcile(&self, overlay: &mut Stored<Self>) -> kube::Result<Report<Self>> {
        let (id, fleet) = (SegmentId::of(&overlay.owner.key), self.fleet(&overlay.owner.key));
        let (mut applied, admitted) = self.admit(overlay, &id, &fleet).await?;
        let has_defaults = match &admitted {
            Ok(spec) => self.write_defaults(overlay, spec).await?,
            Err(_) => true,
        };
        // A spec that is refused changes nothing, and the last valid one is served on.
        let (wanted, mut problem) = (admitted.as_ref().ok().or(applied.as_ref()).cloned(), admitted.err());
        match wanted.as_ref().and_then(Plan::of) {
            Some(plan) => {
                overlay.set_finalizer(true, self.context()).await?;
                match self.attach(&overlay.owner, &plan).await? {
                    None => applied.clone_from(&wanted),
                    refusal => problem = problem.or(refusal),
                }
            }
            None => self.children.prune(&overlay.owner, |_, _| false).await?,
        }
        let unpublished = self.publisher.error.lock().clone();
        let problem =
            problem.or(unpublished.map(|why| Problem::new("ApplyFailed", format!("cannot tell the agents: {why}"))));
        let (is_applied, spec) =
            (applied.is_some(), applied.or(wanted).or_else(|| Spec::read(&overlay.object["spec"])));
        let outcome = Outcome { spec: spec.unwrap_or_default(), is_applied, problem };
        let status = outcome.into_status(&id, &fleet, &overlay.status, overlay.generation);
        let is_ready = status::ready(&status).is_some_and(|ready| ready.status == "True");
        Ok(Report { status, action: (!is_ready || !has_defaults).then_some(RECHECK) })
    }

    /// A node that is down, or has no agent, is not waited for. Its agent removes the links when it runs again.
    async fn finalize(&self, overlay: &mut Stored<Self>) -> kube::Result<Option<Report<Self>>> {
        let (id, fleet) = (SegmentId::of(&overlay.owner.key), self.fleet(&overlay.owner.key));
        let live = fleet.nodes.iter().filter(|node| !node.is_lost && fleet.agent(node).is_some_and(|pod| pod.is_ready));
        let Some((node, links)) = live.filter_map(|node| Some((node, fleet.links(node, &id)?))).next() else {
            return self.children.prune(&overlay.owner, |_, _| false).await.map(|()| None);
        };
        let cause = links.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
        let why = Problem::new(status::PROGRESSING, format!("node {} has yet to remove its links{cause}", node.name));
        Ok(Some(Report { status: status::unready(&overlay.status, why, overlay.generation), action: Some(RECHECK) }))
    }

    /// A refusal of rights must stay in the status, since that is what has them checked again.
    async fn blocked(&self, overlay: &Stored<Self>, why: Problem) -> kube::Result<Status> {
        let is_refused = status::ready(&overlay.status).is_some_and(|ready| ready.reason == NOT_PERMITTED);
        Ok(if is_refused { overlay.status.clone() } else { status::unready(&overlay.status, why, overlay.generation) })
    }

    fn events(before: &Status, now: &Status) -> Vec<Event> {
        status::events(before, now)
    }
}
