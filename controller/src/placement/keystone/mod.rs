//! Our dealings with Keystone. What we make there is marked, so each run can start from what it finds.

mod http;
mod mark;
mod session;
mod user;

use mark::MARK;
pub use mark::{CLUSTER_ANNOTATION, Cluster};
use serde::Serialize;
use serde_json::{Value, json};
use session::Session;
use tombolo_api::dataplane::short_hash;
use tombolo_runtime::reconcile::{
    legacy_health::{Problem, text},
    owner::Owner,
};
use user::identity;

use crate::placement::{
    inputs::Admin,
    render::operators::DESCRIPTION,
    status::{PROGRESSING, fault},
};

/// The type of the service.
const PLACEMENT: &str = "placement";
const MAX_DESCRIPTION: usize = 4096;
const LOGIN_REFUSED: &str = "LoginRefused";
const USER_TAKEN: &str = "UserTaken";

/// Who acts, for which PlacementAPI.
#[derive(Clone)]
pub struct Access {
    pub owner: Owner,
    pub cluster: Cluster,
    pub admin: Admin,
    pub ca_bundle: Option<String>,
}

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
pub struct Report {
    pub service: Result<(), Problem>,
    /// `None` if they were not looked at.
    pub endpoints: Option<Result<(), Problem>>,
    /// That of a service which the Keystone operator is about to take up, and would otherwise rewrite.
    pub description: Option<String>,
}

impl Report {
    /// Not after a wrong password: Keystone may lock that user out.
    pub fn is_worth_a_quick_retry(&self) -> bool {
        self.fault().is_some_and(|fault| ![LOGIN_REFUSED, USER_TAKEN].contains(&fault.reason))
    }

    pub fn fault(&self) -> Option<&Problem> {
        [Some(&self.service), self.endpoints.as_ref()].into_iter().flatten().find_map(|part| part.as_ref().err())
    }
}

impl From<Result<(), Problem>> for Report {
    fn from(service: Result<(), Problem>) -> Self {
        Self { service, endpoints: None, description: None }
    }
}

impl Access {
    /// Removes our endpoints. The service and the user stay, since other regions may share them. The user no longer
    /// names this cluster, so that the PlacementAPI can be applied in another.
    pub async fn withdraw(&self, user: &str) -> Result<(), Problem> {
        let session = Session::open(self).await?;
        for endpoint in self.own_endpoints(&session).await? {
            session.delete("endpoint", &endpoint).await?;
        }
        for user in session.list("user", &identity(user)).await?.iter().filter(|user| self.holds(user)) {
            let mut mark = user[MARK].clone();
            mark["cluster"] = Value::Null;
            session.update("user", user, json!({MARK: mark})).await?;
        }
        Ok(())
    }

    /// Removes our endpoints, but for those that `next` has too: two URLs may lead to one Keystone.
    pub async fn move_out(&self, next: &Self) -> Result<(), Problem> {
        let in_use = next.own_endpoints(&Session::open(next).await?).await?;
        let session = Session::open(self).await?;
        for endpoint in self.own_endpoints(&session).await? {
            if in_use.iter().all(|it| it["id"] != endpoint["id"]) {
                session.delete("endpoint", &endpoint).await?;
            }
        }
        Ok(())
    }

    async fn own_endpoints(&self, session: &Session) -> Result<Vec<Value>, Problem> {
        let all = endpoints_of(session, &services(session).await?).await?;
        Ok(all.into_iter().filter(|endpoint| self.holds(endpoint)).collect())
    }

    async fn check_endpoints_vacant(&self, session: &Session) -> Result<(), Problem> {
        let all = endpoints_of(session, &services(session).await?).await?;
        let is_here = |it: &Value| self.admin.region.is_empty() || it["region_id"] == self.admin.region;
        let message = "this region has other endpoints for placement, which the Keystone operator would take over; \
                       see openstack endpoint list --service placement, and delete them if they are out of use";
        let is_taken = all.iter().any(|it| is_here(it) && it["interface"] != "admin" && !self.made(it));
        if is_taken { Err(fault("EndpointTaken", message)) } else { Ok(()) }
    }
}

impl Registration {
    pub fn hash(&self, salt: &str) -> String {
        let Admin { url, user, password, project, user_domain, project_domain, .. } = &self.access.admin;
        let login = json!([url.to_string(), user, password, project, user_domain, project_domain]);
        let access = json!([login, self.access.ca_bundle, self.access.mark(), self.access.cluster.restored_from]);
        let all = json!([salt, access, self.user, self.password, self.keeps_password, self.scope]);
        short_hash(all.to_string().as_bytes())
    }

    pub async fn run(&self) -> Report {
        let mut description = None;
        let both = async {
            let session = Session::open(&self.access).await?;
            let endpoints = match &self.scope {
                Scope::Direct { urls } => {
                    check_region(&session, &self.access.admin.region).await?;
                    self.ensure_role(&session, &self.ensure_user(&session).await?).await?;
                    let services = ensure_service(&session, self.access.mark()).await?;
                    let Some(urls) = urls else { return Ok(None) };
                    self.ensure_endpoints(&session, &services, urls).await
                }
                Scope::ForOperator { is_new_user, are_new_endpoints } => {
                    self.prepare_user(&session, *is_new_user).await?;
                    if *is_new_user {
                        description = described_service(&session).await?;
                    }
                    if *are_new_endpoints { self.access.check_endpoints_vacant(&session).await } else { Ok(()) }
                }
            };
            Ok(Some(endpoints))
        };
        match both.await {
            Ok(endpoints) => Report { service: Ok(()), endpoints, description },
            Err(fault) => Err(fault).into(),
        }
    }

    /// The Keystone operator takes a user that exists, and never sets its password. So we make the user first: it then
    /// has our mark, and its password is ours to change.
    async fn prepare_user(&self, session: &Session, is_new: bool) -> Result<(), Problem> {
        if is_new
            && let Some(user) = session.list("user", &identity(&self.user)).await?.pop()
            && !self.access.made(&user)
        {
            return Err(self.taken(&user, ";"));
        }
        let user = self.ensure_user(session).await?;
        if self.access.made(&user) { self.ensure_role(session, &user).await } else { Ok(()) }
    }

    async fn ensure_endpoints(
        &self,
        session: &Session,
        services: &[Value],
        urls: &[(&str, String)],
    ) -> Result<(), Problem> {
        let (all, region) = (endpoints_of(session, services).await?, &self.access.admin.region);
        let service = services.first().map(|service| &service["id"]);
        for (interface, url) in urls {
            let (mut ours, others): (Vec<_>, Vec<_>) =
                all.iter().filter(|it| it["interface"] == *interface).partition(|it| self.access.made(it));
            let rival = others.iter().find(|it| it["region_id"] == *region && it["enabled"] != false);
            let fields = json!({"service_id": service, "region_id": region, "interface": interface, "url": url, "enabled": true, MARK: self.access.mark()});
            match (ours.pop(), rival) {
                (Some(endpoint), _) if rival.is_none() || endpoint["region_id"] == *region => {
                    session.update("endpoint", endpoint, fields).await?;
                }
                (_, None) => drop(session.create("endpoint", fields).await?),
                // Someone has registered this very URL by hand, and it stays theirs.
                (None, Some(rival)) if text(&rival["url"]).trim_end_matches('/') == url.trim_end_matches('/') => {}
                (_, Some(rival)) => {
                    let message = format!(
                        "this region has another {interface} endpoint for placement, and clients would choose at random; \
                         see openstack endpoint list --service placement, and delete it if it is out of use{}",
                        self.access.takeover_advice(rival)
                    );
                    return Err(fault("EndpointTaken", message));
                }
            }
            for twin in ours {
                session.delete("endpoint", twin).await?;
            }
        }
        Ok(())
    }
}

/// The pods check tokens at the internal endpoint of Keystone in their region.
async fn check_region(session: &Session, region: &str) -> Result<(), Problem> {
    let keystones = session.list("service", &[("type", "identity")]).await?;
    let endpoints = endpoints_of(session, &keystones).await?;
    if endpoints.iter().any(|it| it["region_id"] == region && it["interface"] == "internal" && it["enabled"] != false) {
        return Ok(());
    }
    Err(fault(
        "RegionMissing",
        "Keystone lists no internal endpoint of its own in the OS_REGION_NAME of spec.keystoneSecret",
    ))
}

/// Keystone lets several have one type. Enabled ones come first.
async fn services(session: &Session) -> Result<Vec<Value>, Problem> {
    let mut all = session.list("service", &[("type", PLACEMENT)]).await?;
    all.sort_by_key(|service| (service["enabled"] == false, text(&service["id"]).to_owned()));
    Ok(all)
}

/// Returns them all. The first is enabled.
async fn ensure_service(session: &Session, mark: Value) -> Result<Vec<Value>, Problem> {
    let mut all = services(session).await?;
    if all.is_empty() {
        let fields = json!({"type": PLACEMENT, "name": PLACEMENT, "description": DESCRIPTION, MARK: mark});
        let made = session.create("service", fields).await?;
        all = services(session).await?;
        if all.len() > 1 {
            // Another region made one at the same moment.
            session.delete("service", &made).await?;
            all = services(session).await?;
        }
    }
    let first = all.first().ok_or_else(|| fault(PROGRESSING, "Keystone does not list the service yet"))?;
    check_may_enable(first)?;
    session.update("service", first, json!({"enabled": true})).await?;
    Ok(all)
}

/// The description of the service that the Keystone operator would find, by type and name, and enable.
async fn described_service(session: &Session) -> Result<Option<String>, Problem> {
    let Some(found) = services(session).await?.into_iter().find(|it| it["name"] == PLACEMENT) else { return Ok(None) };
    check_may_enable(&found)?;
    Ok(Some(text(&found["description"]).chars().take(MAX_DESCRIPTION).collect()))
}

fn check_may_enable(service: &Value) -> Result<(), Problem> {
    let message = "Keystone's service placement is disabled, and tombolo did not make it; enable it or delete it";
    if service["enabled"] == false && service[MARK].is_null() { Err(fault("ServiceDisabled", message)) } else { Ok(()) }
}

async fn endpoints_of(session: &Session, services: &[Value]) -> Result<Vec<Value>, Problem> {
    let mut all = Vec::new();
    for service in services.iter().take(8) {
        all.extend(session.list("endpoint", &[("service_id", text(&service["id"]))]).await?);
    }
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_password_is_not_soon_tried_again() {
        let is_retried = |reason| Report::from(Err(fault(reason, ""))).is_worth_a_quick_retry();
        assert_eq!([LOGIN_REFUSED, USER_TAKEN, "KeystoneUnreachable"].map(is_retried), [false, false, true]);
    }
}
