//! CustomResourceDefinitions, from the types. A schema checks types and required fields only: the webhook explains the
//! rest better.

use kube::CustomResourceExt;
use serde_json::Value;

const ROOT: &str = "/spec/versions/0/schema/openAPIV3Schema";
const SPEC: &str = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";
const KEEP_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

pub fn generate<K: CustomResourceExt>() -> Value {
    let mut crd = serde_json::to_value(K::crd()).unwrap_or_default();
    tidy(&mut crd);
    // The API server excuses an old fault only in a part that an update leaves alone, and the root always changes. So
    // with `spec` required, an object that another CRD let in without one could never lose a finalizer.
    if let Some(Value::Object(root)) = crd.pointer_mut(ROOT) {
        root.shift_remove("required");
    }
    crd
}

pub fn spec_schema(crd: &Value) -> &Value {
    crd.pointer(SPEC).unwrap_or(&Value::Null)
}

/// The API server would drop a field of `spec` that it does not know. After this the webhook sees it, and can refuse it.
pub fn keep_unknown_fields(crd: &mut Value) {
    if let Some(Value::Object(spec)) = crd.pointer_mut(SPEC) {
        spec.insert(KEEP_UNKNOWN.to_owned(), true.into());
    }
}

/// The same, at every depth.
pub fn keep_unknown_fields_throughout(crd: &mut Value) {
    fn descend(schema: &mut Value) {
        for each in ["items", "additionalProperties"] {
            schema.get_mut(each).into_iter().for_each(descend);
        }
        if let Some(Value::Object(fields)) = schema.get_mut("properties") {
            fields.values_mut().for_each(descend);
            if let Value::Object(schema) = schema {
                schema.insert(KEEP_UNKNOWN.to_owned(), true.into());
            }
        }
    }
    crd.pointer_mut(SPEC).into_iter().for_each(descend);
}

/// Without `nullable` the API server drops a null rather than storing it. A `default` would hide an omitted field from
/// the carry-forward rule. Line breaks in descriptions are the source's, and `kubectl explain` wraps by itself.
fn tidy(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, _| name != "nullable" && name != "default");
            if let Some(Value::String(description)) = fields.get_mut("description") {
                *description = description.replace('\n', " ");
            }
            fields.values_mut().for_each(tidy);
        }
        Value::Array(items) => items.iter_mut().for_each(tidy),
        _ => {}
    }
}
