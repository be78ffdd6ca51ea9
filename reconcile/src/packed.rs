//! JSON that is kept for long and seldom read. A controller's children are most of its memory, and they are much alike.

use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};
use serde::Serialize;
use serde_json::Value;

/// What nearly every child says. Only the size of the result depends on it.
const DICTIONARY: &[u8] = concat!(
    r#"{"spec":{"podSelector":{"matchLabels":{"app.kubernetes.io/instance":"-dataplane","app.kubernetes.io/name":"#,
    r#""tombolo-dataplane"}},"ingress":[{"ports":[{"protocol":"TCP","port":443}],"from":[{"namespaceSelector":"#,
    r#"{"matchLabels":{"kubernetes.io/metadata.name":""}}}]}],"policyTypes":["Ingress"]},"metadata":{"annotations":"#,
    r#"{"hostedcluster.densityops.com/owner":"","hostedcluster.densityops.com/rendered":""},"creationTimestamp":"20","#,
    r#""generation":1,"labels":{"app.kubernetes.io/managed-by":"tombolo","hostedcluster.densityops.com/infra-name":"","#,
    r#""hostedcluster.densityops.com/infra-uid":""},"name":"","namespace":"","ownerReferences":[{"apiVersion":"#,
    r#""hostedcluster.densityops.com/v1alpha1","controller":true,"kind":"Infra","name":"","uid":""}],"uid":""}}"#,
)
.as_bytes();

/// Equal text packs to equal bytes.
#[derive(PartialEq)]
pub struct Packed(Box<[u8]>);

impl Packed {
    pub fn new(value: &impl Serialize) -> Self {
        let text = serde_json::to_vec(value).unwrap_or_default();
        // A copy, since shrinking in place would leave a gap behind each one.
        Self(compress_prepend_size_with_dict(&text, DICTIONARY).as_slice().into())
    }

    pub fn unpack(&self) -> Value {
        let text = decompress_size_prepended_with_dict(&self.0, DICTIONARY).unwrap_or_default();
        serde_json::from_slice(&text).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tombolo_api::value::ObjectKey;
    use tombolo_cluster::kinds;

    use super::*;
    use crate::owner::Owner;

    #[test]
    fn values_of_any_size_come_back() {
        let large: Vec<_> = (0..100_000).map(|number| format!("é{number}")).collect();
        for value in [json!(1), json!({}), json!({"a": "\u{0}"}), json!(large)] {
            assert_eq!(Packed::new(&value).unpack(), value);
        }
    }

    #[test]
    fn the_dictionary_fits_what_an_owner_puts_on_its_children() {
        let key = ObjectKey::new("clusters", "my-cluster");
        let owner = Owner::new(kinds::INFRA, key.clone(), "cecef5df-c0a0-4025-acb1-8813a2b91647");
        let child = json!({"metadata": owner.metadata(&key)});
        let (packed, text) = (Packed::new(&child).0.len(), child.to_string().len());
        assert!(packed * 2 < text, "{packed} of {text} bytes");
    }
}
