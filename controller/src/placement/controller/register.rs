//! Gets Placement into Keystone, through its operator or directly.

use kube::api::ObjectMeta;
use tombolo_api::{condition::Problem, kinds, value::ObjectKey};
use tombolo_runtime::{cluster::Metadata, reconcile::children::Rendered};

use super::reconciler::{Reconciler, StepError, split_transient};
use crate::placement::{
    inputs::Inputs,
    keystone::{Access, Outcome, Registration, Scope},
    openstack::{EndpointSpec, KeystoneApi, Resource, ServiceSpec, Spec},
    progress::{PROGRESSING, Progress, Step},
    render::{Renderer, operators},
};

/// How far the pods are.
#[derive(Clone, Copy)]
pub struct Serving {
    /// The endpoints wait until there is something behind them.
    pub has_begun: bool,
    /// No pod with the present configuration is ready yet, so a new password would lock out all that can serve.
    pub is_left_to_old_pods: bool,
}

impl Reconciler<'_> {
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
        let outcome = self.poll(registration, &inputs.salt, progress);
        if progress.note(Step::KeystoneService, outcome.service).is_none()
            || progress.record(Step::KeystoneService, self.save_login(render, access, &inputs.salt).await)?.is_none()
        {
            return Ok(());
        }
        match (outcome.endpoints.and_then(|outcome| progress.note(Step::KeystoneEndpoints, outcome)), old.first()) {
            // Old pods still check tokens in the old Keystone, so its clients can use them.
            (Some(()), Some(old)) if !serving.is_left_to_old_pods => self.move_out(old, access, progress).await,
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
        let asked_before = self.operator_object::<ServiceSpec>().map(|service| service.spec);
        let scope = Scope::ForOperator {
            is_new_user: asked_before.as_ref().is_none_or(|spec| spec.service_user != render.plan.service_user),
            are_new_endpoints: serving.has_begun && self.operator_object::<EndpointSpec>().is_none(),
        };
        let outcome = self.poll(registration(render, inputs, access, serving, scope), &inputs.salt, progress);
        if progress.note(Step::KeystoneService, outcome.service).is_none() {
            return Ok(());
        }
        let earlier = asked_before.as_ref().map(|spec| spec.service_description.as_str());
        let service =
            render.keystone_service(outcome.description.as_deref().or(earlier).unwrap_or(operators::DESCRIPTION));
        progress.record(Step::KeystoneService, self.request::<ServiceSpec>(&service).await)?;
        if serving.has_begun && progress.note(Step::KeystoneEndpoints, outcome.endpoints.unwrap_or(Ok(()))).is_some() {
            progress
                .record(Step::KeystoneEndpoints, self.request::<EndpointSpec>(&render.keystone_endpoint()).await)?;
        }
        Ok(())
    }

    async fn access_of_operator(&self, render: Renderer<'_>, inputs: &Inputs) -> Result<Access, StepError> {
        let keystone: KeystoneApi = self.list(kinds::KEYSTONE_API, "").await?.pop().unwrap_or_default();
        let secret = self.secret(&keystone.spec.secret).await?;
        let admin = secret.admin_of_operator(keystone.spec, &inputs.identity)?;
        Ok(self.access(admin, self.ca_bundle(render.plan.ca_bundle.as_deref()).await?))
    }

    /// The latest outcome of `registration`, which is run if that is due.
    fn poll(&self, registration: Registration, salt: &str, progress: &mut Progress) -> Outcome {
        let (hash, stored) = (registration.hash(salt), &mut progress.status.hashes().keystone);
        let endpoints = match registration.scope {
            Scope::Direct { urls: None } => None,
            _ => Some(Ok(())),
        };
        // After a restart, what was registered counts until Keystone has been asked again. What was vacant does not.
        let is_lasting = !matches!(registration.scope, Scope::ForOperator { is_new_user, are_new_endpoints } if is_new_user || are_new_endpoints);
        let assumed = (is_lasting && stored.as_ref() == Some(&hash)).then_some(Outcome {
            service: Ok(()),
            endpoints,
            description: None,
        });
        let access = registration.access.clone();
        let outcome = self.all.registrations.poll(&access, &hash, registration.run());
        let outcome =
            outcome.or(assumed).unwrap_or_else(|| Err(Problem::new(PROGRESSING, "registering in Keystone")).into());
        *stored = outcome.problem().is_none().then_some(hash);
        outcome
    }

    /// A stored KeystoneService may have an owner, and a spec that is invalid is not applied.
    pub async fn keep_keystone_service(&self) -> kube::Result<()> {
        let is_owned = self.operator_object::<ServiceSpec>().is_some_and(|it| it.metadata.owner_references.is_some());
        if is_owned && let Some(live) = self.read::<Metadata>(kinds::KEYSTONE_SERVICE, operators::NAME).await? {
            let outcome =
                split_transient(self.disown(kinds::KEYSTONE_SERVICE, &live.metadata, ObjectMeta::default()).await)?;
            outcome.err().inspect(|problem| tracing::warn!("{}", problem.message));
        }
        Ok(())
    }

    /// Our KeystoneService or KeystoneEndpoint, as last seen.
    pub fn operator_object<S: Spec>(&self) -> Option<Resource<S>> {
        self.all.children.get(&ObjectKey::new(&self.owner.key.namespace, operators::NAME))
    }

    async fn request<S: Spec>(&self, child: &Rendered) -> Result<(), StepError> {
        Ok(self.apply::<Resource<S>>(child).await?.wait_for("Ready", "WaitingForKeystone")?)
    }
}

fn registration(render: Renderer<'_>, inputs: &Inputs, access: Access, serving: Serving, scope: Scope) -> Registration {
    let (user, password) = (render.plan.service_user.clone(), inputs.password.as_str().to_owned());
    Registration { access, user, password, keeps_password: serving.is_left_to_old_pods, scope }
}
