//! A jump host. Its Secret is named after its hosts, so a pod can never be given a host that it did not start with, and
//! losing one replaces the pod.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tombolo_api::{dataplane::short_hash, sip::plan::Jump, value::parse_object_name};
use tombolo_runtime::reconcile::children::Rendered;

use super::{
    Scope, egress, host_key_secret,
    workload::{REVISION_ANNOTATION, container, mount},
};
use crate::sip::{
    jump::{
        inventory::{Host, Inventory},
        layout::{AUTHORIZED_KEYS, DATA, HOME, IDENTITY, INVENTORY, LAUNCHER, NODE_KEYS, PASSWD, PORT, TOOLS},
    },
    secrets::Secret,
    selection::Member,
};

/// On each Secret, Deployment and pod that has BMC passwords: the [`hosts_digest`] of whose they are.
pub const HOSTS_LABEL: &str = "hostedcluster.densityops.com/sip-hosts";
const USER_ID: u32 = 1000;

pub fn hosts_digest(members: &[Member<'_>]) -> String {
    let mut keys: Vec<_> = members.iter().map(|member| &member.assignment.host.key).collect();
    keys.sort();
    short_hash(json!(keys).to_string().as_bytes())
}

pub(super) fn render(scope: &Scope<'_>, jump: &Jump) -> Vec<Rendered> {
    let inventory = inventory(scope.facts.members, jump);
    let keys: String = jump.authorized_keys.iter().map(|line| format!("{line}\n")).collect();
    let labels = json!({HOSTS_LABEL: hosts_digest(scope.facts.members)});
    // A key that is taken away ends its sessions too.
    let data = format!("{}-{}", scope.name, short_hash(json!([labels, keys, jump.bmc_proxy]).to_string().as_bytes()));
    let files = [(INVENTORY, json!(inventory).to_string()), (AUTHORIZED_KEYS, keys)];
    let identity = host_key_secret(&scope.owner.key).name;

    let revision = scope.digest(scope.facts.host_key.map_or("", |key| &key.public));
    let template = json!({
        "metadata": {"annotations": {REVISION_ANNOTATION: revision}},
        "spec": pod(scope, jump, &data, &identity, aliases(&inventory)),
    });
    // First, so that there is no pod without it.
    let mut children = vec![egress::policy(scope, jump)];
    children.extend(scope.facts.host_key.map(|key| scope.secret(&identity, &json!({}), &key.secret())));
    children.extend([
        scope.secret(&data, &labels, &Secret(files.map(|(name, text)| (name.to_owned(), text.into())).into())),
        scope.deployment(&labels, json!({"replicas": 1, "strategy": {"type": "Recreate"}, "template": template})),
        scope.node_port_service(|_| (22, PORT)),
    ]);
    children
}

/// Namesakes from different namespaces are each `NAME.NAMESPACE`.
fn inventory(members: &[Member<'_>], jump: &Jump) -> Inventory {
    let host = |member: &Member<'_>| {
        let key = &member.assignment.host.key;
        let is_unique = members.iter().filter(|other| other.assignment.host.key.name == key.name).count() == 1;
        Host {
            name: if is_unique { key.name.clone() } else { format!("{}.{}", key.name, key.namespace) },
            role: member.assignment.role.to_string(),
            address: member.addresses.get(&jump.network).copied(),
            bmc: member.bmc.clone(),
        }
    };
    let mut hosts: Vec<_> = members.iter().map(host).collect();
    hosts.sort_by(|a, b| a.name.cmp(&b.name));
    Inventory { proxy: jump.bmc_proxy, hosts }
}

/// The API server takes one entry for each address, and hosts on separate networks may have the same.
fn aliases(inventory: &Inventory) -> Vec<Value> {
    let mut names = BTreeMap::<_, Vec<_>>::new();
    for host in &inventory.hosts {
        if let Some((address, name)) = host.address.zip(parse_object_name(&host.name).ok()) {
            names.entry(address).or_default().push(name);
        }
    }
    names.into_iter().map(|(address, names)| json!({"ip": address, "hostnames": names})).collect()
}

/// The Secrets' files are root's, so OpenSSH does not mind that others can read them.
fn pod(scope: &Scope<'_>, jump: &Jump, data: &str, identity: &str, aliases: Vec<Value>) -> Value {
    let secret = |volume: &str, name: &str| json!({"name": volume, "secret": {"secretName": name}});
    let mut volumes = Vec::from(["tools", "home", "tmp"].map(|name| json!({"name": name, "emptyDir": {}})));
    volumes.extend([secret("data", data), secret("host-key", identity)]);
    let mut mounts = vec![
        mount("tools", TOOLS),
        json!({"name": "tools", "mountPath": "/etc/passwd", "subPath": PASSWD}),
        mount("home", HOME),
        mount("tmp", "/tmp"),
        mount("data", DATA),
        mount("host-key", IDENTITY),
    ];
    if let Some(name) = &jump.node_keys {
        // The power command is of use without them.
        volumes.push(json!({"name": "node-keys", "secret": {"secretName": name, "optional": true}}));
        mounts.push(mount("node-keys", NODE_KEYS));
    }
    let sshd = json!({
        "command": [LAUNCHER, "sshd"],
        "ports": [{"name": "ssh", "containerPort": PORT}],
        // No other probe: sshd would log each.
        "startupProbe": {"tcpSocket": {"port": "ssh"}, "periodSeconds": 1, "failureThreshold": 120},
        "volumeMounts": mounts,
    });
    json!({
        "hostAliases": aliases,
        "securityContext": scope.run_as(USER_ID),
        "terminationGracePeriodSeconds": 5,
        "initContainers": [scope.own_container("install", json!({"args": ["jump", "install"], "volumeMounts": [mount("tools", TOOLS)]}))],
        "containers": [container("sshd", &jump.image, sshd)],
        "volumes": volumes,
    })
}
