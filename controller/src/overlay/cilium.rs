//! Whether Cilium can give a pod's packet a tunnel's source port. It gives any above its node ports.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use tombolo_api::{condition::Problem, kinds, overlay::agent::SOURCE_PORTS, value::ObjectKey};
use tombolo_runtime::cluster::{Projection, Watch};

/// Where it is usually installed. A tenant could make a ConfigMap of that name elsewhere.
const NAMESPACES: [&str; 2] = ["kube-system", "cilium"];

pub fn watch(client: &Client) -> Watch {
    Watch::new(client, kinds::CONFIG_MAP).within_each(&NAMESPACES.map(str::to_owned)).named("cilium-config")
}

#[derive(PartialEq)]
pub struct SharedPorts(pub Problem);

impl Projection for SharedPorts {
    type Source = ConfigMap;

    fn project(key: &ObjectKey, map: &ConfigMap) -> Option<Self> {
        let numbers = map.data.as_ref()?.get("node-port-range")?.split(|it: char| !it.is_ascii_digit());
        let (end, last) = (numbers.filter_map(|it| it.parse::<u16>().ok()).max()?, SOURCE_PORTS.end - 1);
        let message = format!(
            "Cilium's node ports end at {end}, so it can give a pod's packet a tunnel's source port, and any pod can \
             send into the segment; let node-port-range in ConfigMap {key} end at {last} or later, and restart Cilium"
        );
        (end < last).then(|| Self(Problem::new("SourcePortsShared", message)))
    }
}
