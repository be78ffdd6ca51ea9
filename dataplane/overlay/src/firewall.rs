//! Whether the node's firewall drops a segment's frames, as firewalld and Docker do once `br_netfilter` is on.
//!
//! On each hook, a rule on each side of the firewall notes the bridges whose UDP passes it. Some firewalls spare ICMP.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use netlink_bindings::nftables::{MetaKeys, PayloadBase};

use crate::{
    links::GROUP,
    nftables::{
        Expression::{self, Is, IsNot, Meta, Note, Payload},
        Family, Key, Nftables, Set, Table,
    },
    rules::{AFTER_FIREWALLS, chain},
};

pub const TABLE: &str = "tombolo-overlay-firewall";
/// Each with its two chains. firewalld's `IPv6_rpfilter` drops on the first.
const HOOKS: [(i32, [&str; 2]); 2] = [
    (libc::NF_INET_PRE_ROUTING, ["before-prerouting", "after-prerouting"]),
    (libc::NF_INET_FORWARD, ["before-forward", "after-forward"]),
];
/// Each side's priority, and memory in seconds. A frame that passed both is forgotten last by the second.
const SIDES: [(i32, u64); 2] = [(-AFTER_FIREWALLS, 120), (AFTER_FIREWALLS, 130)];

/// A firewall may drop one of these and pass the others.
fn classes() -> [(&'static str, Vec<Expression>); 3] {
    let family = |family: i32| vec![Meta(MetaKeys::Nfproto), Is(vec![family as u8])];
    let source = Payload { base: PayloadBase::NetworkHeader, offset: 8, length: 2 };
    let ipv6 = |test: Expression| [family(libc::NFPROTO_IPV6), vec![source.clone(), test]].concat();
    [
        ("ipv4", family(libc::NFPROTO_IPV4)),
        ("link-local", ipv6(Is(vec![0xfe, 0x80]))),
        ("ipv6", ipv6(IsNot(vec![0xfe, 0x80]))),
    ]
}

/// The indexes of the bridges whose frames have lately gone into the firewall, with none coming out.
pub fn blocked_bridges(nftables: &mut Nftables) -> Result<BTreeSet<u32>> {
    let (table, mut blocked) = (table(), BTreeSet::new());
    nftables.ensure(&table)?;
    for (_, chains) in HOOKS {
        for (class, _) in classes() {
            let [before, after] = chains.map(|it| nftables.keys(&table, &set_name(it, class)).map(BTreeSet::from_iter));
            blocked.extend(before?.difference(&after?).filter_map(|it| it[..].try_into().ok()).map(u32::from_ne_bytes));
        }
    }
    Ok(blocked)
}

fn set_name(chain: &str, class: &str) -> String {
    format!("{chain}-{class}")
}

fn table() -> Table {
    let mut table = Table { family: Family::Inet, name: TABLE.to_owned(), sets: Vec::new(), chains: Vec::new() };
    let ours = [Meta(MetaKeys::Iifgroup), Is(GROUP.to_ne_bytes().into())];
    let udp = [Meta(MetaKeys::L4Proto), Is(vec![libc::IPPROTO_UDP as u8])];
    for (hook, chains) in HOOKS {
        for (name, (priority, seconds)) in chains.into_iter().zip(SIDES) {
            let rules = classes().map(|(class, matches)| {
                let set = set_name(name, class);
                table.sets.push(Set { name: set.clone(), key: Key::LinkIndex, addresses: None });
                [&ours[..], &udp, &matches, &[Meta(MetaKeys::Iif), Note(set, Duration::from_secs(seconds))]].concat()
            });
            table.chains.push(chain(name, hook, priority, rules.into()));
        }
    }
    table
}
