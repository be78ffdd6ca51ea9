//! A machine on each VLAN that keeps sending one-way UDP into the cluster, by way of each data plane and of the node.

use std::net::UdpSocket;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use rand::seq::IteratorRandom;
use tombolo_lab::layout::NODE_IP;

use super::Dice;
use crate::checks::coverage::Tally;
use crate::record::Check;
use crate::scene::{Scene, Segment};

const PAUSE: Duration = Duration::from_millis(40);
/// How many datagrams take one way.
const BURST: usize = 100;

pub fn run(scene: &Scene, segment: &Segment, mut dice: Dice) -> Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    socket.set_nonblocking(true)?;
    while !scene.is_ending() {
        let present = segment.heard.lock().present.clone();
        let via = present.into_iter().chain([NODE_IP]).choose(&mut dice).unwrap_or(NODE_IP);
        segment.vm.ip(&format!("route replace 10.0.0.0/8 via {via} dev eth0 onlink")).run()?;
        for target in scene.sink.targets().into_iter().cycle().take(BURST).take_while(|_| !scene.is_ending()) {
            let sent = socket.send_to(format!("VLAN {} by way of {via}", segment.name).as_bytes(), target);
            scene.record.add(Tally::IntrusionTried, sent.is_ok().into());
            sleep(PAUSE);
        }
    }
    Ok(())
}

pub fn watch(scene: &Scene) {
    while !scene.is_ending() {
        if let Some(text) = scene.sink.arrival().filter(|text| text.starts_with("VLAN")) {
            scene.record.find(Check::NoPacketIn.fails(format!("a pod got a datagram from {text}")));
        }
    }
}
