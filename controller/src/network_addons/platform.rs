//! Where OpenShift 4 differs: it ships Multus, and keeps CNI plugins elsewhere.

use serde_json::Value;
use tombolo_api::value::ObjectKey;
use tombolo_runtime::cluster::Projection;

use crate::network_addons::kinds::NETWORK_OPERATOR;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Platform {
    #[default]
    Kubernetes,
    OpenShift {
        has_multus: bool,
    },
}

impl Platform {
    pub fn among(objects: &[&Value]) -> Self {
        let is_operator = |object: &&&Value| {
            object["apiVersion"] == NETWORK_OPERATOR.api_version && object["kind"] == NETWORK_OPERATOR.name
        };
        objects.iter().find(is_operator).map_or(Self::Kubernetes, |operator| Self::openshift(operator))
    }

    fn openshift(operator: &Value) -> Self {
        Self::OpenShift { has_multus: operator["spec"]["disableMultiNetwork"] != true }
    }

    pub fn is_openshift(self) -> bool {
        self != Self::Kubernetes
    }
}

impl Projection for Platform {
    type Source = Value;

    fn project(_: &ObjectKey, operator: &Value) -> Option<Self> {
        Some(Self::openshift(operator))
    }
}
