//! The KubeVirt VMs on an Infra's network.

use std::{
    collections::{BTreeMap, HashSet},
    net::Ipv4Addr,
};

use serde_json::Value;
use tombolo_api::{
    attachment::NetworkId,
    dataplane::{Machine, short_hash},
    hosted::INFRA_ID_LABEL,
    infra::Plan,
    value::{DnsName, Mac, ObjectKey},
};
use tombolo_cluster::Digest;

use super::{context::Reader, hosted::Guest, running::Running};

/// They must fit the configuration's ConfigMap, beside the rest.
const MAX_MACHINES: usize = 2000;
/// HyperShift puts a whole attachment's name into a card's, at any length.
const MAX_CARD_NAME: usize = 63;

/// A VirtualMachineInstance with a Multus network.
#[derive(Debug, PartialEq)]
pub struct Instance {
    infra_id: Option<String>,
    created: String,
    pub cards: Vec<Card>,
}

#[derive(Debug, PartialEq)]
pub struct Card {
    name: String,
    pub attachment: ObjectKey,
    /// Only from the status, which KubeVirt writes once the card really is on that network.
    mac: Option<Mac>,
    address: Option<Ipv4Addr>,
}

impl Digest for Instance {
    fn read(key: &ObjectKey, object: &Value) -> Option<Self> {
        let has_ended = matches!(object["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
        let card = |network: &Value| {
            let attachment = network["multus"]["networkName"].as_str()?;
            let (namespace, attachment) = attachment.split_once('/').unwrap_or((&key.namespace, attachment));
            // The guest agent adds entries with no name.
            let name = network["name"].as_str()?;
            let mut interfaces = object["status"]["interfaces"].as_array().into_iter().flatten();
            let status = interfaces.find(|interface| interface["name"] == name && !has_ended).unwrap_or(&Value::Null);
            Some(Card {
                name: if name.len() <= MAX_CARD_NAME { name.to_owned() } else { short_hash(name.as_bytes()) },
                attachment: ObjectKey::new(namespace, attachment),
                mac: status["mac"].as_str().and_then(|mac| mac.parse().ok()),
                address: status["ipAddress"].as_str().and_then(|address| address.parse().ok()),
            })
        };
        let cards: Vec<_> = object["spec"]["networks"].as_array()?.iter().filter_map(card).collect();
        let text = |value: &Value| value.as_str().map(str::to_owned);
        let metadata = &object["metadata"];
        let created = text(&metadata["creationTimestamp"])?;
        (!cards.is_empty()).then(|| Self { infra_id: text(&metadata["labels"][INFRA_ID_LABEL]), created, cards })
    }

    fn groups(&self, _: &ObjectKey) -> Vec<String> {
        self.cards.iter().map(|card| card.attachment.to_string()).collect()
    }
}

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
        let joined = guests.iter().filter(|guest| guest.joined.is_some()).map(|guest| &guest.cluster);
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
