//! Our dealings with Keystone. What we make there is marked, so each run can start from what it finds.

mod http;
mod session;

use serde_json::{Value, json};
use tombolo_api::dataplane::short_hash;
use tombolo_reconcile::{
    health::{Fault, text},
    owner::Owner,
};

use crate::{
    inputs::Admin,
    status::{PROGRESSING, fault},
};
use session::Session;

/// The type of the service.
const PLACEMENT: &str = "placement";
/// Keystone stores an attribute that it does not know.
const MARK: &str = "tombolo";
const LOGIN_REFUSED: &str = "LoginRefused";
const USER_TAKEN: &str = "UserTaken";

/// Who acts, for which PlacementAPI.
#[derive(Clone)]
pub struct Access {
    pub owner: Owner,
    pub admin: Admin,
    pub ca_bundle: Option<String>,
}

/// What Keystone should hold.
pub struct Registration {
    pub access: Access,
    pub user: String,
    pub password: String,
    /// By interface. `None` leaves them as they are.
    pub urls: Option<[(&'static str, String); 2]>,
}

#[derive(Clone)]
pub struct Report {
    pub service: Result<(), Fault>,
    /// `None` if they were not looked at.
    pub endpoints: Option<Result<(), Fault>>,
}

impl Report {
    /// Not after a wrong password: Keystone may lock that user out.
    pub fn is_worth_a_quick_retry(&self) -> bool {
        self.fault().is_some_and(|fault| ![LOGIN_REFUSED, USER_TAKEN].contains(&fault.reason))
    }

    pub fn fault(&self) -> Option<&Fault> {
        [Some(&self.service), self.endpoints.as_ref()].into_iter().flatten().find_map(|part| part.as_ref().err())
    }
}

impl From<Result<(), Fault>> for Report {
    fn from(service: Result<(), Fault>) -> Self {
        Self { service, endpoints: None }
    }
}

impl Access {
    fn mark(&self) -> Value {
        json!({"owner": self.owner.key.to_string(), "region": self.admin.region, "uid": self.owner.uid})
    }

    /// The UID changes with a restore from backup, and another region's cluster may have a namesake.
    fn made(&self, object: &Value) -> bool {
        let (ours, its) = (self.mark(), &object[MARK]);
        its["uid"] == ours["uid"] || (its["owner"] == ours["owner"] && its["region"] == ours["region"])
    }

    /// The Keystone operator makes whatever user it is told of an admin, and overwrites and later deletes whatever
    /// endpoints it finds. So it is asked only for what nobody else has made.
    pub async fn check_vacant(&self, user: Option<&str>, endpoints: bool) -> Report {
        let check = async {
            let session = Session::open(self).await?;
            if let Some(name) = user
                && session
                    .list("user", &[("name", name), ("domain_id", "default")])
                    .await?
                    .iter()
                    .any(|it| !self.made(it))
            {
                let message =
                    format!("Keystone's user {name} was not made for this PlacementAPI; change spec.serviceUser");
                return Err(fault(USER_TAKEN, message));
            }
            let all = if endpoints { endpoints_of(&session, &services(&session).await?).await? } else { Vec::new() };
            let is_here = |it: &Value| self.admin.region.is_empty() || it["region_id"] == self.admin.region;
            let message = "this region has other endpoints for placement, which the Keystone operator would take over; \
                           see openstack endpoint list --service placement, and delete them if they are out of use";
            let is_taken = all.iter().any(|it| is_here(it) && it["interface"] != "admin" && !self.made(it));
            Ok(if is_taken { Err(fault("EndpointTaken", message)) } else { Ok(()) })
        };
        check.await.map_or_else(|fault| Err(fault).into(), |found| Report { service: Ok(()), endpoints: Some(found) })
    }

    /// Removes our endpoints. The service and the user stay, since other regions may share them.
    pub async fn withdraw(&self) -> Result<(), Fault> {
        let session = Session::open(self).await?;
        let endpoints = endpoints_of(&session, &services(&session).await?).await?;
        // By UID alone: a namesake in another cluster may have taken them over.
        for endpoint in endpoints.iter().filter(|endpoint| endpoint[MARK]["uid"] == self.owner.uid) {
            session.delete("endpoint", endpoint).await?;
        }
        Ok(())
    }
}

impl Registration {
    pub fn hash(&self, salt: &str) -> String {
        let Admin { url, user, password, project, user_domain, project_domain, .. } = &self.access.admin;
        let login = json!([url.to_string(), user, password, project, user_domain, project_domain]);
        let all = json!([salt, login, self.access.ca_bundle, self.access.mark(), self.user, self.password, self.urls]);
        short_hash(all.to_string().as_bytes())
    }

    pub async fn run(&self) -> Report {
        let prepare = async {
            let session = Session::open(&self.access).await?;
            check_region(&session, &self.access.admin.region).await?;
            self.ensure_user(&session).await?;
            Ok((ensure_service(&session, self.access.mark()).await?, session))
        };
        match (prepare.await, &self.urls) {
            (Ok((services, session)), Some(urls)) => {
                Report { service: Ok(()), endpoints: Some(self.ensure_endpoints(&session, &services, urls).await) }
            }
            (prepared, _) => prepared.map(drop).into(),
        }
    }

    /// The role `service` is enough to check tokens.
    async fn ensure_user(&self, session: &Session) -> Result<(), Fault> {
        let mark = self.access.mark();
        let exempt = json!({"ignore_change_password_upon_first_use": true, "ignore_password_expiry": true, "ignore_lockout_failure_attempts": true});
        let new = json!({"password": self.password, "options": exempt, MARK: mark});
        let user = session.find_or_create("user", &[("name", &self.user), ("domain_id", "default")], new).await?;
        let is_ours = self.access.made(&user);
        if is_ours {
            session.update("user", &user, json!({"enabled": true, MARK: mark})).await?;
        }
        if !session.accepts(&user, &self.password).await? {
            if !is_ours {
                let message = format!(
                    "Keystone's user {} was not made for this PlacementAPI, and does not have the password in \
                     spec.secret; make the two agree, or change spec.serviceUser",
                    self.user
                );
                return Err(fault(USER_TAKEN, message));
            }
            session.update("user", &user, json!({"password": self.password})).await?;
        }
        let project =
            session.find_or_create("project", &[("name", "service"), ("domain_id", "default")], json!({})).await?;
        let role = session.find_or_create("role", &[("name", "service")], json!({})).await?;
        match session.has_role(&project, &user, &role).await? {
            true => Ok(()),
            false if is_ours => session.grant(&project, &user, &role).await,
            false => {
                let message = format!(
                    "Keystone's user {} was not made for this PlacementAPI, and lacks the role service in the project \
                     service; give it that, or change spec.serviceUser",
                    self.user
                );
                Err(fault(USER_TAKEN, message))
            }
        }
    }

    async fn ensure_endpoints(
        &self,
        session: &Session,
        services: &[Value],
        urls: &[(&str, String)],
    ) -> Result<(), Fault> {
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
                (_, Some(_)) => {
                    let message = format!(
                        "this region has another {interface} endpoint for placement, and clients would choose at random; \
                         see openstack endpoint list --service placement, and delete it if it is out of use"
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
async fn check_region(session: &Session, region: &str) -> Result<(), Fault> {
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
async fn services(session: &Session) -> Result<Vec<Value>, Fault> {
    let mut all = session.list("service", &[("type", PLACEMENT)]).await?;
    all.sort_by_key(|service| (service["enabled"] == false, text(&service["id"]).to_owned()));
    Ok(all)
}

/// Returns them all. The first is enabled.
async fn ensure_service(session: &Session, mark: Value) -> Result<Vec<Value>, Fault> {
    let mut all = services(session).await?;
    if all.is_empty() {
        let fields = json!({"type": PLACEMENT, "name": PLACEMENT, "description": "OpenStack Placement", MARK: mark});
        let made = session.create("service", fields).await?;
        all = services(session).await?;
        if all.len() > 1 {
            // Another region made one at the same moment.
            session.delete("service", &made).await?;
            all = services(session).await?;
        }
    }
    let first = all.first().ok_or_else(|| fault(PROGRESSING, "Keystone does not list the service yet"))?;
    if first["enabled"] == false && first[MARK].is_null() {
        let message = "Keystone's service placement is disabled, and tombolo did not make it; enable it or delete it";
        return Err(fault("ServiceDisabled", message));
    }
    session.update("service", first, json!({"enabled": true})).await?;
    Ok(all)
}

async fn endpoints_of(session: &Session, services: &[Value]) -> Result<Vec<Value>, Fault> {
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
