//! Keystone's v3 API, as an admin.

use std::collections::BTreeMap;

use hyper::{Method, StatusCode};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use tombolo_api::{condition::Problem, url::encode};

use super::{
    entity::Entity,
    http::{Http, Reply},
};
use crate::placement::inputs::Admin;

pub const LOGIN_REFUSED: &str = "LoginRefused";
/// The type and the name of the service.
pub const PLACEMENT: &str = "placement";

#[derive(Serialize)]
struct Auth<'a> {
    identity: Identity<'a>,
    scope: TokenScope<'a>,
}

#[derive(Serialize)]
struct Identity<'a> {
    methods: [&'a str; 1],
    password: BTreeMap<&'a str, User<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum User<'a> {
    ByName { name: &'a str, domain: Domain<'a>, password: &'a str },
    ById { id: &'a str, password: &'a str },
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum TokenScope<'a> {
    Project { name: &'a str, domain: Domain<'a> },
    Unscoped,
}

#[derive(Serialize)]
struct Domain<'a> {
    name: &'a str,
}

/// In its methods, a `kind` is singular, such as `endpoint`.
pub struct Session {
    http: Http,
    token: String,
}

impl Session {
    pub async fn open(admin: &Admin, ca_bundle: Option<&str>) -> Result<Self, Problem> {
        let http = Http::new(&admin.url, ca_bundle)?;
        let user =
            User::ByName { name: &admin.user, domain: Domain { name: &admin.user_domain }, password: &admin.password };
        let scope = TokenScope::Project { name: &admin.project, domain: Domain { name: &admin.project_domain } };
        let refused = "Keystone does not accept the login in spec.keystoneSecret or the KeystoneAPI";
        let token = log_in(&http, user, scope).await?.ok_or_else(|| Problem::new(LOGIN_REFUSED, refused))?;
        Ok(Self { http, token })
    }

    pub async fn accepts(&self, user: &Entity, password: &str) -> Result<bool, Problem> {
        Ok(log_in(&self.http, User::ById { id: user.id(), password }, TokenScope::Unscoped).await?.is_some())
    }

    /// Those with the name, domain, type and service of `like`, as far as it has them.
    pub async fn find(&self, kind: &str, like: &Entity) -> Result<Vec<Entity>, Problem> {
        let Entity { name, domain_id, service_type, service_id, .. } = like;
        let filters = [("name", name), ("domain_id", domain_id), ("type", service_type), ("service_id", service_id)];
        let query: Vec<_> =
            filters.iter().filter_map(|(name, it)| Some(format!("{name}={}", encode(it.as_ref()?)))).collect();
        let reply = self.send(Method::GET, &format!("{kind}s?{}", query.join("&")), None).await?;
        let all: Vec<Entity> =
            decode(&reply, &format!("{kind}s")).ok_or_else(|| unexpected(&format!("list {kind}s"), &reply))?;
        Ok(all.into_iter().filter(|entity| entity.id.is_some()).collect())
    }

    pub async fn services(&self, of_type: &str) -> Result<Vec<Entity>, Problem> {
        self.find("service", &Entity { service_type: Some(of_type.to_owned()), ..Entity::default() }).await
    }

    /// Keystone lets several have one type. Enabled ones come first.
    pub async fn placement_services(&self) -> Result<Vec<Entity>, Problem> {
        let mut all = self.services(PLACEMENT).await?;
        all.sort_by_key(|service| (!service.is_enabled(), service.id.clone()));
        Ok(all)
    }

    pub async fn endpoints_of(&self, services: &[Entity]) -> Result<Vec<Entity>, Problem> {
        let mut all = Vec::new();
        for service in services.iter().take(8) {
            all.extend(self.find("endpoint", &Entity { service_id: service.id.clone(), ..Entity::default() }).await?);
        }
        Ok(all)
    }

    pub async fn create(&self, kind: &str, new: &Entity) -> Result<Entity, Problem> {
        let reply = self.send(Method::POST, &format!("{kind}s"), body(kind, new)).await?;
        let made = decode(&reply, kind).filter(|made: &Entity| made.id.is_some());
        made.ok_or_else(|| unexpected(&format!("create the {kind}"), &reply))
    }

    /// For a kind whose names are unique.
    pub async fn find_or_create(&self, kind: &str, new: Entity) -> Result<Entity, Problem> {
        if let Some(found) = self.find(kind, &new).await?.pop() {
            return Ok(found);
        }
        match self.create(kind, &new).await {
            // Someone may have been quicker.
            Err(problem) => self.find(kind, &new).await?.pop().ok_or(problem),
            made => made,
        }
    }

    /// Writes nothing if `entity` has all that is set in `changes`.
    pub async fn update(&self, kind: &str, entity: &Entity, changes: Entity) -> Result<(), Problem> {
        let [live, wanted] = [entity, &changes].map(|it| serde_json::to_value(it).unwrap_or_default());
        if wanted.as_object().into_iter().flatten().all(|(name, value)| live.get(name) == Some(value)) {
            return Ok(());
        }
        let reply = self.send(Method::PATCH, &path_of(kind, entity), body(kind, changes)).await?;
        if reply.status().is_success() { Ok(()) } else { Err(unexpected(&format!("update the {kind}"), &reply)) }
    }

    pub async fn delete(&self, kind: &str, entity: &Entity) -> Result<(), Problem> {
        let reply = self.send(Method::DELETE, &path_of(kind, entity), None).await?;
        let is_gone = reply.status().is_success() || reply.status() == StatusCode::NOT_FOUND;
        if is_gone { Ok(()) } else { Err(unexpected(&format!("delete the {kind}"), &reply)) }
    }

    pub async fn has_role(&self, project: &Entity, user: &Entity, role: &Entity) -> Result<bool, Problem> {
        Ok(self.send(Method::GET, &assignment(project, user, role), None).await?.status().is_success())
    }

    pub async fn grant(&self, project: &Entity, user: &Entity, role: &Entity) -> Result<(), Problem> {
        let reply = self.send(Method::PUT, &assignment(project, user, role), None).await?;
        if reply.status().is_success() { Ok(()) } else { Err(unexpected("grant the role", &reply)) }
    }

    async fn send(&self, method: Method, path: &str, body: Option<String>) -> Result<Reply, Problem> {
        if method != Method::GET {
            tracing::info!(%method, kind = path.split('/').next(), "writing to Keystone");
        }
        self.http.send(method, path, Some(&self.token), body).await
    }
}

/// `None` if the password is wrong.
async fn log_in(http: &Http, user: User<'_>, scope: TokenScope<'_>) -> Result<Option<String>, Problem> {
    let auth = Auth { identity: Identity { methods: ["password"], password: [("user", user)].into() }, scope };
    let reply = http.send(Method::POST, "auth/tokens?nocatalog", None, body("auth", auth)).await?;
    match (reply.status(), reply.headers().get("x-subject-token").and_then(|token| token.to_str().ok())) {
        (StatusCode::UNAUTHORIZED, _) => Ok(None),
        (StatusCode::CREATED, Some(token)) => Ok(Some(token.to_owned())),
        _ => Err(unexpected("log in", &reply)),
    }
}

/// Keystone wraps each body in an object, under a key that says what it is.
fn body(key: &str, content: impl Serialize) -> Option<String> {
    serde_json::to_string(&BTreeMap::from([(key, content)])).ok()
}

/// `None` also for an error's reply.
fn decode<T: DeserializeOwned>(reply: &Reply, key: &str) -> Option<T> {
    let content = serde_json::from_slice::<Map<String, Value>>(reply.body()).ok()?.remove(key)?;
    serde_json::from_value(content).ok().filter(|_| reply.status().is_success())
}

fn assignment(project: &Entity, user: &Entity, role: &Entity) -> String {
    [path_of("project", project), path_of("user", user), path_of("role", role)].join("/")
}

fn path_of(kind: &str, entity: &Entity) -> String {
    format!("{kind}s/{}", encode(entity.id()))
}

fn unexpected(attempt: &str, reply: &Reply) -> Problem {
    let code = reply.status().as_u16();
    let advice = match code {
        401 | 403 => "the user in spec.keystoneSecret must be an admin",
        300..=399 => "redirects are not followed, so OS_AUTH_URL must be Keystone's final URL",
        200..=299 | 404 | 405 => "check that OS_AUTH_URL is that of Keystone",
        _ => "Keystone's log says why",
    };
    Problem::new("KeystoneRefused", format!("cannot {attempt}: Keystone answers {code}; {advice}"))
}
