//! Those who use an Infra: HostedClusters and KubeVirt VMs.

use std::net::Ipv4Addr;

use serde_json::Value;
use tombolo_api::{
    dataplane::short_hash,
    hosted::{HostedCluster, INFRA_ID_LABEL},
    value::{Mac, ObjectKey},
};

use crate::Digest;

/// HyperShift puts a whole attachment's name into a card's, at any length.
const MAX_CARD_NAME: usize = 63;

/// A VirtualMachineInstance with a Multus network.
#[derive(Debug, PartialEq)]
pub struct Instance {
    pub infra_id: Option<String>,
    pub created: String,
    pub cards: Vec<Card>,
}

#[derive(Debug, PartialEq)]
pub struct Card {
    pub name: String,
    pub attachment: ObjectKey,
    /// Only from the status, which KubeVirt writes once the card really is on that network.
    pub mac: Option<Mac>,
    pub address: Option<Ipv4Addr>,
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

    /// Its attachments, and its namespace, which unlike them has no slash.
    fn groups(&self, key: &ObjectKey) -> Vec<String> {
        self.cards.iter().map(|card| card.attachment.to_string()).chain([key.namespace.clone()]).collect()
    }
}

impl Instance {
    pub fn runs_on(&self, attachment: &ObjectKey) -> bool {
        self.cards.iter().any(|card| card.attachment == *attachment && card.mac.is_some())
    }
}

/// A HostedCluster that has one of our annotations.
#[derive(PartialEq)]
pub struct Annotated(pub HostedCluster);

impl Digest for Annotated {
    fn read(key: &ObjectKey, object: &Value) -> Option<Self> {
        HostedCluster::read(key.clone(), object).map(Self)
    }

    fn groups(&self, _: &ObjectKey) -> Vec<String> {
        self.0.infra().map(ToString::to_string).into_iter().collect()
    }
}
