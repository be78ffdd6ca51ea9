//! Takes the endpoints that direct mode registered out of a Keystone that is no longer used.

use kube::runtime::events::EventType;
use tombolo_api::field::given;
use tombolo_runtime::reconcile::legacy_health::Problem;

use super::{
    logins::Login,
    pass::{Pass, settle},
};
use crate::placement::{
    admit::SERVICE_USER,
    keystone::Access,
    render::Renderer,
    spec::Spec,
    status::{PROGRESSING, Progress, Status, Step, fault},
};

pub enum Withdrawal {
    Underway,
    Done,
    /// It is tried again.
    Failing(Problem),
    /// There is no login to do it with.
    Impossible(Problem),
}

impl Pass<'_> {
    /// From every Keystone. The spec may be invalid, or of the other mode.
    pub async fn withdraw(&self, status: &Status) -> kube::Result<Withdrawal> {
        let spec = Spec::decode(&self.object["spec"], &mut Vec::new());
        let read = async {
            let secret = given(&status.keystone_secret).or(given(&spec.keystone_secret)).unwrap_or_default();
            let admin = self.secret(secret).await?.admin()?;
            let bundle =
                spec.tls.as_ref().and_then(|tls| given(&tls.ca_bundle_secret_name)).filter(|_| admin.url.is_tls);
            Ok(self.access(admin, self.ca_bundle(bundle).await?))
        };
        let current = settle(read.await)?;
        let newest = |Login { access, .. }| {
            current.iter().find(|it| it.admin.url == access.admin.url).cloned().unwrap_or(access)
        };
        let mut all: Vec<_> = self.logins().await?.into_iter().map(newest).collect();
        // A namespace's deletion takes the copies, and an earlier release made none.
        if all.is_empty() {
            all.extend(current.ok().or_else(|| self.all.registrar.remembered(self.owner)));
        }
        let Some(first) = all.first().cloned() else {
            return Ok(Withdrawal::Impossible(fault(
                "SecretMissing",
                "the Secrets to log in with are gone or invalid",
            )));
        };
        let user = given(&spec.service_user).unwrap_or(SERVICE_USER).to_owned();
        let work = async move {
            let mut outcome = Ok(());
            for access in all {
                outcome = outcome.and(access.withdraw(&user).await);
            }
            outcome.into()
        };
        Ok(match self.all.registrar.report(&first, "withdraw", work) {
            None => Withdrawal::Underway,
            Some(report) => report.service.map_or_else(Withdrawal::Failing, |()| Withdrawal::Done),
        })
    }

    /// For when the `current` Keystone lists Placement. An `old` one that fails is often gone for good, and harms no
    /// client of the new one, so it is tried for a while with no effect on the conditions.
    pub async fn move_out(
        &self,
        render: Renderer<'_>,
        old: &Login,
        current: &Access,
        progress: &mut Progress,
    ) -> kube::Result<()> {
        let (from, to, mover) = (old.access.clone(), current.clone(), &self.all.mover);
        let task = format!("from {} to {}", from.admin.url, to.admin.url);
        match mover.report(current, &task, async move { from.move_out(&to).await.into() }).map(|it| it.service) {
            None => {
                let message = format!("removing the endpoints from {}", old.access.admin.url);
                progress.note::<()>(Step::KeystoneEndpoints, Err(fault(PROGRESSING, message)));
                return Ok(());
            }
            Some(Err(_)) if mover.time_on_task(self.owner) < self.all.settings.keystone_deletion_timeout => {
                return Ok(());
            }
            Some(Err(fault)) => self.give_up(&format!("at {}, {}", old.access.admin.url, fault.message)).await,
            Some(Ok(())) => {}
        }
        self.delete_login(render, old).await?;
        mover.forget(self.owner);
        Ok(())
    }

    pub async fn give_up(&self, why: &str) {
        let message = format!("its endpoints may be left in Keystone, to be deleted by hand: {why}");
        // A namespace that is being deleted takes no Event.
        tracing::warn!("{message}");
        self.tell(EventType::Warning, "EndpointsLeft", &message).await;
    }
}
