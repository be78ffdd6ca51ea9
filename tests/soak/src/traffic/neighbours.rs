//! Asks the link who has each server address, listens for router advertisements, and answers for the DHCP clients.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::atomic::Ordering;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use tombolo_api::value::Family;

use super::frames::{Frame, Link};
use super::{Rng, dhcp};
use crate::checks::addresses::Overlaps;
use crate::checks::advertisements;
use crate::checks::coverage::Counter;
use crate::fixture::{Fixture, Segment};
use crate::topology::{AddressBlock, GATEWAYS, host, number_of};

const PAUSE: Duration = Duration::from_millis(500);
/// So many probes pass between two router solicitations.
const SOLICIT_EVERY: u32 = 4;

/// A kernel answers at once, so two answers to one probe mean two holders at one moment.
pub fn watch_addresses(fixture: &Fixture, segment: &Segment, family: Family, is_over: impl Fn() -> bool) -> Result<()> {
    let (record, link) = (&fixture.record, segment.vm.enter(|| Link::open(family))?);
    link.socket.set_nonblocking(true)?;
    let mut overlaps = Overlaps::default();
    for round in (0..).take_while(|_| !is_over()) {
        AddressBlock::ALL.into_iter().flat_map(|block| block.addresses(family)).try_for_each(|it| link.probe(it))?;
        if family == Family::Ipv6 && round % SOLICIT_EVERY == 0 {
            link.ask_for_routers()?;
        }
        sleep(PAUSE);
        let mut holders: BTreeMap<IpAddr, BTreeSet<String>> = BTreeMap::new();
        while let Some(frame) = link.receive() {
            if let Frame::Answer { holder, target } = frame {
                holders.entry(target).or_default().insert(holder.map(|byte| format!("{byte:02x}")).join(":"));
            } else if let Frame::RouterAdvertisement(message) = frame {
                record.count(Counter::RouterAdvertised);
                record.note(advertisements::evaluate(&message, segment.name).map_err(Into::into));
                segment.observed.lock().last_advertisement = record.now();
            }
        }
        record.add_in(family, Counter::AddressProbed, holders.len() as u64);
        segment.observed.lock().of(family).present = holders.keys().copied().collect();

        holders.retain(|_, macs| macs.len() > 1);
        if !holders.is_empty() {
            fixture.node.look(record.now());
        }
        let pods = |macs: BTreeSet<String>| {
            macs.into_iter().map(|holder| fixture.node.pod_of_mac(&holder).unwrap_or(holder)).collect()
        };
        let shared = holders.into_iter().map(|(address, macs)| (address, pods(macs))).collect();
        let is_lossy = fixture.losses.load(Ordering::Relaxed) > 0;
        record.note(overlaps.evaluate(segment.name, &shared, record.now(), is_lossy).map_err(Into::into));
    }
    Ok(())
}

/// As a real host does, each client answers for its address while its lease lasts. So does each gateway.
pub fn answer(fixture: &Fixture, segment: &Segment, family: Family, _: Rng) -> Result<()> {
    let link = Link::open(family)?;
    link.socket.set_read_timeout(Some(PAUSE))?;
    while !fixture.is_ending() {
        let Some(Frame::Question { asker, target }) = link.receive() else { continue };
        let number = number_of(target);
        let gateway = (GATEWAYS.contains(&number) && target == host(family, number)).then_some(0);
        let client = segment.observed.lock().of(family).holders.get(&target).copied();
        client.or(gateway).map_or(Ok(()), |client| link.answer(asker, target, dhcp::mac_of(client)))?;
    }
    Ok(())
}
