//! Gets Placement into Keystone, through its operator or directly.

use serde_json::json;
use tombolo_api::value::ObjectKey;
use tombolo_runtime::reconcile::{children::Rendered, legacy_health::text};

use super::{
    mariadb::wait_for,
    pass::{Halt, Pass, settle},
};
use crate::placement::{
    inputs::Inputs,
    keystone::{Access, Registration, Report, Scope},
    kinds,
    render::{Renderer, operators},
    status::{PROGRESSING, Progress, Step, fault},
};

/// How far the pods are.
#[derive(Clone, Copy)]
pub struct Serving {
    /// The endpoints wait until there is something behind them.
    pub has_begun: bool,
    /// No pod with the present configuration is ready yet, so a new password would lock out all that can serve.
    pub is_left_to_old_pods: bool,
}

impl Pass<'_> {
    pub async fn register(
        &self,
        render: Renderer<'_>,
        inputs: &Inputs,
        access: &Access,
        serving: Serving,
        progress: &mut Progress,
    ) -> kube::Result<()> {
        let logins = self.logins().await?;
        let (saved, old): (Vec<_>, Vec<_>) = logins.iter().partition(|it| it.access.admin.url == access.admin.url);
        // No endpoint is made before the way to remove it is saved.
        let urls = (serving.has_begun && !saved.is_empty())
            .then(|| render.plan.endpoints.each_ref().map(|it| (it.interface, it.url.clone())));
        let registration = registration(render, inputs, access.clone(), serving, Scope::Direct { urls });
        let report = self.report(registration, &inputs.salt, progress);
        if progress.note(Step::KeystoneService, report.service).is_none()
            || progress.record(Step::KeystoneService, self.save_login(render, access, &inputs.salt).await)?.is_none()
        {
            return Ok(());
        }
        match (report.endpoints.and_then(|outcome| progress.note(Step::KeystoneEndpoints, outcome)), old.first()) {
            // Old pods still check tokens in the old Keystone, so its clients can use them.
            (Some(()), Some(old)) if !serving.is_left_to_old_pods => self.move_out(render, old, access, progress).await,
            _ => Ok(()),
        }
    }

    pub async fn ask_operator(
        &self,
        render: Renderer<'_>,
        inputs: &Inputs,
        serving: Serving,
        progress: &mut Progress,
    ) -> kube::Result<()> {
        let access = self.access_of_operator(render, inputs).await;
        let Some(access) = progress.record(Step::KeystoneService, access)? else { return Ok(()) };
        let live = |kind| self.all.children.legacy_get(kind, &render.beside(operators::NAME))["spec"].take();
        let (asked_before, endpoint) = (live(kinds::KEYSTONE_SERVICE), render.keystone_endpoint());
        let scope = Scope::ForOperator {
            is_new_user: asked_before["serviceUser"] != *render.plan.service_user,
            are_new_endpoints: serving.has_begun && live(kinds::KEYSTONE_ENDPOINT).is_null(),
        };
        let report = self.report(registration(render, inputs, access, serving, scope), &inputs.salt, progress);
        if progress.note(Step::KeystoneService, report.service).is_none() {
            return Ok(());
        }
        let earlier = asked_before.is_object().then(|| text(&asked_before["serviceDescription"]));
        let service =
            render.keystone_service(report.description.as_deref().or(earlier).unwrap_or(operators::DESCRIPTION));
        progress.record(Step::KeystoneService, self.request(&service).await)?;
        if serving.has_begun && progress.note(Step::KeystoneEndpoints, report.endpoints.unwrap_or(Ok(()))).is_some() {
            progress.record(Step::KeystoneEndpoints, self.request(&endpoint).await)?;
        }
        Ok(())
    }

    async fn access_of_operator(&self, render: Renderer<'_>, inputs: &Inputs) -> Result<Access, Halt> {
        let keystone = self.list(kinds::KEYSTONE_API, "").await?.pop().unwrap_or_default();
        let secret = self.secret(text(&keystone["spec"]["secret"])).await?;
        let admin = secret.admin_of_operator(&keystone["spec"], &inputs.identity)?;
        Ok(self.access(admin, self.ca_bundle(render.plan.ca_bundle.as_deref()).await?))
    }

    /// The last word on `registration`, which is run if that is due.
    fn report(&self, registration: Registration, salt: &str, progress: &mut Progress) -> Report {
        let (hash, stored) = (registration.hash(salt), &mut progress.status.hashes().keystone);
        let endpoints = match registration.scope {
            Scope::Direct { urls: None } => None,
            _ => Some(Ok(())),
        };
        // After a restart, what was registered counts until Keystone has been asked again. What was vacant does not.
        let is_lasting = !matches!(registration.scope, Scope::ForOperator { is_new_user, are_new_endpoints } if is_new_user || are_new_endpoints);
        let assumed = (is_lasting && stored.as_ref() == Some(&hash)).then_some(Report {
            service: Ok(()),
            endpoints,
            description: None,
        });
        let access = registration.access.clone();
        let report = self.all.registrar.report(&access, &hash, async move { registration.run().await });
        let report = report.or(assumed).unwrap_or_else(|| Err(fault(PROGRESSING, "registering in Keystone")).into());
        *stored = report.fault().is_none().then_some(hash);
        report
    }

    /// A stored KeystoneService may have an owner, and a spec that is invalid is not applied.
    pub async fn keep_keystone_service(&self) -> kube::Result<()> {
        let key = ObjectKey::new(&self.owner.key.namespace, operators::NAME);
        let is_owned =
            !self.all.children.legacy_get(kinds::KEYSTONE_SERVICE, &key)["metadata"]["ownerReferences"].is_null();
        if is_owned && let Some(live) = self.read(kinds::KEYSTONE_SERVICE, &key.name).await? {
            let outcome = settle(self.disown(kinds::KEYSTONE_SERVICE, live, json!({})).await)?;
            outcome.err().inspect(|fault| tracing::warn!("{}", fault.message));
        }
        Ok(())
    }

    async fn request(&self, child: &Rendered) -> Result<(), Halt> {
        Ok(wait_for(&self.apply(child).await?, child.kind.name, "Ready", "WaitingForKeystone")?)
    }
}

fn registration(render: Renderer<'_>, inputs: &Inputs, access: Access, serving: Serving, scope: Scope) -> Registration {
    let (user, password) = (render.plan.service_user.clone(), inputs.password.as_str().to_owned());
    Registration { access, user, password, keeps_password: serving.is_left_to_old_pods, scope }
}
