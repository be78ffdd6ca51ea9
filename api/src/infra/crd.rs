use std::sync::LazyLock;

use serde_json::Value;

use super::Infra;

pub(super) const BLOCKS: [&str; 3] = ["dhcp", "dns", "proxy"];

static CRD: LazyLock<Value> = LazyLock::new(|| {
    let mut crd = crate::crd::generate::<Infra>();
    // The API server would drop an empty block before the webhook could refuse it.
    for name in BLOCKS {
        let spec = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
        spec["properties"]["infraComponents"]["properties"][name]["nullable"] = true.into();
    }
    crd
});

/// The CustomResourceDefinition.
pub fn crd() -> &'static Value {
    &CRD
}
