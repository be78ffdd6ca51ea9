//! The objects of Keystone's v3 API.

use serde::{Deserialize, Serialize};
use serde_with::{As, DefaultOnError, apply};

/// A user, project, role, service or endpoint, with the attributes that we use. In a write, those that are set.
///
/// Keystone stores an attribute that it does not know, of any type, so one that does not decode counts as absent.
#[apply(Option => #[serde(default, deserialize_with = "As::<DefaultOnError>::deserialize", skip_serializing_if = "Option::is_none")])]
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Entity {
    pub id: Option<String>,
    pub name: Option<String>,
    pub description: Option<String>,
    pub enabled: Option<bool>,
    #[serde(rename = "tombolo")]
    pub mark: Option<Mark>,

    // Of a user or a project.
    pub domain_id: Option<String>,
    pub password: Option<String>,
    pub options: Option<UserOptions>,

    // Of a service.
    #[serde(rename = "type")]
    pub service_type: Option<String>,

    // Of an endpoint.
    pub service_id: Option<String>,
    pub region_id: Option<String>,
    pub interface: Option<String>,
    pub url: Option<String>,
}

/// Names the PlacementAPI that made an entity.
#[derive(Clone, Serialize, Deserialize)]
pub struct Mark {
    /// `namespace/name`.
    pub owner: Option<String>,
    pub region: Option<String>,
    pub uid: Option<String>,
    /// `None` if that PlacementAPI was deleted, or is of an earlier release.
    pub cluster: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct UserOptions {
    pub ignore_change_password_upon_first_use: bool,
    pub ignore_password_expiry: bool,
    pub ignore_lockout_failure_attempts: bool,
}

impl Entity {
    /// What makes a user or a project unique.
    pub fn in_default_domain(name: &str) -> Self {
        Self { name: Some(name.to_owned()), domain_id: Some("default".to_owned()), ..Self::default() }
    }

    pub fn id(&self) -> &str {
        self.id.as_deref().unwrap_or_default()
    }

    pub fn is_enabled(&self) -> bool {
        self.enabled != Some(false)
    }

    pub fn is_in(&self, region: &str) -> bool {
        self.region_id.as_deref() == Some(region)
    }

    pub fn has_interface(&self, interface: &str) -> bool {
        self.interface.as_deref() == Some(interface)
    }
}
