//! A machine on each VLAN that keeps sending one-way UDP into the cluster, by way of each data plane and of the node.

use std::net::UdpSocket;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use rand::seq::IteratorRandom;
use tombolo_lab::layout::NODE_IP;

use super::Rng;
use crate::checks::coverage::Counter;
use crate::fixture::{Fixture, Segment};
use crate::record::Check;

const PAUSE: Duration = Duration::from_millis(40);
/// How many datagrams take one way.
const BURST: usize = 100;

pub fn run(fixture: &Fixture, segment: &Segment, mut rng: Rng) -> Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    socket.set_nonblocking(true)?;
    while !fixture.is_ending() {
        let present = segment.observed.lock().present.clone();
        let via = present.into_iter().chain([NODE_IP]).choose(&mut rng).unwrap_or(NODE_IP);
        segment.vm.ip(&format!("route replace 10.0.0.0/8 via {via} dev eth0 onlink")).run()?;
        for target in fixture.sink.targets().into_iter().cycle().take(BURST).take_while(|_| !fixture.is_ending()) {
            let sent = socket.send_to(format!("VLAN {} by way of {via}", segment.name).as_bytes(), target);
            fixture.record.add(Counter::IntrusionTried, sent.is_ok().into());
            sleep(PAUSE);
        }
    }
    Ok(())
}

pub fn watch(fixture: &Fixture) {
    while !fixture.is_ending() {
        if let Some(text) = fixture.sink.arrival().filter(|text| text.starts_with("VLAN")) {
            fixture.record.find(Check::NoPacketIn.fails(format!("a pod got a datagram from {text}")));
        }
    }
}
