use std::sync::LazyLock;

use serde_json::Value;

use super::Infra;

static CRD: LazyLock<Value> = LazyLock::new(crate::crd::generate::<Infra>);

/// The CustomResourceDefinition.
pub fn crd() -> &'static Value {
    &CRD
}
