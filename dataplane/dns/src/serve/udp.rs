//! Each UDP socket has a thread that blocks in `recvmmsg`. A batch of queries then costs two system calls, and a busy
//! proxy on the same runtime does not delay it.
//!
//! A thread whose batch is full calls a helper, which reads the same socket until it is empty, and may call one of its
//! own. So a flood is spread over the cores, and a quiet server has one thread.

use std::{
    io::{self, IoSlice, IoSliceMut},
    net::{Shutdown, SocketAddr, UdpSocket},
    os::fd::AsRawFd,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use nix::{
    errno::Errno,
    libc::in6_pktinfo,
    sys::socket::{
        ControlMessageOwned, MsgFlags, MultiHeaders, SockaddrStorage, recvmmsg, sendmmsg, setsockopt, sockopt,
    },
};
use socket2::SockRef;
use tokio::{runtime::Handle, sync::oneshot, task::JoinHandle};
use tokio_util::sync::CancellationToken;
use tombolo_net::{Endpoint, Side, Transport, socket_options::drops};

use super::{
    Shared,
    helper::Helper,
    return_path::{Asked, ReturnPath},
    udp_sender::UdpSender,
};
use crate::{
    exchanges::Client,
    metrics::Dropped,
    responder::{Deferred, Response},
    wire::MAX_DATAGRAM,
};

const BATCH: usize = 32;
/// For bursts. The kernel lowers it to `net.core.rmem_max` and `wmem_max`.
const SOCKET_BUFFER: usize = 1 << 20;
const ERROR_PAUSE: Duration = Duration::from_millis(10);

pub fn start(
    shared: &Arc<Shared>,
    endpoint: &Endpoint,
    stop: CancellationToken,
) -> io::Result<(SocketAddr, JoinHandle<()>)> {
    let socket = endpoint.open(|socket| {
        socket.set_nonblocking(false)?;
        socket.set_recv_buffer_size(SOCKET_BUFFER)?;
        socket.set_send_buffer_size(SOCKET_BUFFER)?;
        let has_any = endpoint.address.ip().is_unspecified();
        Ok(match endpoint.address {
            SocketAddr::V4(_) => setsockopt(socket, sockopt::Ipv4PacketInfo, &has_any),
            SocketAddr::V6(_) => setsockopt(socket, sockopt::Ipv6RecvPacketInfo, &has_any),
        }?)
    })?;
    let sender = Arc::new(UdpSender::new(UdpSocket::from(socket), endpoint)?);
    let bound = sender.socket.local_addr()?;
    let interrupt = Interrupt { sender: sender.clone(), stop: stop.clone() };
    let runtime = Handle::current();
    let helpers = runtime.metrics().num_workers() - 1;
    let worker =
        Worker { shared: shared.clone(), sender, side: endpoint.side, runtime, stop, overflows: Arc::default() };
    let (running, ended) = oneshot::channel::<()>();
    thread::Builder::new().name("dns-udp".into()).spawn(move || {
        worker.lead(helpers);
        drop(running);
    })?;
    let task = tokio::spawn(async move {
        interrupt.stop.cancelled().await;
        drop(interrupt);
        let _ = ended.await;
    });
    Ok((bound, task))
}

/// Ends the thread when dropped, even if that is because the runtime is.
struct Interrupt {
    sender: Arc<UdpSender>,
    stop: CancellationToken,
}

impl Drop for Interrupt {
    fn drop(&mut self) {
        self.stop.cancel();
        // On an unconnected socket Linux reports ENOTCONN, but wakes the reader all the same.
        let _ = SockRef::from(&self.sender.socket).shutdown(Shutdown::Read);
    }
}

#[derive(Clone)]
struct Worker {
    shared: Arc<Shared>,
    sender: Arc<UdpSender>,
    side: Side,
    runtime: Handle,
    stop: CancellationToken,
    /// The kernel's count of datagrams that found the socket's buffer full.
    overflows: Arc<AtomicU32>,
}

/// One thread's buffers. A lone query allocates nothing.
struct Batch {
    queries: Box<[[u8; MAX_DATAGRAM as usize]; BATCH]>,
    /// The kernel shortens each one's control buffer to what it wrote there, which on one socket is always the same.
    receive_headers: MultiHeaders<SockaddrStorage>,
    received: Vec<(usize, Option<ReturnPath>)>,
    out: Vec<u8>,
    replies: Vec<(std::ops::Range<usize>, ReturnPath)>,
    send_headers: MultiHeaders<SockaddrStorage>,
}

impl Batch {
    fn new() -> Self {
        let (queries, send_headers) = (Box::new([[0; _]; _]), MultiHeaders::preallocate(BATCH, None));
        let receive_headers = MultiHeaders::preallocate(BATCH, Some(nix::cmsg_space!(in6_pktinfo)));
        let (received, out, replies) = Default::default();
        Self { queries, receive_headers, received, out, replies, send_headers }
    }
}

impl Worker {
    fn lead(self, helpers: usize) {
        let (mut batch, mut helper) = (Batch::new(), self.helper(helpers));
        while !self.stop.is_cancelled() {
            if self.serve(&mut batch, MsgFlags::MSG_WAITFORONE) == BATCH {
                helper.iter_mut().for_each(Helper::call);
            }
        }
    }

    /// The first of a chain of `count`.
    fn helper(&self, count: usize) -> Option<Helper> {
        let (worker, others) = (self.clone(), count.checked_sub(1)?);
        Some(Helper::new(move |calls| {
            let (mut batch, mut helper) = (Batch::new(), worker.helper(others));
            for () in calls {
                while worker.serve(&mut batch, MsgFlags::MSG_DONTWAIT) == BATCH {
                    helper.iter_mut().for_each(Helper::call);
                }
            }
        }))
    }

    /// Answers one batch, and returns its size.
    fn serve(&self, batch: &mut Batch, flags: MsgFlags) -> usize {
        let result = self.receive(batch, flags);
        let Batch { queries, received, out, replies, send_headers, .. } = batch;
        if self.stop.is_cancelled() {
            return 0;
        }
        if result.is_err_and(|error| !matches!(error, Errno::EINTR | Errno::EAGAIN)) {
            self.count(Dropped::ReceiveFailed);
            thread::sleep(ERROR_PAUSE);
        }
        let (responder, now, count) = (self.shared.responder.load(), Instant::now(), received.len());
        for (query, (length, path)) in queries.iter().zip(received.drain(..)) {
            let Some(path) = path else { continue };
            let client = Client { address: path.address, side: self.side, transport: Transport::Udp };
            let start = out.len();
            match responder.respond(query.get(..length).unwrap_or_default(), client, now, out) {
                Response::Ready => replies.push((start..out.len(), path)),
                Response::Later(deferred) => self.reply_later(deferred, path),
                Response::Nothing => {}
            }
        }
        self.send(send_headers, out, replies);
        replies.clear();
        out.clear();
        // A buffer that overflowed has more in it than this, even of the largest datagrams.
        if count > 4 {
            self.count_overflows();
        }
        count
    }

    /// Lists the length and sender of each datagram.
    fn receive(
        &self,
        Batch { queries, receive_headers, received, .. }: &mut Batch,
        flags: MsgFlags,
    ) -> nix::Result<()> {
        let mut slices = queries.each_mut().map(|buffer| [IoSliceMut::new(buffer)]);
        for datagram in recvmmsg(self.sender.socket.as_raw_fd(), receive_headers, &mut slices, flags, None)? {
            let mut asked = None;
            for control in datagram.cmsgs().into_iter().flatten() {
                match control {
                    ControlMessageOwned::Ipv4PacketInfo(info) => asked = Some(Asked::Ipv4(info)),
                    ControlMessageOwned::Ipv6PacketInfo(info) => asked = Some(Asked::Ipv6(info)),
                    _ => {}
                }
            }
            let is_broadcast = asked.as_ref().is_some_and(Asked::is_broadcast);
            if is_broadcast {
                self.count(Dropped::Broadcast);
            }
            let client = datagram.address.filter(|_| !is_broadcast);
            received.push((datagram.bytes, client.and_then(|client| ReturnPath::new(client, asked))));
        }
        Ok(())
    }

    fn send(
        &self,
        headers: &mut MultiHeaders<SockaddrStorage>,
        out: &[u8],
        replies: &[(std::ops::Range<usize>, ReturnPath)],
    ) {
        let bytes = |range: &std::ops::Range<usize>| out.get(range.clone()).unwrap_or_default();
        let mut sent = 0;
        // A batch has one set of control messages, so it cannot name a source address for each reply.
        if replies.len() > 1 && replies.iter().all(|(_, path)| path.asked.is_none()) && !self.sender.is_congested() {
            let slices: Vec<_> = replies.iter().map(|(range, _)| [IoSlice::new(bytes(range))]).collect();
            let clients: Vec<_> = replies.iter().map(|(_, path)| Some(path.client)).collect();
            let results =
                sendmmsg(self.sender.socket.as_raw_fd(), headers, &slices, clients, [], MsgFlags::MSG_DONTWAIT);
            sent = results.map_or(0, Iterator::count);
        }
        // A batch stops at its first failure, which must not cost the rest their replies.
        for (range, path) in replies.iter().skip(sent) {
            if let Err(dropped) = path.send(&self.sender, bytes(range)) {
                self.count(dropped);
            }
        }
    }

    fn reply_later(&self, deferred: Box<Deferred>, path: ReturnPath) {
        // Weak, so that a socket that a reload has closed can be bound again at once.
        let (sender, shared) = (Arc::downgrade(&self.sender), self.shared.clone());
        self.runtime.spawn(async move {
            let reply = deferred.reply(&shared).await;
            if let Err(dropped) = sender.upgrade().map_or(Err(Dropped::SendFailed), |sender| path.send(&sender, &reply))
            {
                shared.context.metrics.drops.count(dropped);
            }
        });
    }

    /// Threads can bring their counts out of order, so only a rise is taken in.
    fn count_overflows(&self) {
        let Ok(total) = drops(&self.sender.socket) else { return };
        let rise = |known: u32| (total.wrapping_sub(known).cast_signed() > 0).then_some(total);
        if let Ok(known) = self.overflows.fetch_update(Relaxed, Relaxed, rise) {
            self.shared.context.metrics.drops.add(Dropped::ReceiveOverflow, total.wrapping_sub(known) as usize);
        }
    }

    fn count(&self, dropped: Dropped) {
        self.shared.context.metrics.drops.count(dropped);
    }
}
