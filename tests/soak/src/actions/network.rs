//! Dropping a data plane's packets, with nftables in its own network namespace.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result};
use tombolo_lab::Netns;

use super::{Executor, retry};
use crate::checks::coverage::Counter;
use crate::plan::Pick;
use crate::topology::Slot;

/// How long a data plane trusts that an address was silent.
const CHECK_LIFETIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Loss {
    interface: &'static str,
    percent_in: u8,
    percent_out: u8,
}

/// A bad VLAN, one that it cannot hear, one that it is cut from, and no way to the API server or the backends.
pub const LOSSES: [Loss; 4] = [
    Loss { interface: "vlan0", percent_in: 30, percent_out: 30 },
    Loss { interface: "vlan0", percent_in: 100, percent_out: 0 },
    Loss { interface: "vlan0", percent_in: 100, percent_out: 100 },
    Loss { interface: "eth0", percent_in: 100, percent_out: 100 },
];

impl Loss {
    fn rules(self, table: &str) -> String {
        let chain = |hook, percent, fate| {
            let device = self.interface;
            let rule = format!("numgen random mod 100 offset 1 <= {percent} counter {fate}");
            format!("chain on_{hook} {{ type filter hook {hook} device {device} priority 0; {rule}; }}\n")
        };
        // The kernel would tell TCP of a packet dropped on its way out, and TCP would give up after 8 s. A network
        // does not tell, so such a packet leaves with an EtherType that nobody reads.
        let outgoing = chain("egress", self.percent_out, "ether type set 0x88b6");
        format!("table netdev {table} {{\n{}{outgoing}}}\n", chain("ingress", self.percent_in, "drop"))
    }
}

impl Executor<'_, '_> {
    pub(super) fn drop_packets(&mut self, loss: Loss, pick: Pick, time: Duration) -> Result<()> {
        let (fixture, table) = (self.fixture, format!("loss{}", self.lasting.len()));
        let on_vlan = u32::from(loss.interface == "vlan0");
        fixture.losses.fetch_add(on_vlan, Ordering::Relaxed);
        let (pod, namespace) = retry("a data plane to drop packets at", || {
            let data_planes = fixture.node.running().into_iter().filter(|process| process.slot().is_some());
            let process = pick.among(data_planes.collect()).context("none is running")?;
            // The rules outlast the process, and so must the way to them.
            let namespace = File::open(format!("/proc/{}/ns/net", process.pid))?;
            through(&namespace).command("nft").args(["--file", "-"]).stdin(loss.rules(&table)).run()?;
            Ok((process.pod, namespace))
        })?;
        if let Some(slot) = Slot::of_pod(&pod).filter(|_| on_vlan > 0) {
            let faults = &mut fixture.segment(slot)?.observed.lock().faults;
            faults.arp_unreliable_until = faults.arp_unreliable_until.max(fixture.record.now() + time + CHECK_LIFETIME);
        }
        let Loss { interface, percent_in, percent_out } = loss;
        fixture
            .record
            .say(format!("drop {percent_in}% in and {percent_out}% out on {interface} of {pod} for {time:?}"));
        self.undo_after(time, move || {
            let nft = |verb| through(&namespace).command("nft").args([verb, "table", "netdev", &table]).run();
            fixture.record.add(Counter::PacketDropped, dropped(&nft("list").unwrap_or_default()));
            fixture.record.note(nft("delete").map(drop));
            fixture.losses.fetch_sub(on_vlan, Ordering::Relaxed);
        });
        Ok(())
    }
}

fn through(namespace: &File) -> Netns {
    Netns::at(format!("/proc/{}/fd/{}", std::process::id(), namespace.as_raw_fd()))
}

fn dropped(listing: &str) -> u64 {
    listing.split("counter packets ").skip(1).filter_map(|rest| rest.split(' ').next()?.parse::<u64>().ok()).sum()
}
