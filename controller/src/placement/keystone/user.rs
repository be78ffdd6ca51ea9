//! The service user.

use serde_json::{Value, json};
use tombolo_runtime::reconcile::legacy_health::Problem;

use super::{MARK, Registration, USER_TAKEN, session::Session};
use crate::placement::status::fault;

impl Registration {
    /// Returns the user. One that we did not make is only checked.
    pub(super) async fn ensure_user(&self, session: &Session) -> Result<Value, Problem> {
        let mark = self.access.mark();
        let exempt = json!({"ignore_change_password_upon_first_use": true, "ignore_password_expiry": true, "ignore_lockout_failure_attempts": true});
        let new = json!({"password": self.password, "options": exempt, MARK: mark});
        let user = session.find_or_create("user", &identity(&self.user), new).await?;
        if self.access.made(&user) {
            session.update("user", &user, json!({"enabled": true, MARK: mark})).await?;
            if !self.keeps_password && !session.accepts(&user, &self.password).await? {
                session.update("user", &user, json!({"password": self.password})).await?;
            }
        } else if !session.accepts(&user, &self.password).await? {
            return Err(self.taken(&user, ", and does not have the password in spec.secret; make the two agree, or"));
        }
        Ok(user)
    }

    /// The role `service` is enough to check tokens.
    pub(super) async fn ensure_role(&self, session: &Session, user: &Value) -> Result<(), Problem> {
        let project = session.find_or_create("project", &identity("service"), json!({})).await?;
        let role = session.find_or_create("role", &[("name", "service")], json!({})).await?;
        match session.has_role(&project, user, &role).await? {
            true => Ok(()),
            false if self.access.made(user) => session.grant(&project, user, &role).await,
            false => Err(self.taken(user, ", and lacks the role service in the project service; give it that, or")),
        }
    }

    pub(super) fn taken(&self, user: &Value, detail: &str) -> Problem {
        let (name, advice) = (&self.user, self.access.takeover_advice(user));
        let message = format!(
            "Keystone's user {name} was not made for this PlacementAPI{detail} change spec.serviceUser{advice}"
        );
        fault(USER_TAKEN, message)
    }
}

/// What makes a user or a project unique.
pub fn identity(name: &str) -> [(&str, &str); 2] {
    [("name", name), ("domain_id", "default")]
}
