//! etcd, the API server, the controller manager and the scheduler, tuned for a small machine.

use anyhow::Result;
use serde_json::{Value, json};

use super::pki::PKI;
use super::{daemon, openshift};
use crate::families::with_commas;
use crate::host::Profile;
use crate::layout::{ADMIN_CERT, ADMIN_KEY, API_SOCKET, AUDIT_LOG, CA_CERT, ETCD, KUBECONFIG, STATE, write};
use crate::{ClusterNetwork, api};

pub(super) fn start_api_server(profile: Profile) -> Result<()> {
    let admission = if profile.openshift { openshift::API_SERVER_FLAGS } else { "" };
    daemon::ETCD.launch(&format!(
        "--data-dir={STATE}/etcd --listen-client-urls={ETCD} --advertise-client-urls={ETCD}
         --listen-peer-urls=http://127.0.0.1:2380 --heartbeat-interval=50 --election-timeout=250"
    ))?;
    wait_for_etcd()?;
    write(format!("{STATE}/audit.json"), audit_policy().to_string())?;
    let node = ClusterNetwork::primary().node;
    let services = with_commas(ClusterNetwork::all().iter().map(|network| network.services));
    daemon::API_SERVER.launch(&format!(
        "--etcd-servers={ETCD} --advertise-address={node} --secure-port=6443
         --service-cluster-ip-range={services} --authorization-mode=RBAC --allow-privileged
         --client-ca-file={CA_CERT} --cert-dir={PKI}
         --tls-cert-file={PKI}/kube-apiserver.crt --tls-private-key-file={PKI}/kube-apiserver.key
         --kubelet-client-certificate={ADMIN_CERT} --kubelet-client-key={ADMIN_KEY}
         --kubelet-preferred-address-types=InternalIP
         --service-account-issuer=https://kubernetes.default.svc
         --service-account-key-file={PKI}/service-accounts.crt
         --service-account-signing-key-file={PKI}/service-accounts.key
         --audit-policy-file={STATE}/audit.json --audit-log-path={AUDIT_LOG} --audit-log-maxsize=5 --audit-log-maxbackup=1
         --enable-priority-and-fairness=false {admission}"
    ))?;
    daemon::API_PROXY.launch(&format!("proxy --kubeconfig={KUBECONFIG} --unix-socket={API_SOCKET}"))?;
    wait_for_api_server()?;

    // Before the controller manager starts: its garbage collector looks for new kinds only twice a minute.
    api::create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &attachment_definition())?;
    daemon::API_SERVER.wait_until("the attachments' kind to be served", || {
        api::list("/apis/k8s.cni.cncf.io/v1/network-attachment-definitions")
    })
}

/// One line for each read by the chart's processes, outside the core group and Leases.
fn audit_policy() -> Value {
    let chart = format!("system:serviceaccounts:{}", crate::CHART_NAMESPACE);
    let rules = json!([
        {"level": "None", "resources": [{"group": ""}, {"group": "coordination.k8s.io"}]},
        {"level": "Metadata", "userGroups": [chart], "verbs": ["get", "list", "watch"]},
    ]);
    let omitted = ["ResponseStarted", "ResponseComplete"];
    json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": omitted, "rules": rules})
}

pub(super) fn start_controllers(profile: Profile) -> Result<()> {
    let client = format!(
        "--kubeconfig={KUBECONFIG} --leader-elect=false --secure-port=0 --kube-api-qps=500 --kube-api-burst=1000"
    );
    // With one node there is nowhere to move pods to, so a busy or cut-off node must not be taken for a dead one.
    let grace = if profile.second_node { "40s" } else { "1h" };
    daemon::CONTROLLER_MANAGER.launch(&format!(
        "{client} --root-ca-file={CA_CERT} --service-account-private-key-file={PKI}/service-accounts.key
         --node-monitor-grace-period={grace} --flex-volume-plugin-dir={STATE}/volume-plugins"
    ))?;
    daemon::SCHEDULER.launch(&client)
}

pub(crate) fn start_storage_again() -> Result<()> {
    daemon::ETCD.start()?;
    wait_for_etcd()?;
    daemon::API_SERVER.start()?;
    wait_for_api_server()
}

/// The API server retries a refused connection only after a second or more.
fn wait_for_etcd() -> Result<()> {
    daemon::ETCD.wait_until("etcd to listen", || Ok(std::net::TcpStream::connect(("127.0.0.1", 2379))?))
}

/// It ends itself if its start takes too long, as on a very busy machine. A kubelet would start it again, and so does this.
pub(crate) fn wait_for_api_server() -> Result<()> {
    for _ in 0..2 {
        match wait_for_readiness() {
            Err(error) if !daemon::API_SERVER.is_running() => eprintln!("lab: {error:#}\n{}", daemon::recent_logs()),
            outcome => return outcome,
        }
        daemon::API_SERVER.start()?;
    }
    wait_for_readiness()
}

fn wait_for_readiness() -> Result<()> {
    daemon::wait_while_running(
        &[daemon::API_SERVER, daemon::API_PROXY],
        "the API server to be ready",
        api::ensure_ready,
    )
}

/// The kind that the Network Plumbing Working Group's specification defines, in section 3.
fn attachment_definition() -> Value {
    let spec = json!({"type": "object", "properties": {"config": {"type": "string"}}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "network-attachment-definitions.k8s.cni.cncf.io"},
        "spec": {
            "group": "k8s.cni.cncf.io",
            "scope": "Namespaced",
            "names": {
                "kind": "NetworkAttachmentDefinition",
                "plural": "network-attachment-definitions",
                "singular": "network-attachment-definition",
                "shortNames": ["net-attach-def"],
            },
            "versions": [{
                "name": "v1",
                "served": true,
                "storage": true,
                "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}},
            }],
        },
    })
}
