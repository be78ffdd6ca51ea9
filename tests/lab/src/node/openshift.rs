//! The rules by which OpenShift is stricter than plain Kubernetes, as its cluster-network-operator and its
//! SecurityContextConstraints set them. The real `tuning` plugin and the real API server enforce them.

use anyhow::{Result, ensure};
use serde_json::json;

use crate::layout::write;
use crate::{api, kubectl, open_crd, poll, toolbox_pod};

/// The namespaces whose attachments any pod may use.
pub(super) const GLOBAL_NAMESPACES: &str = "default,openshift-multus,openshift-sriov-network-operator,openshift-cnv";

pub(super) const API_SERVER_FLAGS: &str = "--enable-admission-plugins=OwnerReferencesPermissionEnforcement
    --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true";

const SYSCTLS: [(&str, &str); 3] = [
    (
        "ipv4.conf",
        "accept_redirects accept_source_route arp_accept arp_notify disable_policy secure_redirects send_redirects",
    ),
    ("ipv6.conf", "accept_ra accept_redirects accept_source_route arp_accept arp_notify"),
    ("ipv6.neigh", "base_reachable_time_ms retrans_time_ms"),
];
const NODE_ALLOWLIST: &str = "/etc/cni/tuning/allowlist.conf";
/// While this file exists, new pods start with forwarding off.
pub(crate) const RESTRICTED_FORWARDING: &str = "/etc/cni/restricted-forwarding";

fn allowlist(added: &[&str]) -> String {
    let patterns = |(group, names): (&'static str, &'static str)| {
        names.split(' ').map(move |name| format!("^net.{group}.IFNAME.{name}$"))
    };
    let lines = SYSCTLS.into_iter().flat_map(patterns).chain(added.iter().map(ToString::to_string));
    lines.collect::<Vec<_>>().join("\n")
}

/// The lab's node has to route its pods itself, so only what they inherit is turned off.
pub(super) fn prepare_node() -> Result<()> {
    write(NODE_ALLOWLIST, allowlist(&[]))?;
    write(RESTRICTED_FORWARDING, "")
}

/// Sets the patterns beyond the default ones: in the ConfigMap, and then on the first node, as OpenShift's operator does.
pub(crate) fn allow_sysctls(added: &[&str]) -> Result<()> {
    let list = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "cni-sysctl-allowlist"}, "data": {"allowlist.conf": allowlist(added)}});
    api::apply("/api/v1/namespaces/openshift-multus/configmaps/cni-sysctl-allowlist", &list)?;
    write(NODE_ALLOWLIST, allowlist(added))
}

pub(crate) fn set_global_forwarding(is_on: bool) -> Result<()> {
    let gateway = json!({"ipForwarding": if is_on { "Global" } else { "Restricted" }});
    let network = json!({"type": "OVNKubernetes", "ovnKubernetesConfig": {"gatewayConfig": gateway}});
    let object = json!({"apiVersion": "operator.openshift.io/v1", "kind": "Network", "metadata": {"name": "cluster"}, "spec": {"defaultNetwork": network}});
    poll("the kind to be served", || api::apply("/apis/operator.openshift.io/v1/networks/cluster", &object))?;
    if is_on { Ok(std::fs::remove_file(RESTRICTED_FORWARDING)?) } else { write(RESTRICTED_FORWARDING, "") }
}

pub(super) fn install() -> Result<()> {
    api::create("/api/v1/namespaces", &json!({"metadata": {"name": "openshift-multus"}}))?;
    allow_sysctls(&[])?;
    let network = open_crd("operator.openshift.io", "v1", "Network", &json!({})).replace("Namespaced", "Cluster");
    kubectl(["apply", "--filename=-"]).stdin(network).run()?;
    set_global_forwarding(false)?;
    let mut constraints: serde_json::Value =
        serde_json::from_str(&open_crd("security.openshift.io", "v1", "SecurityContextConstraints", &json!({})))?;
    let plural = "securitycontextconstraints";
    let corrections = json!({
        "metadata": {"name": format!("{plural}.security.openshift.io")},
        "spec": {"scope": "Cluster", "names": {"plural": plural}},
    });
    json_patch::merge(&mut constraints, &corrections);
    kubectl(["apply", "--filename=-"]).stdin(format!("{constraints}\n")).run()?;
    kubectl(["apply", "--filename=-"]).stdin(include_str!("openshift.yaml")).run()?;
    api::create("/api/v1/namespaces/openshift-multus/serviceaccounts", &json!({"metadata": {"name": "default"}}))?;
    poll("user ids to be assigned", || {
        let pod = api::create("/api/v1/namespaces/openshift-multus/pods?dryRun=All", &toolbox_pod("trial", &[]))?;
        ensure!(pod.pointer("/spec/securityContext/runAsUser").is_some(), "the pod has none");
        Ok(())
    })
}
