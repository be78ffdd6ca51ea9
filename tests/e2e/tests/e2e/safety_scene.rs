//! What the tests of the README's promises share.

use std::net::{Ipv4Addr, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::api::{self, text};
use tombolo_lab::{Namespace, Site, Vlan, Vm};

use crate::dhcp_crowd::{ACK, REQUEST, Reply, message};

pub const TOKEN: &str = "hostedcluster.densityops.com/allow-disruption";

/// The token that a denial prints.
pub fn token_in(denial: &str) -> Result<String> {
    let (_, rest) = denial.split_once(&format!("{TOKEN}=")).with_context(|| format!("no token in: {denial}"))?;
    Ok(rest.chars().take_while(char::is_ascii_alphanumeric).collect())
}

pub fn permit(namespace: &Namespace, object: &str, denial: &str) -> Result<()> {
    namespace.kubectl(["annotate", "--overwrite", object, &format!("{TOKEN}={}", token_in(denial)?)]).run().map(drop)
}

/// A VM with a lease.
pub struct Holder {
    pub vm: Vm,
    pub address: Ipv4Addr,
    server: Ipv4Addr,
}

impl Holder {
    pub fn boot(vlan: &Vlan) -> Result<Self> {
        let vm = vlan.vm()?;
        let lease = vm.udhcpc()?;
        Ok(Self { address: lease.address, server: lease.server, vm })
    }

    /// It answers no ARP, as a paused VM does not, so only the ledger can protect its address.
    pub fn paused(vlan: &Vlan) -> Result<Self> {
        let holder = Self::boot(vlan)?;
        holder.vm.ip("link set eth0 arp off").run()?;
        Ok(holder)
    }

    pub fn renew(&self) -> Result<()> {
        self.vm.ip("link set eth0 arp on").run()?;
        let mut request = message(REQUEST, 0, self.address);
        let mac: Result<Vec<_>, _> = self.vm.mac()?.split(':').map(|byte| u8::from_str_radix(byte, 16)).collect();
        request[28..34].copy_from_slice(&mac?);
        let socket = self.vm.enter(|| Ok(UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 68))?))?;
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
        let reply = tombolo_lab::poll("an answer to a renewal", || {
            let mut buffer = [0; 1500];
            socket.send_to(&request, (self.server, 67))?;
            Ok(socket.recv(&mut buffer).map(|length| Reply::parse(&buffer[..length]))?)
        })?;
        ensure!((reply.kind(), reply.address) == (ACK, self.address), "the renewal of {} was refused", self.address);
        Ok(())
    }
}

/// Fails if a new VM gets a holder's address, or a holder cannot renew.
pub fn keep_their_addresses(holders: &[&Holder], vlan: &Vlan) -> Result<()> {
    for newcomer in holders.iter().map(|_| Holder::boot(vlan)).collect::<Result<Vec<_>>>()? {
        ensure!(holders.iter().all(|it| it.address != newcomer.address), "{} went to two cards", newcomer.address);
    }
    holders.iter().try_for_each(|holder| holder.renew())
}

pub fn ledger_path(site: &Site) -> String {
    format!("/api/v1/namespaces/{}/configmaps/{}-dataplane-ledger-0", site.namespace, Site::INFRA)
}

/// The claims' ConfigMap of a VLAN, if there is one.
pub fn register_of(vlan: &Vlan) -> Result<Option<Value>> {
    let link = json!(format!("link {}", vlan.name()));
    let maps = api::list(&format!("/api/v1/namespaces/{}/configmaps", tombolo_lab::CHART_NAMESPACE))?;
    Ok(maps.into_iter().find(|map| map["metadata"]["annotations"]["hostedcluster.densityops.com/network"] == link))
}

pub fn wait_for_event(namespace: &Namespace, reason: &str) -> Result<String> {
    namespace.wait_for(&format!("the Event {reason}"), || {
        let events = api::list(&format!("/api/v1/namespaces/{namespace}/events?fieldSelector=reason={reason}"))?;
        Ok(text(events.first().context("there is none")?, "/message").to_owned())
    })
}
