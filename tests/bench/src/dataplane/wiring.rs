//! Two network namespaces, one for a server and one for its load, joined by two veths.
//!
//! `vlan` leads to the clients, and `behind` to the upstream and the backends. The files in `servers/` name the same
//! addresses.

use std::net::Ipv4Addr;

use anyhow::Result;
use tombolo_lab::{Cmd, Netns};

use crate::usage::{Cores, pin};

pub const DHCP: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 2);
pub const DNS: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 3);
pub const PROXY: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 4);
pub const BEHIND: Ipv4Addr = Ipv4Addr::new(10, 78, 0, 1);

/// The proxy limits what one card may hold, so the load has several.
pub const CLIENTS: u8 = 8;

pub const fn client(index: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, 0, 10 + index % CLIENTS)
}

/// Linux's usual congestion control. BBR would send from timers, whose time is charged to whichever process they meet.
const CUBIC: &str =
    "route replace 10.77.0.0/16 dev vlan congctl cubic\nroute replace 10.78.0.0/24 dev behind congctl cubic\n";

pub struct Wiring {
    pub server: Netns,
    pub cores: Cores,
}

/// Runs `work` in the load's namespace and on its core. The namespaces are new, so no round inherits another's sockets.
pub fn wired<T: Send>(work: impl FnOnce(&Wiring) -> Result<T> + Send) -> Result<T> {
    let ip = |options: &str, script: String| Cmd::line(&format!("ip {options} -batch -")).stdin(script).run();
    let pair = |name| format!("link add {name} netns load type veth peer name {name} netns server\n");
    ip("", format!("netns add load\nnetns add server\n{}{}", pair("vlan"), pair("behind")))?;
    let set_up = |on_vlan: Vec<Ipv4Addr>, behind: &str| {
        let on_vlan: String = on_vlan.iter().map(|address| format!("address add {address}/16 dev vlan\n")).collect();
        format!(
            "{on_vlan}address add {behind}/24 dev behind\nlink set lo up\nlink set vlan up\nlink set behind up\n{CUBIC}"
        )
    };
    ip("-netns server", set_up(vec![DHCP, DNS, PROXY], "10.78.0.2"))?;
    // Each address answers ARP from its own card alone. All send by the first one's route.
    Netns::at("/run/netns/load").enter(|| {
        let set = |(name, value)| std::fs::write(format!("/proc/sys/net/ipv4/conf/all/{name}"), value);
        Ok([("arp_ignore", "1"), ("arp_announce", "2"), ("rp_filter", "2")].into_iter().try_for_each(set)?)
    })?;
    let card = |n| format!("link add card{n} link vlan up type macvlan\naddress add {}/32 dev card{n}\n", client(n));
    let cards: String = (1..CLIENTS).map(card).collect();
    ip("-netns load", set_up(vec![client(0)], &BEHIND.to_string()) + &cards)?;

    let wiring = Wiring { server: Netns::at("/run/netns/server"), cores: Cores::choose()? };
    // As the manual asks. A new namespace inherits this from the machine.
    wiring.server.enter(|| Ok(std::fs::write("/proc/sys/net/ipv4/conf/vlan/forwarding", "0")?))?;
    let outcome = Netns::at("/run/netns/load").enter(|| pin(wiring.cores.load).and_then(|()| work(&wiring)));
    ip("", "netns delete load\nnetns delete server\n".to_owned())?;
    outcome
}
