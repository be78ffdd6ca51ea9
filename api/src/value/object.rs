use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{DnsName, Malformed};

/// Where a Kubernetes object is. The namespace is empty for a cluster-scoped one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectKey {
    pub namespace: String,
    pub name: String,
}

impl ObjectKey {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The key of a manifest. `namespace` serves if it names none.
    pub fn of(object: &serde_json::Value, namespace: &str) -> Self {
        let text = |name: &str| object["metadata"][name].as_str().filter(|text| !text.is_empty());
        // A generated name does not exist yet when defaults are written.
        let name = text("name").or(text("generateName").map(|stem| stem.trim_end_matches(['-', '.'])));
        Self::new(text("namespace").unwrap_or(namespace), name.unwrap_or_default())
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}{slash}{}", self.namespace, self.name)
    }
}

fn is_label(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    !text.is_empty() && text.bytes().all(allowed) && !text.starts_with('-') && !text.ends_with('-')
}

/// The name of a namespace or a Service.
pub fn parse_label(text: &str) -> Result<String, Malformed> {
    if !is_label(text) {
        return Malformed::because("not a Kubernetes name: use lower-case letters, digits and inner hyphens");
    }
    if text.len() > 63 {
        return Malformed::because(format!("{} characters long, and such a name has at most 63", text.len()));
    }
    Ok(text.to_owned())
}

/// The name of most other objects.
pub fn parse_object_name(text: &str) -> Result<String, Malformed> {
    if text.len() > 253 || !text.split('.').all(is_label) {
        return Malformed::because(
            "not a Kubernetes name: use up to 253 lower-case letters, digits, dots and inner hyphens",
        );
    }
    Ok(text.to_owned())
}

/// The name of a container image, as far as the API server checks it.
pub fn parse_image(text: &str) -> Result<String, Malformed> {
    if text.is_empty() || text.contains(char::is_whitespace) {
        return Malformed::because("not the name of an image; leave it unset for the default");
    }
    Ok(text.to_owned())
}

/// The key of a label, such as `kubernetes.io/os`.
pub fn parse_label_key(text: &str) -> Result<String, Malformed> {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    if name.is_empty() || parse_label_value(name).is_err() || prefix.is_some_and(|it| parse_object_name(it).is_err()) {
        return Malformed::because("not the key of a label, such as zone or example.com/zone");
    }
    Ok(text.to_owned())
}

pub fn parse_label_value(text: &str) -> Result<String, Malformed> {
    const INNER: [char; 3] = ['-', '_', '.'];
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || INNER.contains(&c);
    if text.len() > 63 || !text.chars().all(is_allowed) || text.trim_matches(INNER) != text {
        return Malformed::because("not the value of a label: use up to 63 letters, digits and inner -, _ or .");
    }
    Ok(text.to_owned())
}

/// A Service as a user names it: `name`, or `name.namespace.svc` with or without `.cluster.local`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceName {
    pub name: String,
    pub namespace: Option<String>,
}

impl ServiceName {
    /// `None` for a name outside the cluster. That includes `a.b`, which could as well be `example.com`.
    pub fn of(name: &DnsName) -> Option<Self> {
        let (name, namespace) = match name.labels().collect::<Vec<_>>().as_slice() {
            [name] => (*name, None),
            [name, namespace, "svc"] | [name, namespace, "svc", "cluster", "local"] => (*name, Some(*namespace)),
            _ => return None,
        };
        Some(Self { name: name.to_owned(), namespace: namespace.map(str::to_owned) })
    }

    pub fn in_namespace(self, home: &str) -> ObjectKey {
        ObjectKey::new(self.namespace.unwrap_or_else(|| home.to_owned()), self.name)
    }
}

impl FromStr for ServiceName {
    type Err = Malformed;

    /// For a field that can only mean a Service, so `name.namespace` and any cluster domain will do too.
    fn from_str(text: &str) -> Result<Self, Malformed> {
        let name: DnsName = text.parse()?;
        match name.labels().collect::<Vec<_>>().as_slice() {
            [name] => Ok(Self { name: (*name).to_owned(), namespace: None }),
            [name, namespace] | [name, namespace, "svc", ..] => {
                Ok(Self { name: (*name).to_owned(), namespace: Some((*namespace).to_owned()) })
            }
            _ => Malformed::because("not the name of a Service: write name or name.namespace.svc"),
        }
    }
}
