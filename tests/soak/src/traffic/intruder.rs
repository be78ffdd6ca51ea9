//! A machine on each VLAN that keeps sending one-way UDP into the cluster, by way of each data plane and of the node.

use std::net::UdpSocket;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use rand::seq::IteratorRandom;
use tombolo_api::value::Family;
use tombolo_lab::Cmd;
use tombolo_lab::api::text;

use super::Rng;
use crate::checks::coverage::Counter;
use crate::fixture::{Fixture, Segment};
use crate::record::Check;
use crate::topology::host;

const PAUSE: Duration = Duration::from_millis(100);
/// How many datagrams take one way.
const BURST: usize = 80;
/// The node has no address on the VLAN, so the machine gives its bridge this number.
const NODE: u8 = 17;

pub fn run(fixture: &Fixture, segment: &Segment, family: Family, mut rng: Rng) -> Result<()> {
    let (socket, targets) = (UdpSocket::bind((family.unspecified(), 0))?, fixture.sink(family)?.targets());
    socket.set_nonblocking(true)?;
    let (node, first_node) = (host(family, NODE), format!("--net=/proc/{}/ns/net", std::process::id()));
    let bridge = Cmd::line(&format!("nsenter {first_node} ip -json link show {}", segment.bridge)).json()?;
    Cmd::line(&format!("ip neighbour replace {node} lladdr {} dev eth0", text(&bridge, "/0/address"))).run()?;
    while !fixture.is_ending() {
        let present = segment.observed.lock().of(family).present.clone();
        let via = present.into_iter().chain([node]).choose(&mut rng).unwrap_or(node);
        let routes = targets.map(|target| format!("route replace {} via {via} dev eth0\n", target.ip()));
        Cmd::line("ip -batch -").stdin(routes.concat()).run()?;
        for target in targets.into_iter().cycle().take(BURST).take_while(|_| !fixture.is_ending()) {
            let sent = socket.send_to(format!("VLAN {} by way of {via}", segment.name).as_bytes(), target);
            fixture.record.add_in(family, Counter::IntrusionTried, sent.is_ok().into());
            sleep(PAUSE);
        }
    }
    Ok(())
}

pub fn watch(fixture: &Fixture, family: Family) -> Result<()> {
    while !fixture.is_ending() {
        if let Some(text) = fixture.sink(family)?.arrival().filter(|text| text.starts_with("VLAN")) {
            fixture.record.find(Check::NoPacketIn.fails(format!("a pod got a datagram from {text}")));
        }
    }
    Ok(())
}
