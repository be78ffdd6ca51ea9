use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;
use serde_json::Value;
use tombolo_api::value::ObjectKey;

use crate::Digest;

/// What the proxy needs to know of a Service.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    /// None for a headless or ExternalName Service. Following the latter would get round the check of rights.
    pub cluster_ips: Vec<IpAddr>,
    /// Every Service of the cluster is kept, and the smallest map takes ten times as much as one pair.
    pub selector: Box<[(String, String)]>,
    /// The TCP ports.
    pub ports: Vec<ServicePort>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServicePort {
    pub port: u16,
    pub target_port: IntOrString,
}

impl Digest for Service {
    fn read(_: &ObjectKey, object: &Value) -> Option<Self> {
        let spec = &object["spec"];
        let items = |name: &str| spec[name].as_array().into_iter().flatten();
        let tcp = items("ports").filter(|port| port["protocol"] == "TCP");
        Some(Self {
            cluster_ips: items("clusterIPs").filter_map(|address| address.as_str()?.parse().ok()).collect(),
            selector: BTreeMap::deserialize(&spec["selector"]).unwrap_or_default().into_iter().collect(),
            ports: tcp.filter_map(|port| ServicePort::deserialize(port).ok()).collect(),
        })
    }

    fn groups(&self, _: &ObjectKey) -> Vec<String> {
        self.cluster_ips.iter().map(ToString::to_string).collect()
    }
}

impl Service {
    pub fn pod_labels(&self) -> BTreeMap<String, String> {
        self.selector.iter().cloned().collect()
    }

    /// Where `port` of the Service `key` is reached, or what is wrong.
    pub fn locate(found: Option<&Self>, key: &ObjectKey, port: u16) -> Result<SocketAddr, String> {
        let service = found.ok_or_else(|| format!("Service {key} does not exist yet"))?;
        let Some(&address) = service.cluster_ips.first() else {
            return Err(format!(
                "Service {key} has no cluster IP; headless and ExternalName Services are not followed"
            ));
        };
        if service.ports.iter().all(|known| known.port != port) {
            return Err(format!("Service {key} has no TCP port {port}"));
        }
        Ok(SocketAddr::new(address, port))
    }
}
