//! A copy of the login for each Keystone that may hold our endpoints. The user's Secret can be edited or deleted, and
//! would then no longer lead to them.

use serde_json::Value;
use tombolo_api::{dataplane::short_hash, meta::Meta};
use tombolo_runtime::reconcile::legacy_health::text;

use super::pass::{Halt, Pass};
use crate::{
    objects,
    placement::{
        inputs::{Admin, CA_BUNDLE_KEY, Secret},
        keystone::Access,
        kinds,
        render::{COMPONENT_LABEL, Renderer},
    },
};

const COMPONENT: &str = "keystone-login";

pub struct Login {
    pub access: Access,
    name: String,
    uid: String,
}

impl Pass<'_> {
    pub async fn logins(&self) -> kube::Result<Vec<Login>> {
        let all = self.list(kinds::SECRET, &format!("{COMPONENT_LABEL}={COMPONENT}")).await?;
        let read = |object: Value| {
            let [name, uid] = ["name", "uid"].map(|field| text(&object["metadata"][field]).to_owned());
            let secret = Secret::new(&name, Some(object)).ok()?;
            let access = self.access(secret.admin().ok()?, secret.pem(CA_BUNDLE_KEY, "CERTIFICATE").ok());
            Some(Login { access, name, uid })
        };
        Ok(all.into_iter().filter(|object| self.owner.legacy_made(object)).filter_map(read).collect())
    }

    pub async fn save_login(&self, render: Renderer<'_>, access: &Access, salt: &str) -> Result<(), Halt> {
        let Admin { url, user, password, project, user_domain, project_domain, region } = &access.admin;
        let address = url.to_string();
        let entries = [
            ("OS_AUTH_URL", address.as_str()),
            ("OS_USERNAME", user),
            ("OS_PASSWORD", password),
            ("OS_PROJECT_NAME", project),
            ("OS_USER_DOMAIN_NAME", user_domain),
            ("OS_PROJECT_DOMAIN_NAME", project_domain),
            ("OS_REGION_NAME", region),
            // The Secret is annotated with a hash of itself.
            ("salt", salt),
        ];
        let bundle = access.ca_bundle.as_deref().filter(|_| url.is_tls).map(|pem| (CA_BUNDLE_KEY, pem));
        let data = objects::secret_data(entries.into_iter().chain(bundle));
        let key = render.key(&format!("keystone-{}", short_hash(address.as_bytes())));
        let metadata = render.metadata(&key).with_labels([(COMPONENT_LABEL, COMPONENT)]);
        self.apply(&objects::secret(metadata, data)).await.map(drop)
    }

    pub async fn delete_login(&self, render: Renderer<'_>, login: &Login) -> kube::Result<()> {
        self.all.children.delete(kinds::SECRET, &render.beside(&login.name), &login.uid).await
    }
}
