//! The difference between two sets of objects, as a unified diff.

use serde_json::Value;
use similar::TextDiff;
use tombolo_runtime::reconcile::children::HASH_ANNOTATION;

const ABSENT: &str = "/dev/null";

/// Empty if nothing differs.
pub fn diff(before: &[Value], after: &[Value]) -> anyhow::Result<String> {
    let among =
        |objects: &'_ [Value], object: &Value| objects.iter().find(|other| name(other) == name(object)).cloned();
    let kept = after.iter().map(|new| (name(new), among(before, new), Some(new.clone())));
    let dropped =
        before.iter().filter(|old| among(after, old).is_none()).map(|old| (name(old), Some(old.clone()), None));
    let mut text = String::new();
    for (name, old, new) in kept.chain(dropped) {
        let header = |object: &Option<Value>| if object.is_some() { name.as_str() } else { ABSENT };
        let (from, to) = (header(&old), header(&new));
        text += &TextDiff::from_lines(&readable(old)?, &readable(new)?).unified_diff().header(from, to).to_string();
    }
    Ok(text)
}

fn name(object: &Value) -> String {
    let parts = ["/kind", "/metadata/namespace", "/metadata/name"].map(|at| object.pointer(at).and_then(Value::as_str));
    parts.into_iter().flatten().collect::<Vec<_>>().join("/")
}

fn readable(object: Option<Value>) -> anyhow::Result<String> {
    let Some(mut object) = object else { return Ok(String::new()) };
    if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
        // It changes whenever anything else does.
        annotations.shift_remove(HASH_ANNOTATION);
    }
    unfold(&mut object);
    Ok(serde_saphyr::to_string(&object)?)
}

/// Configuration is JSON on one line, in which a diff would show nothing.
fn unfold(value: &mut Value) {
    match value {
        Value::String(text) => {
            if let Ok(inner @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(text) {
                *value = inner;
            }
        }
        Value::Array(items) => items.iter_mut().for_each(unfold),
        Value::Object(fields) => fields.values_mut().for_each(unfold),
        _ => {}
    }
}
