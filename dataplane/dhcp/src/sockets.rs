//! The server's two UDP sockets. They need no capability where port 67 is unprivileged.
//!
//! One takes broadcasts and one takes packets for the server's address. So a flood of DISCOVERs cannot overflow the
//! queue that renewals arrive in, and replies that wait for ARP cannot fill the buffer that broadcasts leave by.

use std::{
    io::{self, IoSlice, IoSliceMut},
    net::{Ipv4Addr, SocketAddrV4},
    os::fd::AsRawFd,
    task::{Context, Poll},
};

use nix::{
    errno::Errno,
    libc,
    sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, SockaddrIn, recvmsg, sendmsg, setsockopt, sockopt},
};
use socket2::{Domain, Socket, Type};
use tokio::{io::Interest, net::UdpSocket};
use tombolo_net::socket_options::omit_checksums;

use crate::{
    Metrics,
    dropped::Dropped,
    wire::{CLIENT_PORT, Reply, SERVER_PORT},
};

/// Room for a packet from each of a few thousand guests that boot at once, if the kernel allows that much.
const RECEIVE_BUFFER: usize = 2 << 20;
/// The most packets to take from one socket before the other, and other tasks, get a turn.
const BATCH: usize = 64;
/// The largest MTU that an Infra may have.
const MAX_PACKET: usize = 9216;

pub struct Sockets {
    pub server: Ipv4Addr,
    broadcast: Port,
    unicast: Port,
    buffer: Vec<u8>,
    metrics: Metrics,
}

struct Port {
    socket: UdpSocket,
    /// The kernel's count of packets that found the queue full, as last seen.
    overflows: u32,
}

impl Sockets {
    pub fn open(interface: &str, server: Ipv4Addr, metrics: Metrics) -> io::Result<Self> {
        let (broadcast, unicast) = (Port::open(interface, Ipv4Addr::BROADCAST)?, Port::open(interface, server)?);
        Ok(Self { server, broadcast, unicast, buffer: vec![0; MAX_PACKET], metrics })
    }

    /// Hands some packets to `handle`. Pending only if neither socket has any.
    pub fn poll_receive(&mut self, task: &mut Context<'_>, mut handle: impl FnMut(&[u8])) -> Poll<()> {
        let mut progress = Poll::Pending;
        for port in [&mut self.unicast, &mut self.broadcast] {
            if port.socket.poll_recv_ready(task).is_pending() {
                continue;
            }
            progress = Poll::Ready(());
            for _ in 0..BATCH {
                match port.receive(&mut self.buffer, &self.metrics) {
                    // The data plane's own search for other servers, which the kernel loops back.
                    Ok((source, _)) if source == Some(SocketAddrV4::new(self.server, CLIENT_PORT)) => {}
                    Ok((_, Some(packet))) => handle(packet),
                    Ok((_, None)) => self.metrics.dropped(Dropped::Malformed, 1),
                    Err(_) => break,
                }
            }
        }
        progress
    }

    pub fn send(&self, reply: &Reply) {
        let outcome = match self.send_to(&reply.bytes, reply.to) {
            // Replies to absent hosts have filled the unicast buffer. A client that renews hears a broadcast too.
            Err(Errno::EAGAIN | Errno::ENOBUFS) if reply.to.port() == CLIENT_PORT && !reply.to.ip().is_broadcast() => {
                self.send_to(&reply.bytes, SocketAddrV4::new(Ipv4Addr::BROADCAST, CLIENT_PORT))
            }
            outcome => outcome,
        };
        match outcome {
            Ok(_) => self.metrics.sent(reply.kind),
            Err(error) => {
                tracing::debug!(%error, to = %reply.to, "cannot send a reply");
                self.metrics.dropped(Dropped::SendFailed, 1);
            }
        }
    }

    fn send_to(&self, bytes: &[u8], to: SocketAddrV4) -> nix::Result<usize> {
        let port = if to.ip().is_broadcast() { &self.broadcast } else { &self.unicast };
        // Left to itself, the kernel would send a broadcast from the interface's first address.
        let source = libc::in_pktinfo {
            ipi_ifindex: 0,
            ipi_spec_dst: libc::in_addr { s_addr: self.server.to_bits().to_be() },
            ipi_addr: libc::in_addr { s_addr: 0 },
        };
        let (data, control) = ([IoSlice::new(bytes)], [ControlMessage::Ipv4PacketInfo(&source)]);
        sendmsg(port.socket.as_raw_fd(), &data, &control, MsgFlags::empty(), Some(&SockaddrIn::from(to)))
    }
}

impl Port {
    fn open(interface: &str, address: Ipv4Addr) -> io::Result<Self> {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM, None)?;
        socket.bind_device(Some(interface.as_bytes()))?;
        socket.set_broadcast(address.is_broadcast())?;
        // A floating address may come a moment later.
        socket.set_freebind_v4(true)?;
        socket.set_nonblocking(true)?;
        // With offload, a packet that stays on the node never has its checksum finished, and clients that read from a
        // raw socket drop it.
        omit_checksums(&socket)?;
        setsockopt(&socket, sockopt::RxqOvfl, &1)?;
        if setsockopt(&socket, sockopt::RcvBufForce, &RECEIVE_BUFFER).is_err() {
            socket.set_recv_buffer_size(RECEIVE_BUFFER)?;
        }
        socket.bind(&SocketAddrV4::new(address, SERVER_PORT).into())?;
        Ok(Self { socket: UdpSocket::from_std(socket.into())?, overflows: 0 })
    }

    /// The sender and its packet, which is `None` if it is too large.
    fn receive<'a>(
        &mut self,
        buffer: &'a mut [u8],
        metrics: &Metrics,
    ) -> io::Result<(Option<SocketAddrV4>, Option<&'a [u8]>)> {
        let (source, length, overflows) = self.socket.try_io(Interest::READABLE, || {
            let (mut data, mut control) = ([IoSliceMut::new(buffer)], nix::cmsg_space!(u32));
            let message =
                recvmsg::<SockaddrIn>(self.socket.as_raw_fd(), &mut data, Some(&mut control), MsgFlags::MSG_TRUNC)?;
            let overflows = message.cmsgs()?.find_map(|control| match control {
                ControlMessageOwned::RxqOvfl(count) => Some(count),
                _ => None,
            });
            Ok((message.address.map(SocketAddrV4::from), message.bytes, overflows))
        })?;
        if let Some(overflows) = overflows.filter(|count| *count != self.overflows) {
            metrics.dropped(Dropped::ReceiveOverflow, overflows.wrapping_sub(self.overflows).into());
            self.overflows = overflows;
        }
        Ok((source, buffer.get(..length)))
    }
}
