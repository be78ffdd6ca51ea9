//! The NetworkAttachmentDefinition through which pods and VMs join a segment.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};
use tombolo_api::{
    kinds::{self, ResourceKind, Typed},
    overlay::cni_config,
};
use tombolo_runtime::reconcile::{children::Rendered, owner::Owner};

#[derive(Serialize, Deserialize)]
struct Attachment {
    metadata: ObjectMeta,
    spec: Spec,
}

#[derive(Serialize, Deserialize)]
struct Spec {
    config: String,
}

impl Typed for Attachment {
    const KIND: ResourceKind = kinds::ATTACHMENT;
}

pub fn render(owner: &Owner, mtu: Option<u32>) -> Rendered {
    let spec = Spec { config: cni_config(&owner.key, mtu) };
    Rendered::new(&Attachment { metadata: owner.metadata(&owner.key), spec })
}
