//! Gets Placement into Keystone and out again, through its operator or directly.

use kube::runtime::events::EventType;
use tombolo_api::field::given;
use tombolo_reconcile::{children::Rendered, events::event, health::Fault};

use super::{
    mariadb::wait_for,
    pass::{Halt, Pass, settle},
};
use crate::{
    inputs::Inputs,
    keystone::{Access, Registration, Report},
    render::Renderer,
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
    pub async fn ask_operator(&self, render: Renderer<'_>, serves: bool, progress: &mut Progress) -> kube::Result<()> {
        progress.record(Step::KeystoneService, self.request(&render.keystone_service()).await)?;
        if serves {
            progress.record(Step::KeystoneEndpoints, self.request(&render.keystone_endpoint()).await)?;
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
