//! Makes Keystone hold Placement's user, service and endpoints.

use serde::Serialize;
use tombolo_api::{condition::Problem, dataplane::short_hash};

use super::{
    access::Access,
    entity::{Entity, UserOptions},
    session::{LOGIN_REFUSED, PLACEMENT, Session},
};
use crate::placement::{inputs::Admin, progress::PROGRESSING, render::operators::DESCRIPTION};

const MAX_DESCRIPTION: usize = 4096;
const USER_TAKEN: &str = "UserTaken";

/// What Keystone should hold.
pub struct Registration {
    pub access: Access,
    pub user: String,
    pub password: String,
    /// While only pods with an earlier password can serve.
    pub keeps_password: bool,
    pub scope: Scope,
}

#[derive(Serialize)]
pub enum Scope {
    /// The URLs are by interface. `None` leaves the endpoints as they are.
    Direct { urls: Option<[(&'static str, String); 2]> },
    /// The Keystone operator makes whatever user it is told of an admin, and overwrites and later deletes whatever
    /// endpoints it finds. So what is new to it must be nobody else's.
    ForOperator { is_new_user: bool, are_new_endpoints: bool },
}

#[derive(Clone)]
pub struct Outcome {
    pub service: Result<(), Problem>,
    /// `None` if they were not looked at.
    pub endpoints: Option<Result<(), Problem>>,
    /// That of a service which the Keystone operator is about to take up, and would otherwise rewrite.
    pub description: Option<String>,
}

impl Outcome {
    /// Not after a wrong password: Keystone may lock that user out.
    pub fn is_worth_a_quick_retry(&self) -> bool {
        self.problem().is_some_and(|problem| ![LOGIN_REFUSED, USER_TAKEN].contains(&problem.reason))
    }

    pub fn problem(&self) -> Option<&Problem> {
        [Some(&self.service), self.endpoints.as_ref()].into_iter().flatten().find_map(|part| part.as_ref().err())
    }
}

impl From<Result<(), Problem>> for Outcome {
    fn from(service: Result<(), Problem>) -> Self {
        Self { service, endpoints: None, description: None }
    }
}

impl Registration {
    pub fn hash(&self, salt: &str) -> String {
        let Admin { url, user, password, project, user_domain, project_domain, .. } = &self.access.admin;
        let login = (url.to_string(), user, password, project, user_domain, project_domain);
        let access = (login, &self.access.ca_bundle, self.access.mark(), &self.access.cluster.restored_from);
        let all = (salt, access, &self.user, &self.password, self.keeps_password, &self.scope);
        short_hash(&serde_json::to_vec(&all).unwrap_or_default())
    }

    pub async fn run(self) -> Outcome {
        self.register().await.unwrap_or_else(|problem| Err(problem).into())
    }

    /// An error is that of the service.
    async fn register(&self) -> Result<Outcome, Problem> {
        let (session, mut outcome) = (&self.access.log_in().await?, Outcome::from(Ok(())));
        match &self.scope {
            Scope::Direct { urls } => {
                check_region(session, &self.access.admin.region).await?;
                self.ensure_role(session, &self.ensure_user(session).await?).await?;
                let services = self.ensure_service(session).await?;
                if let Some(urls) = urls {
                    outcome.endpoints = Some(self.ensure_endpoints(session, &services, urls).await);
                }
            }
            Scope::ForOperator { is_new_user, are_new_endpoints } => {
                self.prepare_user(session, *is_new_user).await?;
                if *is_new_user {
                    outcome.description = described_service(session).await?;
                }
                outcome.endpoints =
                    Some(if *are_new_endpoints { self.check_endpoints_vacant(session).await } else { Ok(()) });
            }
        }
        Ok(outcome)
    }

    /// The Keystone operator takes a user that exists, and never sets its password. So we make the user first: it then
    /// has our mark, and its password is ours to change.
    async fn prepare_user(&self, session: &Session, is_new: bool) -> Result<(), Problem> {
        if is_new
            && let Some(user) = session.find("user", &Entity::in_default_domain(&self.user)).await?.pop()
            && !self.access.made(&user)
        {
            return Err(self.user_taken(&user, ";"));
        }
        let user = self.ensure_user(session).await?;
        if self.access.made(&user) { self.ensure_role(session, &user).await } else { Ok(()) }
    }

    /// Returns the user. One that we did not make is only checked.
    async fn ensure_user(&self, session: &Session) -> Result<Entity, Problem> {
        let (mark, password) = (self.access.mark(), Some(self.password.clone()));
        let options = Some(UserOptions {
            ignore_change_password_upon_first_use: true,
            ignore_password_expiry: true,
            ignore_lockout_failure_attempts: true,
        });
        let new =
            Entity { password: password.clone(), options, mark: mark.clone(), ..Entity::in_default_domain(&self.user) };
        let user = session.find_or_create("user", new).await?;
        if self.access.made(&user) {
            session.update("user", &user, Entity { enabled: Some(true), mark, ..Entity::default() }).await?;
            if !self.keeps_password && !session.accepts(&user, &self.password).await? {
                session.update("user", &user, Entity { password, ..Entity::default() }).await?;
            }
        } else if !session.accepts(&user, &self.password).await? {
            return Err(
                self.user_taken(&user, ", and does not have the password in spec.secret; make the two agree, or")
            );
        }
        Ok(user)
    }

    /// The role `service` is enough to check tokens.
    async fn ensure_role(&self, session: &Session, user: &Entity) -> Result<(), Problem> {
        let project = session.find_or_create("project", Entity::in_default_domain("service")).await?;
        let role =
            session.find_or_create("role", Entity { name: Some("service".to_owned()), ..Entity::default() }).await?;
        match session.has_role(&project, user, &role).await? {
            true => Ok(()),
            false if self.access.made(user) => session.grant(&project, user, &role).await,
            false => {
                Err(self.user_taken(user, ", and lacks the role service in the project service; give it that, or"))
            }
        }
    }

    fn user_taken(&self, user: &Entity, detail: &str) -> Problem {
        let (name, advice) = (&self.user, self.access.takeover_advice(user));
        let message = format!(
            "Keystone's user {name} was not made for this PlacementAPI{detail} change spec.serviceUser{advice}"
        );
        Problem::new(USER_TAKEN, message)
    }

    /// Returns them all. The first is enabled.
    async fn ensure_service(&self, session: &Session) -> Result<Vec<Entity>, Problem> {
        let mut all = session.placement_services().await?;
        if all.is_empty() {
            let [service_type, name, description] = [PLACEMENT, PLACEMENT, DESCRIPTION].map(|it| Some(it.to_owned()));
            let new = Entity { service_type, name, description, mark: self.access.mark(), ..Entity::default() };
            let made = session.create("service", &new).await?;
            all = session.placement_services().await?;
            if all.len() > 1 {
                // Another region made one at the same moment.
                session.delete("service", &made).await?;
                all = session.placement_services().await?;
            }
        }
        let first = all.first().ok_or_else(|| Problem::new(PROGRESSING, "Keystone does not list the service yet"))?;
        check_may_enable(first)?;
        session.update("service", first, Entity { enabled: Some(true), ..Entity::default() }).await?;
        Ok(all)
    }

    async fn ensure_endpoints(
        &self,
        session: &Session,
        services: &[Entity],
        urls: &[(&str, String)],
    ) -> Result<(), Problem> {
        let (all, region) = (session.endpoints_of(services).await?, &self.access.admin.region);
        for (interface, url) in urls {
            let (mut ours, others): (Vec<_>, Vec<_>) =
                all.iter().filter(|it| it.has_interface(interface)).partition(|it| self.access.made(it));
            let rival = others.iter().find(|it| it.is_in(region) && it.is_enabled());
            let wanted = Entity {
                service_id: services.first().and_then(|service| service.id.clone()),
                region_id: Some(region.clone()),
                interface: Some((*interface).to_owned()),
                url: Some(url.clone()),
                enabled: Some(true),
                mark: self.access.mark(),
                ..Entity::default()
            };
            let is_our_url = |other: &String| other.trim_end_matches('/') == url.trim_end_matches('/');
            match (ours.pop(), rival) {
                (Some(endpoint), _) if rival.is_none() || endpoint.is_in(region) => {
                    session.update("endpoint", endpoint, wanted).await?;
                }
                (_, None) => drop(session.create("endpoint", &wanted).await?),
                // Someone has registered this very URL by hand, and it stays theirs.
                (None, Some(rival)) if rival.url.as_ref().is_some_and(is_our_url) => {}
                (_, Some(rival)) => {
                    let message = format!(
                        "this region has another {interface} endpoint for placement, and clients would choose at random; \
                         see openstack endpoint list --service placement, and delete it if it is out of use{}",
                        self.access.takeover_advice(rival)
                    );
                    return Err(Problem::new("EndpointTaken", message));
                }
            }
            for duplicate in ours {
                session.delete("endpoint", duplicate).await?;
            }
        }
        Ok(())
    }

    async fn check_endpoints_vacant(&self, session: &Session) -> Result<(), Problem> {
        let (all, region) =
            (session.endpoints_of(&session.placement_services().await?).await?, &self.access.admin.region);
        let is_here = |it: &Entity| region.is_empty() || it.is_in(region);
        let message = "this region has other endpoints for placement, which the Keystone operator would take over; \
                       see openstack endpoint list --service placement, and delete them if they are out of use";
        let is_taken = all.iter().any(|it| is_here(it) && !it.has_interface("admin") && !self.access.made(it));
        if is_taken { Err(Problem::new("EndpointTaken", message)) } else { Ok(()) }
    }
}

/// The pods check tokens at the internal endpoint of Keystone in their region.
async fn check_region(session: &Session, region: &str) -> Result<(), Problem> {
    let endpoints = session.endpoints_of(&session.services("identity").await?).await?;
    let is_listed = endpoints.iter().any(|it| it.is_in(region) && it.has_interface("internal") && it.is_enabled());
    let message = "Keystone lists no internal endpoint of its own in the OS_REGION_NAME of spec.keystoneSecret";
    if is_listed { Ok(()) } else { Err(Problem::new("RegionMissing", message)) }
}

/// The description of the service that the Keystone operator would find, by type and name, and enable.
async fn described_service(session: &Session) -> Result<Option<String>, Problem> {
    let all = session.placement_services().await?;
    let Some(found) = all.into_iter().find(|it| it.name.as_deref() == Some(PLACEMENT)) else { return Ok(None) };
    check_may_enable(&found)?;
    Ok(Some(found.description.unwrap_or_default().chars().take(MAX_DESCRIPTION).collect()))
}

fn check_may_enable(service: &Entity) -> Result<(), Problem> {
    let message = "Keystone's service placement is disabled, and tombolo did not make it; enable it or delete it";
    if service.is_enabled() || service.mark.is_some() { Ok(()) } else { Err(Problem::new("ServiceDisabled", message)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_password_is_not_soon_tried_again() {
        let is_retried = |reason| Outcome::from(Err(Problem::new(reason, ""))).is_worth_a_quick_retry();
        assert_eq!([LOGIN_REFUSED, USER_TAKEN, "KeystoneUnreachable"].map(is_retried), [false, false, true]);
    }
}
