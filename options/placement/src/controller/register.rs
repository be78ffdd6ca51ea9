//! Gets Placement into Keystone and out again, through its operator or directly.

use kube::runtime::events::EventType;
use serde_json::json;
use tombolo_api::{dataplane::short_hash, field::given, value::ObjectKey};
use tombolo_reconcile::{
    children::Rendered,
    events::event,
    health::{Fault, text},
};

use super::{
    mariadb::wait_for,
    pass::{Halt, Pass, settle},
};
use crate::{
    inputs::Inputs,
    keystone::{Access, Registration, Report},
    kinds,
    render::{Renderer, operators},
    spec::Spec,
    status::{PROGRESSING, Progress, Status, Step, fault},
};

pub enum Withdrawal {
    Underway,
    Done,
    /// It is tried again.
    Failing(Fault),
    /// There is no login to do it with.
    Impossible(Fault),
}

impl Pass<'_> {
    /// The endpoints wait until there is something behind them.
    pub async fn ask_operator(
        &self,
        render: Renderer<'_>,
        inputs: &Inputs,
        serves: bool,
        progress: &mut Progress,
    ) -> kube::Result<()> {
        let (service, endpoint) = (render.keystone_service(), render.keystone_endpoint());
        let live = |child: &Rendered| self.all.children.get(child.kind, &child.key);
        let user = &render.plan.service_user;
        let new_user = (live(&service)["spec"]["serviceUser"] != **user).then(|| user.clone());
        let vacancy = self.vacancy(render, inputs, new_user, serves && live(&endpoint).is_null()).await;
        let Some(vacancy) = progress.record(Step::KeystoneService, vacancy)? else { return Ok(()) };
        progress.record(Step::KeystoneService, self.request(&service).await)?;
        if serves && progress.note(Step::KeystoneEndpoints, vacancy).is_some() {
            progress.record(Step::KeystoneEndpoints, self.request(&endpoint).await)?;
        }
        Ok(())
    }

    /// Fails if a new `user` is someone else's. The inner result says the same of the endpoints, if they are `new`.
    async fn vacancy(
        &self,
        render: Renderer<'_>,
        inputs: &Inputs,
        user: Option<String>,
        are_new: bool,
    ) -> Result<Result<(), Fault>, Halt> {
        if user.is_none() && !are_new {
            return Ok(Ok(()));
        }
        let keystone = self.list(kinds::KEYSTONE_API, "").await?.pop().unwrap_or_default();
        let secret = self.secret(text(&keystone["spec"]["secret"])).await?;
        let access = Access {
            owner: self.owner.clone(),
            admin: secret.admin_of_operator(&keystone["spec"], &inputs.identity)?,
            ca_bundle: self.ca_bundle(render.plan.ca_bundle.as_deref()).await?,
        };
        let task = short_hash(json!([inputs.salt, user, are_new, access.admin.password]).to_string().as_bytes());
        let actor = access.clone();
        let report = self
            .all
            .registrar
            .report(&access, &task, async move { actor.check_vacant(user.as_deref(), are_new).await });
        let Report { service, endpoints } =
            report.ok_or_else(|| fault(PROGRESSING, "asking Keystone what is taken"))?;
        Ok(service.map(|()| endpoints.unwrap_or(Ok(())))?)
    }

    /// A stored KeystoneService may have an owner, and a spec that is invalid is not applied.
    pub async fn keep_keystone_service(&self) -> kube::Result<()> {
        let key = ObjectKey::new(&self.owner.key.namespace, operators::NAME);
        let is_owned = !self.all.children.get(kinds::KEYSTONE_SERVICE, &key)["metadata"]["ownerReferences"].is_null();
        if is_owned && let Some(live) = self.read(kinds::KEYSTONE_SERVICE, &key.name).await? {
            let outcome = settle(self.disown(kinds::KEYSTONE_SERVICE, live, json!({})).await)?;
            outcome.err().inspect(|fault| tracing::warn!("{}", fault.message));
        }
        Ok(())
    }

    async fn request(&self, child: &Rendered) -> Result<(), Halt> {
        Ok(wait_for(&self.apply(child).await?, child.kind.name, "Ready", "WaitingForKeystone")?)
    }

    pub fn register(
        &self,
        render: Renderer<'_>,
        inputs: &Inputs,
        access: &Access,
        serves: bool,
        progress: &mut Progress,
    ) {
        let registration = Registration {
            access: access.clone(),
            user: render.plan.service_user.clone(),
            password: inputs.password.as_str().to_owned(),
            urls: serves.then(|| render.plan.endpoints.each_ref().map(|it| (it.interface, it.url.clone()))),
        };
        let (hash, stored) = (registration.hash(&inputs.salt), &mut progress.status.hashes().keystone);
        let report = self.all.registrar.report(access, &hash, async move { registration.run().await });
        // After a restart, what was registered counts until Keystone has been asked again.
        let assumed = || {
            (stored.as_ref() == Some(&hash)).then(|| Report { service: Ok(()), endpoints: serves.then_some(Ok(())) })
        };
        let report =
            report.or_else(assumed).unwrap_or_else(|| Err(fault(PROGRESSING, "registering in Keystone")).into());
        *stored = report.fault().is_none().then_some(hash);
        progress.note(Step::KeystoneService, report.service);
        progress.steps.extend(report.endpoints.map(|outcome| (Step::KeystoneEndpoints, outcome)));
    }

    /// Removes what direct mode registered. The spec may be invalid, or of the other mode.
    pub async fn withdraw(&self, status: &Status) -> kube::Result<Withdrawal> {
        let spec = Spec::decode(&self.object["spec"], &mut Vec::new());
        let read = async {
            let secret = given(&status.keystone_secret).or(given(&spec.keystone_secret)).unwrap_or_default();
            let admin = self.secret(secret).await?.admin()?;
            let bundle =
                spec.tls.as_ref().and_then(|tls| given(&tls.ca_bundle_secret_name)).filter(|_| admin.url.is_tls);
            Ok(Access { owner: self.owner.clone(), ca_bundle: self.ca_bundle(bundle).await?, admin })
        };
        let access = match settle(read.await)?.or_else(|fault| self.all.registrar.remembered(self.owner).ok_or(fault)) {
            Ok(access) => access,
            Err(unread) => {
                return Ok(Withdrawal::Impossible(fault(
                    unread.reason,
                    "the Secrets to log in with are gone or invalid",
                )));
            }
        };
        let actor = access.clone();
        Ok(match self.all.registrar.report(&access, "withdraw", async move { actor.withdraw().await.into() }) {
            None => Withdrawal::Underway,
            Some(report) => report.service.map_or_else(Withdrawal::Failing, |()| Withdrawal::Done),
        })
    }

    pub async fn give_up(&self, why: &str) {
        let message = format!("its endpoints may be left in Keystone, to be deleted by hand: {why}");
        // A namespace that is being deleted takes no Event.
        tracing::warn!("{message}");
        self.tell(EventType::Warning, "EndpointsLeft", &message).await;
    }

    pub async fn tell(&self, type_: EventType, reason: &str, message: &str) {
        self.shell.publish(self.owner, event(type_, "Observe", reason, message)).await;
    }
}
