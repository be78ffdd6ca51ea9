//! A jump host. Its Secret is named after its hosts, so a pod can never be given a host that it did not start with, and
//! losing one replaces the pod.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        apps::v1::DeploymentSpec,
        core::v1::{Container, HostAlias, PodSpec, Probe, TCPSocketAction, VolumeMount},
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use tombolo_api::{meta::Meta, sip::plan::Jump, value::parse_object_name};
use tombolo_runtime::reconcile::children::Rendered;

use super::{
    egress,
    scope::{Scope, host_key_secret},
    workload::container,
};
use crate::{
    objects::{
        default, json_hash,
        pod::{empty_dir, mount, port, secret_volume},
        recreate, secret, secret_data, string_map, strings, to_json,
    },
    sip::{
        jump::{
            inventory::{Host, Inventory},
            layout::{AUTHORIZED_KEYS, DATA, HOME, IDENTITY, INVENTORY, LAUNCHER, NODE_KEYS, PASSWD, PORT, TOOLS},
        },
        selection::Member,
    },
};

/// On each Secret, Deployment and pod that has BMC passwords: the [`hosts_hash`] of whose they are.
pub const HOSTS_LABEL: &str = "hostedcluster.densityops.com/sip-hosts";
const USER_ID: i64 = 1000;

pub fn hosts_hash(members: &[Member<'_>]) -> String {
    let mut keys: Vec<_> = members.iter().map(|member| &member.assignment.host.key).collect();
    keys.sort();
    json_hash(&keys)
}

pub(super) fn render(scope: &Scope<'_>, jump: &Jump) -> Vec<Rendered> {
    let inventory = inventory(scope.inputs.members, jump);
    let keys: String = jump.authorized_keys.iter().map(|line| format!("{line}\n")).collect();
    let labels = string_map([(HOSTS_LABEL, hosts_hash(scope.inputs.members).as_str())]);
    // A key that is taken away ends its sessions too.
    let data = format!("{}-{}", scope.name, json_hash(&(&labels, &keys, jump.bmc_proxy)));
    let files = [(INVENTORY, to_json(&inventory)), (AUTHORIZED_KEYS, keys)];
    let identity = host_key_secret(&scope.owner.key).name;

    let revision = scope.revision(scope.inputs.host_key.map_or("", |key| &key.public));
    let pod = pod(scope, jump, &data, &identity, aliases(&inventory));
    let rollout = DeploymentSpec { replicas: Some(1), strategy: Some(recreate()), ..default() };
    // First, so that there is no pod without it.
    let mut children = vec![egress::policy(scope, jump)];
    children.extend(scope.inputs.host_key.map(|key| secret(scope.metadata(&identity), secret_data(key.secret().0))));
    children.extend([
        secret(scope.metadata(&data).with_labels(&labels), secret_data(files)),
        scope.deployment(&labels, Some(revision), pod, rollout),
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
fn aliases(inventory: &Inventory) -> Vec<HostAlias> {
    let mut names = BTreeMap::<_, Vec<_>>::new();
    for host in &inventory.hosts {
        if let Some((address, name)) = host.address.zip(parse_object_name(&host.name).ok()) {
            names.entry(address).or_default().push(name);
        }
    }
    names.into_iter().map(|(address, names)| HostAlias { ip: address.to_string(), hostnames: Some(names) }).collect()
}

/// The Secrets' files are root's, so OpenSSH does not mind that others can read them.
fn pod(scope: &Scope<'_>, jump: &Jump, data: &str, identity: &str, aliases: Vec<HostAlias>) -> PodSpec {
    let mut volumes = Vec::from(["tools", "home", "tmp"].map(empty_dir));
    volumes.extend([secret_volume("data", data), secret_volume("host-key", identity)]);
    let mut mounts = vec![
        mount("tools", TOOLS),
        VolumeMount { sub_path: Some(PASSWD.into()), ..mount("tools", "/etc/passwd") },
        mount("home", HOME),
        mount("tmp", "/tmp"),
        mount("data", DATA),
        mount("host-key", IDENTITY),
    ];
    if let Some(name) = &jump.node_keys {
        let mut keys = secret_volume("node-keys", name);
        // The power command is of use without them.
        keys.secret.get_or_insert_default().optional = Some(true);
        volumes.push(keys);
        mounts.push(mount("node-keys", NODE_KEYS));
    }
    let tcp_socket = Some(TCPSocketAction { port: IntOrString::String("ssh".into()), host: None });
    let sshd = Container {
        command: strings([LAUNCHER, "sshd"]),
        ports: Some(vec![port("ssh", PORT)]),
        // No other probe: sshd would log each.
        startup_probe: Some(Probe { tcp_socket, period_seconds: Some(1), failure_threshold: Some(120), ..default() }),
        volume_mounts: Some(mounts),
        ..container("sshd", &jump.image)
    };
    let (args, volume_mounts) = (strings(["jump", "install"]), Some(vec![mount("tools", TOOLS)]));
    PodSpec {
        host_aliases: Some(aliases),
        security_context: scope.run_as(USER_ID),
        termination_grace_period_seconds: Some(5),
        init_containers: Some(vec![Container { args, volume_mounts, ..scope.own_container("install") }]),
        containers: vec![sshd],
        volumes: Some(volumes),
        ..default()
    }
}
