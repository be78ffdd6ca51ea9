//! The kernel's notices of changes that call for a round.

use std::{io, sync::Arc, thread};

use netlink_bindings::utils::find_attr;
use netlink_socket2::MulticastSocketRaw;
use tokio::sync::Notify;

use crate::{PAUSE, rules::TABLE};

/// The size of `struct nfgenmsg`.
const HEADER_LEN: usize = 4;
/// The first attribute of a table, a chain, a rule and a set alike.
const TABLE_NAME: u16 = 1;

/// A pod that joins or leaves a segment shows as a link, and so does a new MTU.
pub fn watch_links(changed: Arc<Notify>) -> io::Result<()> {
    watch(libc::NETLINK_ROUTE, libc::RTNLGRP_LINK, |_| true, changed)
}

/// Only our own, since kube-proxy changes its rules all the time.
pub fn watch_rules(changed: Arc<Notify>) -> io::Result<()> {
    let is_ours = |message: &[u8]| {
        let table = message.get(HEADER_LEN..).and_then(|attributes| find_attr(attributes, TABLE_NAME));
        table.is_some_and(|name| name.starts_with(TABLE.as_bytes()))
    };
    watch(libc::NETLINK_NETFILTER, libc::NFNLGRP_NFTABLES as u32, is_ours, changed)
}

fn watch(protocol: i32, group: u32, counts: fn(&[u8]) -> bool, changed: Arc<Notify>) -> io::Result<()> {
    let mut socket = MulticastSocketRaw::new(protocol as u16)?;
    socket.listen(group)?;
    let listen = move || {
        loop {
            match socket.recv() {
                Ok((_, message)) if !counts(message) => {}
                Ok(_) => changed.notify_one(),
                // Events were lost, and more are until the socket has been read empty.
                Err(_) => {
                    changed.notify_one();
                    thread::sleep(PAUSE);
                    changed.notify_one();
                }
            }
        }
    };
    thread::Builder::new().spawn(listen).map(drop)
}
