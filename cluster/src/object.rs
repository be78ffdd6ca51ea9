use std::{borrow::Cow, fmt};

use kube::{
    Resource,
    api::{ApiResource, DynamicObject, ObjectMeta},
    core::DynamicResourceScope,
};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Map, Value};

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
                metadata = Some(map.next_value::<Metadata>()?.kept);
            } else {
                data.insert(name, map.next_value()?);
            }
        }
        Ok((metadata.ok_or_else(|| serde::de::Error::missing_field("metadata"))?, data))
    }
}

#[derive(Deserialize)]
struct Metadata {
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
        fields.insert("metadata".to_owned(), serde_json::json!(object.metadata));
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
