//! The `k8s.v1.cni.cncf.io/networks` annotation, in both of its forms (section 4.1 of the specification).

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::api::text;

/// One network that a pod asks for.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Selection {
    pub name: String,
    pub namespace: String,
    pub interface: String,
    pub ips: Vec<String>,
    pub mac: Option<String>,
    #[serde(rename = "cni-args")]
    pub cni_args: Map<String, Value>,
}

impl Selection {
    /// Where the API server has its attachment.
    pub fn path(&self) -> String {
        format!("/apis/k8s.cni.cncf.io/v1/namespaces/{}/network-attachment-definitions/{}", self.namespace, self.name)
    }
}

pub(crate) fn of(pod: &Value) -> Result<Vec<Selection>> {
    parse(text(pod, "/metadata/annotations/k8s.v1.cni.cncf.io~1networks"), text(pod, "/metadata/namespace"))
}

fn parse(annotation: &str, pod_namespace: &str) -> Result<Vec<Selection>> {
    let mut selections: Vec<Selection> = if annotation.contains(['[', '{', '"']) {
        serde_json::from_str(annotation).context("failed to parse the pod's network selection annotation as JSON")?
    } else {
        annotation.split(',').map(str::trim).filter(|item| !item.is_empty()).map(short_form).collect()
    };
    for (selection, number) in selections.iter_mut().zip(1..) {
        ensure!(!selection.name.is_empty(), "network selection {number} has no name");
        if selection.namespace.is_empty() {
            selection.namespace = pod_namespace.to_owned();
        }
        if selection.interface.is_empty() {
            selection.interface = format!("net{number}");
        }
        for ip in &selection.ips {
            without_prefix(ip).parse::<IpAddr>().with_context(|| format!("failed to parse IP address {ip:?}"))?;
        }
    }
    Ok(selections)
}

pub(crate) fn without_prefix(address: &str) -> &str {
    address.split_once('/').map_or(address, |(address, _)| address)
}

/// `[namespace/]name[@interface]`
fn short_form(item: &str) -> Selection {
    let (namespace, rest) = item.split_once('/').unwrap_or(("", item));
    let (name, interface) = rest.split_once('@').unwrap_or((rest, ""));
    Selection { name: name.into(), namespace: namespace.into(), interface: interface.into(), ..Selection::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_mean_the_same() {
        let long = r#"[{"name": "a", "namespace": "pod", "interface": "net1"},
                       {"name": "b", "namespace": "other", "interface": "vlan0"}]"#;
        assert_eq!(parse("a, other/b@vlan0", "pod").unwrap(), parse(long, "unused").unwrap());
    }

    #[test]
    fn a_bad_address_is_named() {
        let error = parse(r#"[{"name": "a", "ips": ["10.0.0.256/24"]}]"#, "pod").unwrap_err();
        assert_eq!(error.to_string(), "failed to parse IP address \"10.0.0.256/24\"");
    }
}
