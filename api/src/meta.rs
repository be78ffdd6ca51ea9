//! Shorthands for an object's metadata, in which every field is optional.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use crate::value::ObjectKey;

/// The metadata of an object that is kept as JSON. Empty if it does not decode, which the API server rules out.
pub fn of(object: &Value) -> ObjectMeta {
    ObjectMeta::deserialize(&object["metadata"]).unwrap_or_default()
}

pub trait Meta: Sized {
    fn key(&self) -> ObjectKey;
    fn uid(&self) -> &str;
    fn label(&self, name: &str) -> Option<&str>;
    fn annotation(&self, name: &str) -> Option<&str>;
    fn is_terminating(&self) -> bool;
    fn with_labels(self, labels: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self;
    fn with_annotations(self, annotations: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self;
}

impl Meta for ObjectMeta {
    fn key(&self) -> ObjectKey {
        ObjectKey::new(self.namespace.as_deref().unwrap_or_default(), self.name.as_deref().unwrap_or_default())
    }

    fn uid(&self) -> &str {
        self.uid.as_deref().unwrap_or_default()
    }

    fn label(&self, name: &str) -> Option<&str> {
        self.labels.as_ref()?.get(name).map(String::as_str)
    }

    fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(name).map(String::as_str)
    }

    fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    fn with_labels(mut self, labels: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.labels.get_or_insert_default().extend(labels.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }

    fn with_annotations(mut self, all: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.annotations
            .get_or_insert_default()
            .extend(all.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }
}
