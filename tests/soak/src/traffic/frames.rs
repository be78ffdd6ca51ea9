//! ARP and neighbour discovery, as Ethernet frames on a machine's link.

use std::io::Read;
use std::net::{IpAddr, Ipv6Addr};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use nix::ifaddrs::getifaddrs;
use nix::libc::{BPF_ABS, BPF_B, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET};
use nix::sys::socket::bind;
use socket2::{Domain, SockFilter, Socket, Type};
use tombolo_api::value::Family;

use super::{address_in, octets};

pub type Mac = [u8; 6];

const ARP: u16 = 0x0806;
const IPV6: u16 = 0x86dd;
const ICMPV6: u8 = 58;
/// Where a frame has its IPv6 header's next protocol, and its ICMPv6 message.
const NEXT_HEADER: u32 = 20;
const MESSAGE: usize = 54;
const ROUTER_SOLICITATION: u8 = 133;
const ROUTER_ADVERTISEMENT: u8 = 134;
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;
/// No machine has it, so an answer to it is one to a probe. From `::`, a probe would be one for duplicate addresses.
const PROBER: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0x50);

pub struct Link {
    pub socket: Socket,
    family: Family,
    mac: Mac,
}

pub enum Frame {
    Question {
        asker: (Mac, IpAddr),
        target: IpAddr,
    },
    /// To a [`Link::probe`], and not to the machine's own question.
    Answer {
        holder: Mac,
        target: IpAddr,
    },
    RouterAdvertisement(Vec<u8>),
    Other,
}

impl Link {
    /// Call it inside a machine.
    pub fn open(family: Family) -> Result<Self> {
        let links = getifaddrs()?.filter(|entry| entry.interface_name == "eth0");
        let link = links.filter_map(|entry| entry.address?.as_link_addr().copied()).next().context("no eth0")?;
        let socket = Socket::new(Domain::PACKET, Type::RAW, Some(i32::from(family.pick(ARP, IPV6).to_be()).into()))?;
        if family == Family::Ipv6 {
            socket.attach_filter(&only_discovery())?;
        }
        bind(socket.as_raw_fd(), &link)?;
        Ok(Self { socket, family, mac: link.addr().context("eth0 has no MAC address")? })
    }

    /// `None` once nothing more comes.
    pub fn receive(&self) -> Option<Frame> {
        let mut buffer = [0; 256];
        let length = (&self.socket).read(&mut buffer).ok()?;
        let frame = buffer.get(..length)?;
        Some(if self.family == Family::Ipv4 { read_arp(frame) } else { read_discovery(frame) }.unwrap_or(Frame::Other))
    }

    /// Asks who has an address. In IPv4 that is from 0.0.0.0, as in RFC 5227, so that it changes nobody's cache.
    pub fn probe(&self, target: IpAddr) -> Result<()> {
        let IpAddr::V6(address) = target else {
            return self.send_arp([0xff; 6], 1, (self.mac, Family::Ipv4.unspecified()), ([0; 6], target));
        };
        let group = Ipv6Addr::from_bits(0xff02 << 112 | 0x1_ff00_0000 | address.to_bits() & 0xff_ffff);
        self.solicit(SOLICITATION, group, &address.octets())
    }

    pub fn ask_for_routers(&self) -> Result<()> {
        self.solicit(ROUTER_SOLICITATION, Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 2), &[])
    }

    /// Says that the card `holder` has the address that was asked for.
    pub fn answer(&self, asker: (Mac, IpAddr), target: IpAddr, holder: Mac) -> Result<()> {
        if self.family == Family::Ipv4 {
            return self.send_arp(asker.0, 2, (holder, target), asker);
        }
        let solicited_and_override = 0x60;
        let body = [&[solicited_and_override, 0, 0, 0][..], &octets(target), &[2, 1], &holder].concat();
        self.send_icmp(asker.0, ADVERTISEMENT, [target, asker.1], &body)
    }

    fn solicit(&self, kind: u8, group: Ipv6Addr, target: &[u8]) -> Result<()> {
        let [.., a, b, c, d] = group.octets();
        let body = [&[0; 4], target, &[1, 1], &self.mac].concat();
        self.send_icmp([0x33, 0x33, a, b, c, d], kind, [PROBER.into(), group.into()], &body)
    }

    fn send_arp(&self, to: Mac, operation: u8, sender: (Mac, IpAddr), target: (Mac, IpAddr)) -> Result<()> {
        let head = [0, 1, 8, 0, 6, 4, 0, operation];
        self.send(to, ARP, &[&head[..], &sender.0, &octets(sender.1), &target.0, &octets(target.1)].concat())
    }

    fn send_icmp(&self, to: Mac, kind: u8, ends: [IpAddr; 2], body: &[u8]) -> Result<()> {
        let (ends, length) = (ends.map(octets).concat(), u16::try_from(4 + body.len())?.to_be_bytes());
        let summed = [&ends[..], &length, &[0, ICMPV6, kind, 0], body].concat();
        let sum: u32 = summed.as_chunks().0.iter().map(|word| u32::from(u16::from_be_bytes(*word))).sum();
        let checksum = (!((sum % 0xffff) as u16)).to_be_bytes();
        self.send(
            to,
            IPV6,
            &[&[0x60, 0, 0, 0][..], &length, &[ICMPV6, 255], &ends, &[kind, 0], &checksum, body].concat(),
        )
    }

    fn send(&self, to: Mac, ether_type: u16, payload: &[u8]) -> Result<()> {
        Ok(self.socket.send(&[&to[..], &self.mac, &ether_type.to_be_bytes(), payload].concat()).map(drop)?)
    }
}

fn read_arp(frame: &[u8]) -> Option<Frame> {
    let mac = *frame.get(22..)?.first_chunk()?;
    let (sender, target) = (address_in(frame.get(28..32)?)?, address_in(frame.get(38..42)?)?);
    match frame.get(21)? {
        1 => Some(Frame::Question { asker: (mac, sender), target }),
        _ => target.is_unspecified().then_some(Frame::Answer { holder: mac, target: sender }),
    }
}

fn read_discovery(frame: &[u8]) -> Option<Frame> {
    let (mac, message) = (*frame.get(6..)?.first_chunk()?, frame.get(MESSAGE..)?);
    let (source, destination) = (address_in(frame.get(22..38)?)?, address_in(frame.get(38..MESSAGE)?)?);
    let target = || address_in(message.get(8..24)?);
    match *message.first()? {
        SOLICITATION if !source.is_unspecified() => Some(Frame::Question { asker: (mac, source), target: target()? }),
        ADVERTISEMENT if destination == PROBER => Some(Frame::Answer { holder: mac, target: target()? }),
        ROUTER_ADVERTISEMENT => Some(Frame::RouterAdvertisement(message.into())),
        _ => None,
    }
}

/// Keeps the machine's other IPv6 traffic in the kernel.
fn only_discovery() -> [SockFilter; 6] {
    let load = |offset| SockFilter::new((BPF_LD | BPF_B | BPF_ABS) as u16, 0, 0, offset);
    let unless = |test, value: u8, skipped| SockFilter::new((BPF_JMP | test) as u16, 0, skipped, value.into());
    let keep = |bytes| SockFilter::new(BPF_RET as u16, 0, 0, bytes);
    let (is_icmp, is_discovery) = (unless(BPF_JEQ, ICMPV6, 3), unless(BPF_JGE, ROUTER_ADVERTISEMENT, 1));
    [load(NEXT_HEADER), is_icmp, load(MESSAGE as u32), is_discovery, keep(u32::MAX), keep(0)]
}
