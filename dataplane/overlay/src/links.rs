//! The node's links, addresses, routes and forwarding entries, through rtnetlink(7).

use std::{ffi::CStr, net::IpAddr};

use anyhow::Result;
use netlink_bindings::{
    rt_addr::{self, Ifaddrmsg},
    rt_link::{self, Ifinfomsg, IterableLinkAttrs, PushLinkAttrs},
    rt_neigh::{self, Ndmsg},
    rt_route::{self, Rtmsg},
    traits::{NetlinkRequest, Protocol},
    utils::{NLA_F_NESTED, find_attr},
};
use netlink_socket2::NetlinkSocket;
use tombolo_api::overlay::{SegmentId, agent::SOURCE_PORTS};

use crate::attribute::{address, octets, put};

/// The group of all our links, by which the agent and its rules know them.
pub const GROUP: u32 = u32::from_be_bytes(*b"tomb");
/// What a packet's time to live is only where it was made (RFC 5082).
pub const TUNNEL_TTL: u8 = 255;
/// So that a tenant who makes up MAC addresses cannot fill the node's memory. Past it, frames are flooded.
pub const MAX_LEARNED: u32 = 8192;
/// Each of 01:80:c2:00:00:0X that the kernel lets a bridge forward. The node would otherwise get these frames.
const FORWARDED_GROUPS: u16 = 0xfff8;
const IN6_ADDR_GEN_MODE_NONE: u8 = 1;

// From linux/if_link.h. The kernel's specification, from which the library is generated, has no VXLAN.
const IFLA_VXLAN_ID: u16 = 1;
const IFLA_VXLAN_LOCAL: u16 = 4;
const IFLA_VXLAN_TTL: u16 = 5;
const IFLA_VXLAN_LEARNING: u16 = 7;
const IFLA_VXLAN_LIMIT: u16 = 9;
const IFLA_VXLAN_PORT_RANGE: u16 = 10;
const IFLA_VXLAN_PORT: u16 = 15;
const IFLA_VXLAN_LOCAL6: u16 = 17;
const IFLA_GENEVE_PORT: u16 = 5;
const RTM_NEWLINKPROP: u16 = 108;
const RTM_DELLINKPROP: u16 = 109;

#[derive(Clone, Debug, Default)]
pub struct Link {
    pub index: u32,
    pub name: String,
    /// Empty for a physical one.
    pub kind: String,
    /// If it is one of ours.
    pub segment: Option<SegmentId>,
    pub alternative_names: Vec<String>,
    pub master: Option<u32>,
    pub mtu: u32,
    pub is_up: bool,
    pub is_loopback: bool,
    pub makes_link_local: bool,
    /// For VXLAN and Geneve.
    pub tunnel: Option<Tunnel>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tunnel {
    pub port: u16,
    pub vni: u32,
    pub local: Option<IpAddr>,
}

pub struct Address {
    pub link: u32,
    pub address: IpAddr,
    prefix_len: u8,
}

/// Where a VXLAN device sends the frames for a MAC address.
pub struct Remote {
    pub link: u32,
    pub mac: [u8; 6],
    pub node: IpAddr,
}

impl Remote {
    /// Stands for broadcasts and for every address that has not been learned.
    pub const FLOOD: [u8; 6] = [0; 6];
}

impl Link {
    fn read(header: &Ifinfomsg, attributes: &IterableLinkAttrs<'_>) -> Option<Self> {
        let text = |text: &CStr| text.to_string_lossy().into_owned();
        let (name, info) = (text(attributes.get_ifname().ok()?), attributes.get_linkinfo().ok());
        let kind = info.as_ref().and_then(|info| info.get_kind().ok()).map(text).unwrap_or_default();
        let data = info.as_ref().and_then(|info| find_attr(info.get_buf(), libc::IFLA_INFO_DATA));
        let mode = attributes.get_af_spec().and_then(|all| all.get_inet6()).and_then(|ipv6| ipv6.get_addr_gen_mode());
        Some(Self {
            index: header.ifi_index.cast_unsigned(),
            segment: SegmentId::of_link(&name).filter(|_| attributes.get_group().is_ok_and(|group| group == GROUP)),
            alternative_names: attributes.get_prop_list().iter().flat_map(|it| it.get_alt_ifname()).map(text).collect(),
            master: attributes.get_master().ok(),
            mtu: attributes.get_mtu().ok()?,
            is_up: header.ifi_flags & libc::IFF_UP as u32 != 0,
            is_loopback: header.ifi_flags & libc::IFF_LOOPBACK as u32 != 0,
            makes_link_local: mode.is_ok_and(|mode| mode != IN6_ADDR_GEN_MODE_NONE),
            tunnel: data.and_then(|data| Tunnel::read(&kind, data)),
            name,
            kind,
        })
    }
}

impl Tunnel {
    fn read(kind: &str, data: &[u8]) -> Option<Self> {
        fn bytes<const N: usize>(data: &[u8], attribute: u16) -> Option<[u8; N]> {
            find_attr(data, attribute)?.try_into().ok()
        }
        let port = |attribute| bytes(data, attribute).map(u16::from_be_bytes);
        match kind {
            "geneve" => Some(Self { port: port(IFLA_GENEVE_PORT)?, vni: 0, local: None }),
            "vxlan" => Some(Self {
                port: port(IFLA_VXLAN_PORT)?,
                vni: bytes(data, IFLA_VXLAN_ID).map_or(0, u32::from_ne_bytes),
                local: find_attr(data, IFLA_VXLAN_LOCAL).or(find_attr(data, IFLA_VXLAN_LOCAL6)).and_then(address),
            }),
            _ => None,
        }
    }
}

fn family(address: IpAddr) -> u8 {
    (if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 }) as u8
}

fn header(link: u32) -> Ifinfomsg {
    Ifinfomsg { ifi_index: link.cast_signed(), ..Default::default() }
}

#[derive(Default)]
pub struct Links(NetlinkSocket);

impl Links {
    pub fn all(&mut self) -> Result<Vec<Link>> {
        let request = rt_link::Request::new().op_getlink_dump(&Ifinfomsg::default());
        let (mut replies, mut all) = (self.0.request(&request)?, Vec::new());
        while let Some((header, attributes)) = replies.recv().transpose()? {
            all.extend(Link::read(&header, &attributes));
        }
        Ok(all)
    }

    /// It is down. With no querier on the segment, snooping would lose multicast.
    pub fn add_bridge(&mut self, name: &str) -> Result<()> {
        let mut request = rt_link::Request::new().set_create().set_excl().op_newlink_do(&Ifinfomsg::default());
        let info = request.encode().push_ifname_bytes(name.as_bytes()).push_group(GROUP).nested_linkinfo();
        info.nested_data_bridge()
            .push_mcast_snooping(0)
            .push_group_fwd_mask(FORWARDED_GROUPS)
            .push_fdb_max_learned(MAX_LEARNED);
        self.send(&request)
    }

    /// It is down.
    pub fn add_tunnel(&mut self, name: &str, Tunnel { port, vni, local }: Tunnel) -> Result<()> {
        let mut request = rt_link::Request::new().set_create().set_excl().op_newlink_do(&Ifinfomsg::default());
        let mut info =
            request.encode().push_ifname_bytes(name.as_bytes()).push_group(GROUP).nested_linkinfo().push_kind(c"vxlan");
        let settings = [
            (IFLA_VXLAN_ID, vni.to_ne_bytes().into()),
            (IFLA_VXLAN_PORT, port.to_be_bytes().into()),
            // Kernels differ on whether they use the last port of this range.
            (IFLA_VXLAN_PORT_RANGE, [SOURCE_PORTS.start, SOURCE_PORTS.end - 1].map(u16::to_be_bytes).concat()),
            (IFLA_VXLAN_TTL, vec![TUNNEL_TTL]),
            (IFLA_VXLAN_LEARNING, vec![1]),
            (IFLA_VXLAN_LIMIT, MAX_LEARNED.to_ne_bytes().into()),
        ];
        let local = local.map(|it| (if it.is_ipv4() { IFLA_VXLAN_LOCAL } else { IFLA_VXLAN_LOCAL6 }, octets(it)));
        let mut data = Vec::new();
        settings.into_iter().chain(local).for_each(|(attribute, value)| put(&mut data, attribute, &value));
        put(&mut info, libc::IFLA_INFO_DATA | NLA_F_NESTED, &data);
        drop(info);
        self.send(&request)
    }

    pub fn delete(&mut self, link: u32) -> Result<()> {
        self.send(&rt_link::Request::new().op_dellink_do(&header(link)))
    }

    pub fn set_mtu(&mut self, link: u32, mtu: u32) -> Result<()> {
        self.set(&header(link), |attributes| drop(attributes.push_mtu(mtu)))
    }

    pub fn set_master(&mut self, link: u32, bridge: u32) -> Result<()> {
        self.set(&header(link), |attributes| drop(attributes.push_master(bridge)))
    }

    pub fn stop_link_local(&mut self, link: u32) -> Result<()> {
        self.set(&header(link), |it| {
            drop(it.nested_af_spec().nested_inet6().push_addr_gen_mode(IN6_ADDR_GEN_MODE_NONE))
        })
    }

    pub fn set_up(&mut self, link: u32) -> Result<()> {
        let up = libc::IFF_UP as u32;
        self.set(&Ifinfomsg { ifi_flags: up, ifi_change: up, ..header(link) }, |_| {})
    }

    pub fn set_alternative_name(&mut self, link: u32, name: &str, is_present: bool) -> Result<()> {
        let mut request = rt_link::Request::new().op_setlink_do(&header(link));
        request.encode().nested_prop_list().push_alt_ifname_bytes(name.as_bytes());
        self.send(&Retyped(request, if is_present { RTM_NEWLINKPROP } else { RTM_DELLINKPROP }))
    }

    pub fn addresses(&mut self) -> Result<Vec<Address>> {
        let request = rt_addr::Request::new().op_getaddr_dump(&Ifaddrmsg::default());
        let (mut replies, mut all) = (self.0.request(&request)?, Vec::new());
        while let Some((header, attributes)) = replies.recv().transpose()? {
            let address = attributes.get_local().or_else(|_| attributes.get_address());
            all.extend(address.map(|address| Address {
                link: header.ifa_index,
                address,
                prefix_len: header.ifa_prefixlen,
            }));
        }
        Ok(all)
    }

    pub fn delete_address(&mut self, &Address { link, address, prefix_len }: &Address) -> Result<()> {
        let header =
            Ifaddrmsg { ifa_family: family(address), ifa_prefixlen: prefix_len, ifa_index: link, ..Default::default() };
        let mut request = rt_addr::Request::new().op_deladdr_do(&header);
        request.encode().push_local(address);
        self.send(&request)
    }

    /// The link by which a packet would leave, and the route's own MTU. No packet is sent.
    pub fn route_to(&mut self, destination: IpAddr) -> Option<(u32, Option<u32>)> {
        let rtm_dst_len = if destination.is_ipv4() { 32 } else { 128 };
        let header = Rtmsg { rtm_family: family(destination), rtm_dst_len, ..Default::default() };
        let mut request = rt_route::Request::new().op_getroute_do(&header);
        request.encode().push_dst(destination);
        let mut replies = self.0.request(&request).ok()?;
        let (_, route) = replies.recv_one().ok()?;
        Some((route.get_oif().ok()?, route.get_metrics().and_then(|metrics| metrics.get_mtu()).ok()))
    }

    pub fn remotes(&mut self) -> Result<Vec<Remote>> {
        let header = Ndmsg { ndm_family: libc::AF_BRIDGE as u8, ..Default::default() };
        let request = rt_neigh::Request::new().op_getneigh_dump(&header);
        let (mut replies, mut all) = (self.0.request(&request)?, Vec::new());
        while let Some((header, entry)) = replies.recv().transpose()? {
            let (link, mac) =
                (header.ndm_ifindex.cast_unsigned(), entry.get_lladdr().ok().and_then(|mac| mac.try_into().ok()));
            all.extend(mac.zip(entry.get_dst().ok()).map(|(mac, node)| Remote { link, mac, node }));
        }
        Ok(all)
    }

    pub fn add_remote(&mut self, remote: &Remote) -> Result<()> {
        let mut request = rt_neigh::Request::new().set_create().set_append().op_newneigh_do(&remote_header(remote));
        request.encode().push_lladdr(&remote.mac).push_dst(remote.node);
        self.send(&request)
    }

    pub fn delete_remote(&mut self, remote: &Remote) -> Result<()> {
        let mut request = rt_neigh::Request::new().op_delneigh_do(&remote_header(remote));
        request.encode().push_lladdr(&remote.mac).push_dst(remote.node);
        self.send(&request)
    }

    fn set(&mut self, header: &Ifinfomsg, fill: impl FnOnce(PushLinkAttrs<&mut Vec<u8>>)) -> Result<()> {
        let mut request = rt_link::Request::new().op_setlink_do(header);
        fill(request.encode());
        self.send(&request)
    }

    fn send(&mut self, request: &impl NetlinkRequest) -> Result<()> {
        Ok(self.0.request(request)?.recv_ack()?)
    }
}

fn remote_header(remote: &Remote) -> Ndmsg {
    Ndmsg {
        ndm_family: libc::AF_BRIDGE as u8,
        ndm_ifindex: remote.link.cast_signed(),
        ndm_state: libc::NUD_PERMANENT | libc::NUD_NOARP,
        ndm_flags: libc::NTF_SELF,
        ..Default::default()
    }
}

/// A request of a type that the library lacks, with the body of one that it has.
struct Retyped<R>(R, u16);

impl<R: NetlinkRequest> NetlinkRequest for Retyped<R> {
    type ReplyType<'buf> = ();

    fn protocol(&self) -> Protocol {
        Protocol::Raw { protonum: libc::NETLINK_ROUTE as u16, request_type: self.1 }
    }

    fn flags(&self) -> u16 {
        self.0.flags()
    }

    fn payload(&self) -> &[u8] {
        self.0.payload()
    }

    fn decode_reply(_: &[u8]) {}
}
