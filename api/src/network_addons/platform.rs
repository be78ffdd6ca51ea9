//! Where OpenShift 4 differs: it ships Multus, and keeps CNI plugins elsewhere.

use serde::Deserialize;
use serde_json::Value;

use crate::kinds::NETWORK_OPERATOR;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Platform {
    #[default]
    Kubernetes,
    OpenShift {
        has_multus: bool,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OperatorSpec {
    disable_multi_network: bool,
}

impl Platform {
    pub fn among(objects: &[&Value]) -> Self {
        let is_operator = |object: &&&Value| {
            object["apiVersion"] == NETWORK_OPERATOR.api_version && object["kind"] == NETWORK_OPERATOR.name
        };
        objects.iter().find(is_operator).map_or(Self::Kubernetes, |operator| Self::openshift(operator))
    }

    /// `operator` is OpenShift's [`NETWORK_OPERATOR`].
    pub fn openshift(operator: &Value) -> Self {
        Self::OpenShift {
            has_multus: !OperatorSpec::deserialize(&operator["spec"]).is_ok_and(|spec| spec.disable_multi_network),
        }
    }

    pub fn is_openshift(self) -> bool {
        self != Self::Kubernetes
    }
}
