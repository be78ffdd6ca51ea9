//! A copy of the login for each Keystone that may hold our endpoints. The user's Secret can be edited or deleted, and
//! would then no longer lead to them.

use k8s_openapi::api::core::v1 as core;
use tombolo_api::{dataplane::short_hash, kinds, meta::Meta, value::ObjectKey};

use super::reconciler::{Reconciler, StepError};
use crate::{
    objects::{self, secret_data},
    placement::{
        inputs::{Admin, CA_BUNDLE_KEY, Secret},
        keystone::Access,
        render::{COMPONENT_LABEL, Renderer},
    },
};

const COMPONENT: &str = "keystone-login";

pub struct Login {
    pub access: Access,
    key: ObjectKey,
    uid: String,
}

impl Reconciler<'_> {
    pub async fn logins(&self) -> kube::Result<Vec<Login>> {
        let all: Vec<core::Secret> = self.list(kinds::SECRET, &format!("{COMPONENT_LABEL}={COMPONENT}")).await?;
        let read = |object: core::Secret| {
            let (key, uid) = (object.metadata.key(), object.metadata.uid().to_owned());
            let secret = Secret::new(&key.name, Some(object)).ok()?;
            let access = self.access(secret.admin().ok()?, secret.pem(CA_BUNDLE_KEY, "CERTIFICATE").ok());
            Some(Login { access, key, uid })
        };
        Ok(all.into_iter().filter(|object| self.owner.made(&object.metadata)).filter_map(read).collect())
    }

    pub async fn save_login(&self, render: Renderer<'_>, access: &Access, salt: &str) -> Result<(), StepError> {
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
        let bundle = access.ca_bundle.as_deref().filter(|_| url.origin.is_tls).map(|pem| (CA_BUNDLE_KEY, pem));
        let key = render.key(&format!("keystone-{}", short_hash(address.as_bytes())));
        let metadata = render.metadata(&key).with_labels([(COMPONENT_LABEL, COMPONENT)]);
        let secret = objects::secret(metadata, secret_data(entries.into_iter().chain(bundle)));
        Ok(self.all.children.apply(self.owner, &secret).await.map(drop)?)
    }

    pub async fn delete_login(&self, login: &Login) -> kube::Result<()> {
        self.all.children.delete(kinds::SECRET, &login.key, &login.uid).await
    }
}
