//! Keystone's v3 API, as an admin.

use hyper::{Method, StatusCode};
use serde_json::{Value, json};
use tombolo_runtime::reconcile::legacy_health::{Problem, items, text};

use super::{
    Access, LOGIN_REFUSED,
    http::{Http, Reply},
};
use crate::placement::{status::fault, url::encode};

pub struct Session {
    http: Http,
    token: String,
}

impl Session {
    pub async fn open(Access { admin, ca_bundle, .. }: &Access) -> Result<Self, Problem> {
        let http = Http::new(&admin.url, ca_bundle.as_deref())?;
        let user = json!({"name": admin.user, "domain": {"name": admin.user_domain}, "password": admin.password});
        let scope = json!({"project": {"name": admin.project, "domain": {"name": admin.project_domain}}});
        let refused =
            || fault(LOGIN_REFUSED, "Keystone does not accept the login in spec.keystoneSecret or the KeystoneAPI");
        let token = log_in(&http, user, scope).await?.ok_or_else(refused)?;
        Ok(Self { http, token })
    }

    pub async fn accepts(&self, user: &Value, password: &str) -> Result<bool, Problem> {
        let user = json!({"id": user["id"], "password": password});
        Ok(log_in(&self.http, user, json!("unscoped")).await?.is_some())
    }

    /// `kind` is singular, such as `endpoint`.
    pub async fn list(&self, kind: &str, filters: &[(&str, &str)]) -> Result<Vec<Value>, Problem> {
        let query: Vec<_> = filters.iter().map(|(name, value)| format!("{name}={}", encode(value))).collect();
        let reply = self.send(Method::GET, &format!("{kind}s?{}", query.join("&")), &Value::Null).await?;
        let list = &reply.body[format!("{kind}s")];
        if !reply.status.is_success() || !list.is_array() {
            return Err(unexpected(&format!("list {kind}s"), &reply));
        }
        Ok(items(list).filter(|item| item["id"].is_string()).cloned().collect())
    }

    pub async fn create(&self, kind: &str, fields: Value) -> Result<Value, Problem> {
        let reply = self.send(Method::POST, &format!("{kind}s"), &json!({kind: fields})).await?;
        let is_made = reply.status.is_success() && reply.body[kind]["id"].is_string();
        if is_made { Ok(reply.body[kind].clone()) } else { Err(unexpected(&format!("create the {kind}"), &reply)) }
    }

    /// For a kind whose `identity` is unique. `more` is only for a new one.
    pub async fn find_or_create(
        &self,
        kind: &str,
        identity: &[(&str, &str)],
        mut more: Value,
    ) -> Result<Value, Problem> {
        if let Some(found) = self.list(kind, identity).await?.pop() {
            return Ok(found);
        }
        identity.iter().for_each(|(name, value)| more[name] = (*value).into());
        match self.create(kind, more).await {
            // Someone may have been quicker.
            Err(fault) => self.list(kind, identity).await?.pop().ok_or(fault),
            made => made,
        }
    }

    /// Writes nothing if `object` has those `fields`.
    pub async fn update(&self, kind: &str, object: &Value, fields: Value) -> Result<(), Problem> {
        if fields.as_object().into_iter().flatten().all(|(name, value)| object[name] == *value) {
            return Ok(());
        }
        let reply = self.send(Method::PATCH, &path_of(kind, object), &json!({kind: fields})).await?;
        if reply.status.is_success() { Ok(()) } else { Err(unexpected(&format!("update the {kind}"), &reply)) }
    }

    pub async fn delete(&self, kind: &str, object: &Value) -> Result<(), Problem> {
        let reply = self.send(Method::DELETE, &path_of(kind, object), &Value::Null).await?;
        let is_gone = reply.status.is_success() || reply.status == StatusCode::NOT_FOUND;
        if is_gone { Ok(()) } else { Err(unexpected(&format!("delete the {kind}"), &reply)) }
    }

    pub async fn has_role(&self, project: &Value, user: &Value, role: &Value) -> Result<bool, Problem> {
        Ok(self.send(Method::GET, &assignment(project, user, role), &Value::Null).await?.status.is_success())
    }

    pub async fn grant(&self, project: &Value, user: &Value, role: &Value) -> Result<(), Problem> {
        let path = assignment(project, user, role);
        let reply = self.send(Method::PUT, &path, &Value::Null).await?;
        if reply.status.is_success() { Ok(()) } else { Err(unexpected("grant the role", &reply)) }
    }

    async fn send(&self, method: Method, path: &str, body: &Value) -> Result<Reply, Problem> {
        if method != Method::GET {
            tracing::info!(%method, kind = path.split('/').next(), "writing to Keystone");
        }
        self.http.send(method, path, Some(&self.token), body).await
    }
}

/// `None` if the password is wrong.
async fn log_in(http: &Http, user: Value, scope: Value) -> Result<Option<String>, Problem> {
    let request = json!({"auth": {"identity": {"methods": ["password"], "password": {"user": user}}, "scope": scope}});
    let reply = http.send(Method::POST, "auth/tokens?nocatalog", None, &request).await?;
    match reply.status {
        StatusCode::UNAUTHORIZED => Ok(None),
        StatusCode::CREATED if reply.token.is_some() => Ok(reply.token),
        _ => Err(unexpected("log in", &reply)),
    }
}

fn assignment(project: &Value, user: &Value, role: &Value) -> String {
    [path_of("project", project), path_of("user", user), path_of("role", role)].join("/")
}

fn path_of(kind: &str, object: &Value) -> String {
    format!("{kind}s/{}", encode(text(&object["id"])))
}

fn unexpected(attempt: &str, reply: &Reply) -> Problem {
    let advice = match reply.status.as_u16() {
        401 | 403 => "the user in spec.keystoneSecret must be an admin",
        300..=399 => "redirects are not followed, so OS_AUTH_URL must be Keystone's final URL",
        200..=299 | 404 | 405 => "check that OS_AUTH_URL is that of Keystone",
        _ => "Keystone's log says why",
    };
    fault("KeystoneRefused", format!("cannot {attempt}: Keystone answers {}; {advice}", reply.status.as_u16()))
}
