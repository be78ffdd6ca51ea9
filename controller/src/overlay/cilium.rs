//! Whether Cilium can give a pod's packet a tunnel's source port. It gives any above its node ports.

use std::sync::Arc;

use k8s_openapi::api::{core::v1::ConfigMap, rbac::v1::ClusterRoleBinding};
use kube::Client;
use tombolo_api::{condition::Problem, kinds, overlay::agent::SOURCE_PORTS, value::ObjectKey};
use tombolo_runtime::cluster::{Projection, Watch};

pub fn watch_configs(client: &Client) -> Watch {
    Watch::new(client, kinds::CONFIG_MAP).named("cilium-config")
}

pub fn watch_binding(client: &Client) -> Watch {
    Watch::new(client, kinds::CLUSTER_ROLE_BINDING).named("cilium")
}

#[derive(PartialEq)]
pub struct CiliumConfig {
    /// Set if its node ports end too low.
    problem: Option<Problem>,
}

impl Projection for CiliumConfig {
    type Source = ConfigMap;

    fn project(key: &ObjectKey, map: &ConfigMap) -> Option<Self> {
        let range = map.data.as_ref().and_then(|data| data.get("node-port-range")).map_or("", String::as_str);
        let numbers = range.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse::<u16>().ok());
        let last = SOURCE_PORTS.end - 1;
        let problem = numbers.max().filter(|end| *end < last).map(|end| {
            let message = format!(
                "Cilium's node ports end at {end}, so it can give a pod's packet a tunnel's source port, and the tunnels \
                 between nodes are closed; let node-port-range in ConfigMap {key} end at {last} or later, and restart Cilium"
            );
            Problem::new("SourcePortsShared", message)
        });
        Some(Self { problem })
    }
}

/// The namespaces of the accounts that have Cilium's rights. No tenant can write this.
#[derive(PartialEq)]
pub struct CiliumBinding(Vec<String>);

impl Projection for CiliumBinding {
    type Source = ClusterRoleBinding;

    fn project(_: &ObjectKey, binding: &ClusterRoleBinding) -> Option<Self> {
        Some(Self(binding.subjects.iter().flatten().filter_map(|subject| subject.namespace.clone()).collect()))
    }
}

/// A tenant may have a namesake, which must neither close the tunnels nor hide a leak. Cilium's own is where its
/// `binding` says, or else in `kube-system`. With neither, any may be Cilium's.
pub fn leak(
    configs: &[(ObjectKey, Arc<CiliumConfig>)],
    binding: Option<&CiliumBinding>,
    runs_cilium: bool,
) -> Option<Problem> {
    let rank = |key: &ObjectKey| match binding.is_some_and(|binding| binding.0.contains(&key.namespace)) {
        true => 0,
        false if key.namespace == "kube-system" => 1,
        false => 2,
    };
    let own = configs.iter().min_by_key(|(key, config)| (rank(key), config.problem.is_none(), key));
    own.filter(|_| runs_cilium)?.1.problem.clone()
}
