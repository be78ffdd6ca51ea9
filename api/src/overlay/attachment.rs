//! The CNI configuration through which pods and VMs join a segment.

use serde::Serialize;
use serde_json::{Value, json};
use serde_with::skip_serializing_none;

use super::SegmentId;
use crate::{attachment::Attachment, value::ObjectKey};

#[skip_serializing_none]
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct BridgePlugin<'a> {
    cni_version: &'a str,
    name: &'a str,
    r#type: &'a str,
    bridge: &'a str,
    mtu: Option<u32>,
}

pub fn cni_config(overlay: &ObjectKey, mtu: Option<u32>) -> String {
    let bridge = &SegmentId::of(overlay).alternative_name();
    // A later version has CHECK, which would not know the bridge by this name.
    let plugin = BridgePlugin { cni_version: "0.3.1", name: &overlay.name, r#type: "bridge", bridge, mtu };
    serde_json::to_string(&plugin).unwrap_or_default()
}

/// `None` if it is left to be measured on the nodes.
pub fn stated_mtu(overlay: &Value) -> Option<u32> {
    overlay["spec"]["mtu"].as_u64()?.try_into().ok()
}

/// The one that the controller would make for this manifest.
pub fn attachment(key: &ObjectKey, overlay: &Value) -> Attachment {
    Attachment::read(key.clone(), &json!({"spec": {"config": cni_config(key, stated_mtu(overlay))}}))
}
