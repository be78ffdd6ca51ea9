//! The rules that keep segments from the node, and pods from the tunnels. Pure.
//!
//! A pod's packet that was masqueraded looks like its node's to the receiver. So it is the sender that stops it, and a
//! receiver trusts only nodes that have reported doing so. The sender tells by the time to live: its tunnels set the
//! highest there is, and whatever it has routed has less.
//!
//! What eBPF masquerades passes no hook of netfilter with its final address. It gets a source port that no tunnel uses,
//! and by that the receiver stops it.

use std::{collections::BTreeSet, net::IpAddr};

use libc::{NF_INET_FORWARD, NF_INET_LOCAL_IN, NF_INET_LOCAL_OUT, NF_INET_POST_ROUTING, NF_INET_PRE_ROUTING};
use netlink_bindings::nftables::{MetaKeys, PayloadBase, VerdictCode};
use tombolo_api::overlay::{
    SegmentId,
    agent::{Node, SOURCE_PORTS},
};

use crate::{
    links::{GROUP, Link, TUNNEL_TTL},
    nftables::{
        Chain,
        Expression::{
            self, AtLeast, Below, ConnectionState, In, Is, IsNot, Mask, Meta, Note, Payload, ReversePath, Untrack,
            Verdict,
        },
        Family, Key, Set, Table,
    },
    probe,
};

/// The start of every table's name.
pub const TABLE: &str = "tombolo-overlay";
pub const PROBE_TABLE: &str = "tombolo-overlay-probes";
const NODES: &str = "nodes";
pub const DROP: Expression = Verdict(VerdictCode::Drop);
pub const ACCEPT: Expression = Verdict(VerdictCode::Accept);

const BEFORE_REASSEMBLY: i32 = -450;
const BEFORE_TRACKING: i32 = -300;
const BEFORE_FILTER: i32 = -10;
const AFTER_SOURCE_NAT: i32 = 200;
pub const AFTER_FIREWALLS: i32 = 1000;
const UNTRACKED: u32 = 1 << 6;
pub const NF_NETDEV_EGRESS: i32 = 1;
/// Below it are other services' ports, which pods must still reach outside the cluster.
const FIRST_USER_PORT: u16 = 1024;

type Rule = Vec<Expression>;

/// The tunnels of one node.
pub struct Guard<'a> {
    pub address: IpAddr,
    pub nodes: &'a [Node],
    pub ports: &'a BTreeSet<u16>,
}

impl Guard<'_> {
    pub fn ip_table(&self) -> Table {
        let each_port = |rules: &dyn Fn(u16, Rule) -> Vec<Rule>| -> Vec<Rule> {
            self.ports.iter().flat_map(|port| rules(*port, self.to_port(Family::Inet, *port))).collect()
        };
        let [first, end] = [SOURCE_PORTS.start, SOURCE_PORTS.end].map(|port| port.to_be_bytes().into());
        let source_port =
            vec![Payload { base: PayloadBase::TransportHeader, offset: 0, length: 2 }, AtLeast(first), Below(end)];
        let from_peer = |port| [source_port.clone(), self.source_in(&peers(port)), self.destination_in(NODES)].concat();
        // An untracked packet is not translated, so no host port or Service can draw a tunnel's packets.
        let arriving = each_port(&|port, to_port| {
            let forged = [to_port.clone(), self.source_in(NODES), vec![ReversePath, Is(vec![0; 4]), DROP]];
            vec![forged.concat(), [to_port, from_peer(port), vec![Untrack]].concat()]
        });
        // One that is tracked came for another port or address, and a Service has led it here.
        let input = each_port(&|port, to_port| {
            let trusted = [from_peer(port), vec![ConnectionState, Mask(UNTRACKED), IsNot(vec![0; 4]), ACCEPT]].concat();
            Vec::from([trusted, vec![DROP]].map(|rule| [to_port.clone(), rule].concat()))
        });
        let output =
            each_port(&|_, to_port| vec![[to_port, vec![self.time_to_live(), Is(vec![TUNNEL_TTL]), Untrack]].concat()]);
        let leaving = each_port(&|port, to_port| vec![self.impostors(to_port, port)]);

        let ours = |key, then: &[Expression]| vec![[&[Meta(key), Is(GROUP.to_ne_bytes().into())], then].concat()];
        let out_of_segment = [Meta(MetaKeys::Oifgroup), IsNot(GROUP.to_ne_bytes().into()), DROP];
        let chains = vec![
            // With br_netfilter these hooks see the frames that a bridge forwards. Tracked, they would meet the cluster's
            // Services and masquerading, and two segments with one subnet would share connections and fragments.
            chain("segments", NF_INET_PRE_ROUTING, BEFORE_REASSEMBLY, ours(MetaKeys::Iifgroup, &[Untrack])),
            chain("prerouting", NF_INET_PRE_ROUTING, BEFORE_TRACKING, arriving),
            chain(
                "input",
                NF_INET_LOCAL_IN,
                BEFORE_FILTER,
                [ours(MetaKeys::Iifgroup, &[DROP]), input.clone()].concat(),
            ),
            // IPVS translates on this hook, at priority 99. kube-proxy has it keep its packets tracked.
            chain("translated", NF_INET_LOCAL_IN, AFTER_SOURCE_NAT, input),
            chain("forward", NF_INET_FORWARD, BEFORE_FILTER, ours(MetaKeys::Iifgroup, &out_of_segment)),
            chain("output", NF_INET_LOCAL_OUT, BEFORE_TRACKING, [ours(MetaKeys::Oifgroup, &[DROP]), output].concat()),
            chain("postrouting", NF_INET_POST_ROUTING, AFTER_SOURCE_NAT, leaving),
        ];
        let peers_on = |port: &u16| {
            let others =
                self.nodes.iter().filter_map(|node| node.peer_address(*port)).filter(|peer| *peer != self.address);
            self.set(peers(*port), others)
        };
        let sets = self.ports.iter().map(peers_on).chain([self.all_nodes()]).collect();
        Table { family: Family::Inet, name: TABLE.to_owned(), sets, chains }
    }

    /// Open vSwitch takes a pod's packets past the IP hooks, but not past that of the card.
    pub fn egress_table(&self, cards: &[&Link]) -> Table {
        let on_port = |port: &u16| {
            self.to_port_at_egress(*port).into_iter().map(|it| self.impostors(it, *port)).collect::<Vec<_>>()
        };
        let rules = self.ports.iter().flat_map(on_port).collect();
        let devices = cards.iter().map(|card| (card.name.clone(), card.index)).collect();
        let chains = vec![Chain { devices, ..chain("egress", NF_NETDEV_EGRESS, 0, rules) }];
        Table { family: Family::Netdev, name: TABLE.to_owned(), sets: vec![self.all_nodes()], chains }
    }

    /// A table of its own, so that what was heard outlasts a change of nodes.
    pub fn probe_table(&self) -> Table {
        let note = |port: &u16| {
            let vni = Payload { base: PayloadBase::TransportHeader, offset: 12, length: 4 };
            let probe = vec![vni, Is(vec![0; 4]), self.source(), Note(heard(*port), probe::TIMEOUT), DROP];
            [self.to_port(Family::Inet, *port), probe].concat()
        };
        let set = |port: &u16| Set { name: heard(*port), key: self.pick(Key::Ipv4, Key::Ipv6), addresses: None };
        let chains = vec![chain("input", NF_INET_LOCAL_IN, AFTER_FIREWALLS, self.ports.iter().map(note).collect())];
        Table { family: Family::Inet, name: PROBE_TABLE.to_owned(), sets: self.ports.iter().map(set).collect(), chains }
    }

    /// Drops what would leave for a tunnel's port in a node's name, and is not from a tunnel. It goes for any
    /// destination, since this node may not have heard of the newest one.
    fn impostors(&self, to_port: Rule, port: u16) -> Rule {
        let destination = if port < FIRST_USER_PORT { self.destination_in(NODES) } else { Vec::new() };
        let routed = vec![self.time_to_live(), IsNot(vec![TUNNEL_TTL]), DROP];
        [to_port, self.source_in(NODES), destination, routed].concat()
    }

    /// Before Linux 6.7 this hook misplaces the header that follows IPv4's. So each length of that has its own match.
    fn to_port_at_egress(&self, port: u16) -> Vec<Rule> {
        if self.address.is_ipv6() {
            return vec![self.to_port(Family::Netdev, port)];
        }
        let field = |offset, length| Payload { base: PayloadBase::NetworkHeader, offset, length };
        let with_length = |words: u8| {
            let ipv4 = [Meta(MetaKeys::Protocol), Is(ether_type(libc::ETH_P_IP)), field(0, 1), Is(vec![0x40 | words])];
            let udp = [field(9, 1), Is(vec![libc::IPPROTO_UDP as u8])];
            let first_fragment = [field(4, 4), Mask(u32::from_ne_bytes([0, 0, 0x1f, 0xff])), Is(vec![0; 4])];
            let port = [field(u32::from(words) * 4 + 2, 2), Is(port.to_be_bytes().into())];
            [&ipv4[..], &udp, &first_fragment, &port].concat()
        };
        (5..=15).map(with_length).collect()
    }

    fn to_port(&self, table: Family, port: u16) -> Rule {
        let ip = match table {
            Family::Inet => {
                [Meta(MetaKeys::Nfproto), Is(vec![self.pick(libc::NFPROTO_IPV4, libc::NFPROTO_IPV6) as u8])]
            }
            _ => [Meta(MetaKeys::Protocol), Is(ether_type(self.pick(libc::ETH_P_IP, libc::ETH_P_IPV6)))],
        };
        let udp = [Meta(MetaKeys::L4Proto), Is(vec![libc::IPPROTO_UDP as u8])];
        [ip, udp, [Payload { base: PayloadBase::TransportHeader, offset: 2, length: 2 }, Is(port.to_be_bytes().into())]]
            .concat()
    }

    fn source_in(&self, set: &str) -> Rule {
        vec![self.source(), In(set.to_owned())]
    }

    fn source(&self) -> Expression {
        self.field((12, 4), (8, 16))
    }

    fn destination_in(&self, set: &str) -> Rule {
        vec![self.field((16, 4), (24, 16)), In(set.to_owned())]
    }

    fn time_to_live(&self) -> Expression {
        self.field((8, 1), (7, 1))
    }

    /// By its offset and length in each family's header.
    fn field(&self, ipv4: (u32, u32), ipv6: (u32, u32)) -> Expression {
        let (offset, length) = self.pick(ipv4, ipv6);
        Payload { base: PayloadBase::NetworkHeader, offset, length }
    }

    fn pick<T>(&self, ipv4: T, ipv6: T) -> T {
        if self.address.is_ipv4() { ipv4 } else { ipv6 }
    }

    fn all_nodes(&self) -> Set {
        self.set(NODES.to_owned(), self.nodes.iter().filter_map(|node| node.address))
    }

    fn set(&self, name: String, addresses: impl Iterator<Item = IpAddr>) -> Set {
        Set { name, key: self.pick(Key::Ipv4, Key::Ipv6), addresses: Some(addresses.collect()) }
    }
}

/// A bridge hands every frame for LACP's address to the node, on the port on which it came, and even if it holds IP.
/// No match tells our ports from others, but on no bridge does that address have another use.
pub fn lacp_table() -> Table {
    let field = |offset, length| Payload { base: PayloadBase::LinkLayerHeader, offset, length };
    let rule = vec![
        field(0, 6),
        Is(vec![0x01, 0x80, 0xc2, 0, 0, 0x02]),
        field(12, 2),
        IsNot(ether_type(libc::ETH_P_SLOW)),
        DROP,
    ];
    let chains = vec![chain("input", libc::NF_BR_LOCAL_IN, 0, vec![rule])];
    Table { family: Family::Bridge, name: TABLE.to_owned(), sets: Vec::new(), chains }
}

/// This hook sees just what a bridge hands to the node, of any protocol, whatever the sysctls say.
pub fn bridge_table(id: &SegmentId, bridge: &Link) -> Table {
    let ingress = chain("ingress", libc::NF_NETDEV_INGRESS, 0, vec![vec![DROP]]);
    let chains = vec![Chain { devices: vec![(bridge.name.clone(), bridge.index)], ..ingress }];
    Table { family: Family::Netdev, name: bridge_table_name(id), sets: Vec::new(), chains }
}

pub fn bridge_table_name(id: &SegmentId) -> String {
    format!("{TABLE}-{}", id.bridge())
}

pub fn chain(name: &'static str, hook: i32, priority: i32, rules: Vec<Rule>) -> Chain {
    Chain { name, hook, priority, devices: Vec::new(), rules }
}

pub fn heard(port: u16) -> String {
    format!("heard-{port}")
}

fn peers(port: u16) -> String {
    format!("peers-{port}")
}

fn ether_type(protocol: i32) -> Vec<u8> {
    (protocol as u16).to_be_bytes().into()
}
