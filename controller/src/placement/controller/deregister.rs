//! Takes the endpoints that direct mode registered out of a Keystone that is no longer used.

use jiff::Timestamp;
use tombolo_api::{
    condition::Problem,
    field::given,
    placement::{admit::SERVICE_USER, spec::Spec, status::Status},
};

use super::{
    logins::Login,
    reconciler::{Reconciler, split_transient},
};
use crate::placement::{
    keystone::Access,
    progress::{PROGRESSING, Progress, Step},
};

pub enum Removal {
    Underway,
    Done,
    /// It is tried again.
    Failing(Problem),
    /// There is no login to do it with.
    Impossible(Problem),
}

impl Reconciler<'_> {
    /// From every Keystone. The spec may be invalid, or of the other mode.
    pub async fn deregister(&self, status: &Status) -> kube::Result<Removal> {
        let spec = Spec::decode(&self.object["spec"], &mut Vec::new());
        let read = async {
            let secret = given(&status.keystone_secret).or(given(&spec.keystone_secret)).unwrap_or_default();
            let admin = self.secret(secret).await?.admin()?;
            let bundle =
                spec.tls.as_ref().and_then(|tls| given(&tls.ca_bundle_secret_name)).filter(|_| admin.url.origin.is_tls);
            Ok(self.access(admin, self.ca_bundle(bundle).await?))
        };
        let current = split_transient(read.await)?;
        let newest = |Login { access, .. }| {
            current.iter().find(|it| it.admin.url == access.admin.url).cloned().unwrap_or(access)
        };
        let mut all: Vec<_> = self.logins().await?.into_iter().map(newest).collect();
        // A namespace's deletion takes the copies, and an earlier release made none.
        if all.is_empty() {
            all.extend(current.ok().or_else(|| self.all.registrations.remembered(self.owner)));
        }
        let Some(first) = all.first().cloned() else {
            return Ok(Removal::Impossible(Problem::new(
                "SecretMissing",
                "the Secrets to log in with are gone or invalid",
            )));
        };
        let user = given(&spec.service_user).unwrap_or(SERVICE_USER).to_owned();
        let work = async move {
            let mut outcome = Ok(());
            for access in all {
                outcome = outcome.and(access.deregister(&user).await);
            }
            outcome.into()
        };
        Ok(match self.all.registrations.poll(&first, "deregister", work) {
            None => Removal::Underway,
            Some(outcome) => outcome.service.map_or_else(Removal::Failing, |()| Removal::Done),
        })
    }

    /// Says what a deletion waits for, if anything.
    pub async fn leave_keystone(&self, status: &Status) -> kube::Result<Option<String>> {
        let since = self.metadata.deletion_timestamp.as_ref();
        let deadline = since.and_then(|since| since.0.checked_add(self.all.settings.keystone_deletion_timeout).ok());
        let open_until = deadline.filter(|deadline| Timestamp::now() < *deadline);
        Ok(match (self.deregister(status).await?, open_until) {
            // Even past the deadline, which may have gone by while the controller was down. A task takes a minute at most.
            (Removal::Underway, _) => Some("removing the endpoints from Keystone".to_owned()),
            (Removal::Failing(problem), Some(deadline)) => {
                Some(format!("trying until {deadline} to remove the endpoints: {}", problem.message))
            }
            (Removal::Failing(problem) | Removal::Impossible(problem), _) => {
                self.give_up(&problem.message).await;
                None
            }
            (Removal::Done, _) => None,
        })
    }

    /// For when the `current` Keystone lists Placement. An `old` one that fails is often gone for good, and harms no
    /// client of the new one, so it is tried for a while with no effect on the conditions.
    pub async fn move_out(&self, old: &Login, current: &Access, progress: &mut Progress) -> kube::Result<()> {
        let (from, to, moves) = (old.access.clone(), current.clone(), &self.all.moves);
        let task = format!("from {} to {}", from.admin.url, to.admin.url);
        match moves.poll(current, &task, async move { from.move_out(&to).await.into() }).map(|it| it.service) {
            None => {
                let message = format!("removing the endpoints from {}", old.access.admin.url);
                progress.fail(Step::KeystoneEndpoints, Problem::new(PROGRESSING, message));
                return Ok(());
            }
            Some(Err(_)) if moves.time_on_task(self.owner) < self.all.settings.keystone_deletion_timeout => {
                return Ok(());
            }
            Some(Err(problem)) => self.give_up(&format!("at {}, {}", old.access.admin.url, problem.message)).await,
            Some(Ok(())) => {}
        }
        self.delete_login(old).await?;
        moves.forget(self.owner);
        Ok(())
    }

    pub async fn give_up(&self, why: &str) {
        let message = format!("its endpoints may be left in Keystone, to be deleted by hand: {why}");
        // A namespace that is being deleted takes no Event.
        tracing::warn!("{message}");
        self.warn("EndpointsLeft", &message).await;
    }
}
