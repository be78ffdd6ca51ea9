//! The KubeVirt VMs on an Infra's network.

use std::collections::{BTreeMap, HashSet};

use serde_json::Value;
use tombolo_api::{
    attachment::NetworkId,
    dataplane::Machine,
    infra::Plan,
    value::{DnsName, ObjectKey},
};
use tombolo_cluster::{Card, Digest};

use super::{context::Reader, hosted::Guest, running::Running};

/// They must fit the configuration's ConfigMap, beside the rest.
const MAX_MACHINES: usize = 2000;

/// That a VirtualMachine exists.
#[derive(PartialEq)]
pub struct Defined;

impl Digest for Defined {
    fn read(_: &ObjectKey, _: &Value) -> Option<Self> {
        Some(Self)
    }
}

pub fn on_network(
    network: &NetworkId,
    plan: &Plan,
    guests: &[Guest],
    running: &Running,
    reader: &Reader<'_>,
) -> Vec<Machine> {
    let attachments = reader.attachments_on(network);
    let mut instances: Vec<_> = attachments.iter().flat_map(|attachment| reader.instances_on(attachment)).collect();
    let known: BTreeMap<_, _> =
        running.config.iter().flat_map(|config| &config.machines).map(|it| ((&it.vm, &it.interface), it)).collect();
    let known_vms: HashSet<_> = known.keys().map(|(vm, _)| *vm).collect();
    instances.extend(known_vms.iter().filter_map(|&vm| Some((vm.clone(), reader.instance(vm)?))));
    // Room, and a MAC address that two VMs have, go to those that are listed already, and then to the older.
    instances.sort_by_cached_key(|(key, instance)| (!known_vms.contains(key), instance.created.clone(), key.clone()));
    instances.dedup_by(|(a, _), (b, _)| a == b);

    let mut machines = BTreeMap::new();
    let mut macs = HashSet::new();
    for (vm, instance) in &instances {
        // Any cluster can name an external namespace, so one whose own namespace it is comes first.
        let joined = guests.iter().filter(|guest| guest.joined.is_ok()).map(|guest| &guest.cluster);
        let cluster = joined
            .filter(|cluster| cluster.has_vm(&vm.namespace, instance.infra_id.as_deref()))
            .min_by_key(|cluster| cluster.control_plane_namespace() != vm.namespace);
        // Anyone can name an attachment, so a card counts only once it has had a MAC address. Deleting an attachment
        // unplugs no VM.
        let is_here = |card: &&Card| match known.get(&(vm, &card.name)) {
            Some(known) => attachments.contains(&card.attachment) || (card.mac.is_some() && card.mac == known.mac),
            None => attachments.contains(&card.attachment) && card.mac.is_some(),
        };
        for card in instance.cards.iter().filter(is_here) {
            let machine = Machine {
                vm: vm.clone(),
                interface: card.name.clone(),
                mac: card.mac.filter(|mac| macs.insert(*mac)),
                hostname: vm.name.parse::<DnsName>().ok().filter(|name| name.labels().count() == 1),
                cluster: cluster.map(|cluster| cluster.key.clone()),
                // The guest says this, and the proxy dials it.
                address: card.address.filter(|address| plan.dhcp.is_none() && plan.subnet.contains(address)),
            };
            if machines.len() < MAX_MACHINES {
                machines.insert((vm.clone(), card.name.clone()), machine);
            }
        }
    }
    // A restart deletes the instance and makes another. The VM keeps its lease in between.
    for &known in known.values() {
        let key = (known.vm.clone(), known.interface.clone());
        if !machines.contains_key(&key) && machines.len() < MAX_MACHINES && reader.is_defined(&known.vm) {
            machines.insert(key, Machine { mac: None, address: None, ..known.clone() });
        }
    }
    machines.into_values().collect()
}
