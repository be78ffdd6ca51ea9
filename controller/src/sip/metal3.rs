//! The fields that we use of Metal3's BareMetalHost.

use k8s_openapi::{
    api::core::v1::{ObjectReference, SecretReference},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::{Deserialize, Serialize};
use serde_with::{DefaultOnError, serde_as};
use tombolo_api::{
    field::given,
    kinds::{self, ResourceKind, Typed},
    meta::Meta,
};

/// Metal3 then leaves the host as it is, often because another installation manages it.
pub const DETACHED_ANNOTATION: &str = "baremetalhost.metal3.io/detached";

/// Its labels must count, whatever else does not decode.
#[serde_as]
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BareMetalHost {
    pub metadata: ObjectMeta,
    #[serde_as(as = "DefaultOnError")]
    pub spec: Spec,
    #[serde_as(as = "DefaultOnError")]
    pub status: Status,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    pub bmc: Option<Bmc>,
    pub network_data: Option<SecretReference>,
    pub consumer_ref: Option<ObjectReference>,
    externally_provisioned: Option<bool>,
    image: Option<Image>,
    custom_deploy: Option<CustomDeploy>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bmc {
    pub address: Option<String>,
    pub credentials_name: Option<String>,
    pub disable_certificate_verification: Option<bool>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Image {
    url: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct CustomDeploy {
    method: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    provisioning: Provisioning,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Provisioning {
    state: String,
}

impl Typed for BareMetalHost {
    const KIND: ResourceKind = kinds::BARE_METAL_HOST;
}

impl BareMetalHost {
    /// What shows that something runs on it, or is being put there, besides `spec.consumerRef`.
    pub fn sign_of_use(&self) -> Option<String> {
        const STATES: [&str; 6] = [
            "provisioning",
            "provisioned",
            "externally provisioned",
            "deprovisioning",
            "powering off before delete",
            "deleting",
        ];
        let (spec, state) = (&self.spec, self.status.provisioning.state.as_str());
        let signs = [
            (spec.externally_provisioned == Some(true), "spec.externallyProvisioned"),
            (spec.image.as_ref().and_then(|image| given(&image.url)).is_some(), "a spec.image"),
            (spec.custom_deploy.as_ref().and_then(|deploy| given(&deploy.method)).is_some(), "a spec.customDeploy"),
            (STATES.contains(&state), &format!("the state {state:?}")),
            (self.metadata.annotation(DETACHED_ANNOTATION).is_some(), &format!("the annotation {DETACHED_ANNOTATION}")),
        ];
        signs.into_iter().find(|(is_there, _)| *is_there).map(|(_, sign)| sign.to_owned())
    }
}
