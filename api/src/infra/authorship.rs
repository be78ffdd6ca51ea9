use std::collections::BTreeSet;

use serde_json::Value;

use crate::field::FieldPath;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Which fields of an update a user wrote.
///
/// `kubectl apply` merges, so earlier defaults arrive as if typed. But they have no owner in `managedFields`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Authorship {
    /// Every field that is present.
    All,
    Only(BTreeSet<FieldPath>),
}

impl Authorship {
    pub fn of(object: &Value) -> Self {
        let metadata = &object["metadata"];
        let Some(managers) = metadata["managedFields"].as_array().filter(|list| !list.is_empty()) else {
            return Self::All;
        };
        let spec = FieldPath::new("spec");
        let mut written = BTreeSet::new();
        for manager in managers {
            collect(&manager["fieldsV1"]["f:spec"], "f:", &spec, &mut written);
        }
        // Client-side apply sends only differences, so typing a value that equals its default makes no owner.
        if let Some(file) = last_applied(object) {
            collect(&file["spec"], "", &spec, &mut written);
        }
        Self::Only(written)
    }

    /// The fields that a manifest states.
    pub fn file(manifest: &Value) -> Self {
        let mut written = BTreeSet::new();
        collect(&manifest["spec"], "", &FieldPath::new("spec"), &mut written);
        Self::Only(written)
    }

    pub fn covers(&self, path: &FieldPath) -> bool {
        match self {
            Self::All => true,
            Self::Only(written) => written.contains(path),
        }
    }
}

/// The file that client-side apply last sent.
pub fn last_applied(object: &Value) -> Option<Value> {
    serde_json::from_str(object["metadata"]["annotations"][LAST_APPLIED].as_str()?).ok()
}

fn collect(fields: &Value, prefix: &str, path: &FieldPath, written: &mut BTreeSet<FieldPath>) {
    for (key, value) in fields.as_object().into_iter().flatten() {
        if let Some(name) = key.strip_prefix(prefix).filter(|_| !value.is_null() && *value != "") {
            let path = path.child(name);
            collect(value, prefix, &path, written);
            written.insert(path);
        }
    }
}
