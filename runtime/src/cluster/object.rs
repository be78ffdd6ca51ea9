use std::{borrow::Cow, fmt};

use kube::{
    Api, Client, Resource,
    api::{ApiResource, DynamicObject, ListParams, ObjectMeta},
    core::DynamicResourceScope,
};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Map, Value};
use tombolo_api::{
    kinds::{ResourceKind, Typed},
    value::ObjectKey,
};

/// Any object, without its `managedFields`.
///
/// Whoever may write an object may nest those as deep as they like. Decoding them would fail the whole list, so one
/// tenant's Service could keep every cache from syncing. Skipping them takes no recursion.
#[derive(Clone, Debug, Serialize)]
pub struct Object<const METADATA_ONLY: bool = false> {
    pub metadata: ObjectMeta,
    #[serde(flatten)]
    pub data: Value,
}

impl<const METADATA_ONLY: bool> Object<METADATA_ONLY> {
    pub fn decode<T: DeserializeOwned>(self) -> kube::Result<T> {
        serde_json::from_value(self.into()).map_err(kube::Error::SerdeError)
    }
}

/// An object of any kind, of which only the metadata is read.
#[derive(Default, Deserialize)]
pub struct Metadata {
    #[serde(default)]
    pub metadata: ObjectMeta,
}

/// The clients of a kind. An empty namespace stands for all, and is that of a cluster-scoped object.
pub trait Apis: Sized {
    fn api<const METADATA_ONLY: bool>(self, client: &Client, namespace: &str) -> Api<Object<METADATA_ONLY>>;

    fn everywhere(self, client: &Client) -> Api<Object> {
        self.api(client, "")
    }

    fn within(self, client: &Client, namespace: &str) -> Api<Object> {
        self.api(client, namespace)
    }

    fn metadata_within(self, client: &Client, namespace: &str) -> Api<Object<true>> {
        self.api(client, namespace)
    }
}

impl Apis for ResourceKind {
    fn api<const METADATA_ONLY: bool>(self, client: &Client, namespace: &str) -> Api<Object<METADATA_ONLY>> {
        let resource = ApiResource {
            group: self.group().to_owned(),
            version: self.api_version.rsplit('/').next().unwrap_or_default().to_owned(),
            api_version: self.api_version.to_owned(),
            kind: self.name.to_owned(),
            plural: self.plural.to_owned(),
        };
        match namespace {
            "" => Api::all_with(client.clone(), &resource),
            _ => Api::namespaced_with(client.clone(), namespace, &resource),
        }
    }
}

/// Reads one object from the API server. Unlike `Api::<K>`, this cannot be stopped by its `managedFields`.
pub async fn get<K: Typed>(client: &Client, key: &ObjectKey) -> kube::Result<Option<K>> {
    K::KIND.within(client, &key.namespace).get_opt(&key.name).await?.map(Object::decode).transpose()
}

/// The same, for many.
pub async fn list<K: Typed>(client: &Client, namespace: &str, params: &ListParams) -> kube::Result<Vec<K>> {
    K::KIND.within(client, namespace).list(params).await?.into_iter().map(Object::decode).collect()
}

/// By hand, since `flatten` would build each field twice.
impl<'de, const METADATA_ONLY: bool> Deserialize<'de> for Object<METADATA_ONLY> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (metadata, data) = deserializer.deserialize_map(Fields)?;
        Ok(Self { metadata, data: Value::Object(data) })
    }
}

struct Fields;

impl<'de> Visitor<'de> for Fields {
    type Value = (ObjectMeta, Map<String, Value>);

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a Kubernetes object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut metadata, mut data) = (None, Map::new());
        while let Some(name) = map.next_key::<String>()? {
            if name == "metadata" {
                metadata = Some(map.next_value::<WithoutManagedFields>()?.kept);
            } else {
                data.insert(name, map.next_value()?);
            }
        }
        Ok((metadata.ok_or_else(|| serde::de::Error::missing_field("metadata"))?, data))
    }
}

#[derive(Deserialize)]
struct WithoutManagedFields {
    #[serde(default, rename = "managedFields")]
    _skipped: IgnoredAny,
    #[serde(flatten)]
    kept: ObjectMeta,
}

/// Unlike serializing, this copies only the metadata.
impl<const METADATA_ONLY: bool> From<Object<METADATA_ONLY>> for Value {
    fn from(object: Object<METADATA_ONLY>) -> Self {
        let mut fields = match object.data {
            Self::Object(fields) => fields,
            _ => Map::new(),
        };
        fields.insert("metadata".to_owned(), serde_json::to_value(object.metadata).unwrap_or_default());
        Self::Object(fields)
    }
}

impl<const METADATA_ONLY: bool> Resource for Object<METADATA_ONLY> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn metadata_api() -> bool {
        METADATA_ONLY
    }

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(resource)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(resource)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(resource)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests {
    use kube::api::{ObjectList, WatchEvent};

    use super::*;

    #[test]
    fn managed_fields_of_any_depth_fail_neither_a_list_nor_a_watch() {
        let deep = format!("{}{{}}{}", r#"{"f:a":"#.repeat(5000), "}".repeat(5000));
        let object = format!(r#"{{"metadata":{{"name":"a","managedFields":[{{"fieldsV1":{deep}}}]}},"spec":1}}"#);
        let list: ObjectList<Object> =
            serde_json::from_str(&format!(r#"{{"metadata":{{}},"items":[{object}]}}"#)).unwrap();
        assert_eq!(serde_json::json!(list.items), serde_json::json!([{"metadata": {"name": "a"}, "spec": 1}]));
        let event = serde_json::from_str(&format!(r#"{{"type":"ADDED","object":{object}}}"#));
        assert!(matches!(event, Ok(WatchEvent::<Object>::Added(_))), "{event:?}");
    }
}
