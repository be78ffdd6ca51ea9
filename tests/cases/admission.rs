//! Reads `admission.yaml`, and checks an outcome against it.
//! The tests of `tombolo validate` and of the API server share it.

use serde_json::{Value, json};

pub struct Case {
    pub name: String,
    pub object: Value,
    /// The stored object, for an update.
    pub old: Option<Value>,
    rules: Value,
}

/// The cases, moved to a namespace and an attachment that nothing else uses.
pub fn all(namespace: &str, attachment: &str) -> Vec<Case> {
    let text = include_str!("admission.yaml").replace("clusters", namespace).replace("vlan100", attachment);
    let file: Value = serde_saphyr::from_str(&text).unwrap();
    let case = |rules: &Value| Case {
        name: rules["name"].as_str().unwrap().to_owned(),
        object: changed(&file["base"], &rules["set"]),
        old: rules.get("old").map(|changes| changed(&file["base"], changes)),
        rules: rules.clone(),
    };
    let cases: Vec<_> = file["cases"].as_array().unwrap().iter().map(case).collect();
    assert!(cases.len() > 70, "only {} cases were read", cases.len());
    cases
}

fn expand(short: &str) -> String {
    match short.split('.').next().unwrap() {
        "net" => short.replacen("net", "spec.networkConfig", 1),
        "dhcp" | "dns" | "proxy" => format!("spec.infraComponents.{short}"),
        _ => format!("spec.{short}"),
    }
}

fn changed(base: &Value, changes: &Value) -> Value {
    let mut object = base.clone();
    for (short, value) in changes.as_object().unwrap() {
        let path = expand(short);
        let (parents, name) = path.rsplit_once('.').unwrap();
        let block = parents.split('.').fold(&mut object, |block, name| &mut block[name]).as_object_mut().unwrap();
        match value {
            Value::Null => block.remove(name),
            value => block.insert(name.to_owned(), value.clone()),
        };
    }
    object
}

/// Whether the messages name the field, or one inside it, and go on to say why.
fn names(messages: &[&str], short: &Value) -> bool {
    let is_named = |path: &str, message: &str| {
        message.split_once(path).is_some_and(|(_, rest)| rest.starts_with([':', '[']) && rest.len() > 20)
    };
    short.as_str().unwrap().split('|').any(|short| messages.iter().any(|message| is_named(&expand(short), message)))
}

impl Case {
    /// `stored` is the admitted object, or `None` if it was refused. `printed` is the errors and warnings.
    pub fn assert_outcome(&self, stored: Option<&Value>, printed: &str) {
        let name = &self.name;
        let listed = |key: &str| self.rules[key].as_array().cloned().unwrap_or_default();
        let (warnings, errors): (Vec<_>, Vec<_>) =
            printed.lines().partition(|line| line.to_lowercase().contains("warning: "));
        assert_eq!(stored.is_none(), self.rules.get("deny").is_some(), "{name}: {printed}");
        for (paths, messages) in [(listed("deny"), errors), (listed("warn"), warnings)] {
            paths.iter().for_each(|path| assert!(names(&messages, path), "{name}: {path} is not named in {printed}"));
        }
        let Some(stored) = stored else { return };
        let at = |short: &str| expand(short).split('.').fold(stored, |block, name| &block[name]);
        for (short, value) in self.rules["defaults"].as_object().into_iter().flatten() {
            assert_eq!(at(short), value, "{name}: {short}");
        }
        for (short, value) in self.rules["set"].as_object().unwrap() {
            if ![Value::Null, json!(""), json!({})].contains(value) {
                assert_eq!(at(short), value, "{name}: {short} was not stored as written");
            }
        }
    }
}
