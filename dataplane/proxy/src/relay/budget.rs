//! The memory that connections hold, most of it in the kernel's socket buffers, shared between their sources.
//!
//! Left alone, the kernel grows a buffer to megabytes and fills it when the receiver stalls. So each flow has small fixed
//! buffers and is charged for what they hold. A few fast flows get large ones, and are charged for those in advance.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use socket2::SockRef;
use tokio::{
    net::TcpStream,
    time::{Sleep, sleep},
};
use tombolo_net::{
    Exhausted, Permit, Quota, QuotaTracker, Source,
    socket_options::{send_queue_memory, set_window_clamp},
};

use super::pipes::MOST_HELD;

/// What a flow may move between two audits. Short exchanges cost no system call.
const UNAUDITED: usize = 4 << 10;
/// Two sockets, a task, and what two flows may hold unaudited.
const CONNECTION: usize = (8 << 10) + 2 * UNAUDITED;
/// The window that a client can fill while we connect to its backend.
pub const CONNECTING: usize = 64 << 10;

const SMALL: Buffers = Buffers { receive: 96 << 10, send: 64 << 10 };
const LARGE: Buffers = Buffers { receive: 4 << 20, send: 4 << 20 };
/// A flow is fast if it moves this much in a `PERIOD`. That is more than a client takes without reading.
const FAST: usize = 512 << 10;
const PERIOD: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const FAST_FLOWS: Quota = Quota { total: 8, per_source: 4 };

struct Buffers {
    receive: usize,
    send: usize,
}

impl Buffers {
    /// Only for connected sockets: before the handshake, a small buffer would fix a small window scale for good.
    fn apply(&self, source: &TcpStream, sink: &TcpStream) {
        // The kernel doubles what it is given. A socket that refuses is broken, and its next read or write says so.
        let _ = SockRef::from(source).set_recv_buffer_size(self.receive / 2);
        let _ = SockRef::from(sink).set_send_buffer_size(self.send / 2);
    }
}

#[derive(Debug)]
pub struct Budget {
    memory: QuotaTracker,
    fast_flows: QuotaTracker,
}

impl Budget {
    pub fn new(memory: Quota) -> Self {
        Self { memory: QuotaTracker::new(memory), fast_flows: QuotaTracker::new(FAST_FLOWS) }
    }

    /// What an idle connection holds.
    pub fn admit(&self, holder: Source) -> Result<Permit, Exhausted> {
        self.reserve(holder, CONNECTION)
    }

    pub fn reserve(&self, holder: Source, bytes: usize) -> Result<Permit, Exhausted> {
        let mut permit = self.memory.empty(holder);
        permit.grow(bytes).map(|()| permit)
    }

    pub(super) fn account(&self, holder: Source, source: &TcpStream, sink: &TcpStream) -> Account<'_> {
        SMALL.apply(source, sink);
        Account { budget: self, holder, unaudited: 0, charge: None }
    }
}

/// What one flow holds.
#[derive(Debug)]
pub(super) struct Account<'a> {
    budget: &'a Budget,
    holder: Source,
    unaudited: usize,
    /// Boxed, since an idle connection has none.
    charge: Option<Box<Charge>>,
}

#[derive(Debug)]
struct Charge {
    memory: Permit,
    /// One while it has large buffers.
    fast: Permit,
    /// Bytes moved in this period.
    recent: usize,
    was_blocked: bool,
    /// Nothing tells us when a send queue has drained, so we look again when this ends.
    period: Pin<Box<Sleep>>,
    /// The period's length, once the flow has ended.
    pause: Option<Duration>,
}

impl Account<'_> {
    /// Call it whenever the flow stops, having `moved` some bytes and with a `backlog` that the sink did not take.
    pub fn audit(
        &mut self,
        cx: &mut Context<'_>,
        (source, sink): (&TcpStream, &TcpStream),
        moved: usize,
        backlog: usize,
    ) -> Result<(), Exhausted> {
        self.unaudited = self.unaudited.saturating_add(moved);
        let is_blocked = backlog > 0;
        if self.charge.is_none() && self.unaudited < UNAUDITED && !is_blocked {
            return Ok(());
        }
        let charge = self.charge.get_or_insert_with(|| {
            let (memory, fast) = (self.budget.memory.empty(self.holder), self.budget.fast_flows.empty(self.holder));
            Box::new(Charge {
                memory,
                fast,
                recent: 0,
                was_blocked: false,
                period: Box::pin(sleep(PERIOD)),
                pause: None,
            })
        });
        charge.recent = charge.recent.saturating_add(moved);
        let is_due = charge.period.as_mut().poll(cx).is_ready();
        if charge.fast.amount() == 0 && charge.recent >= FAST {
            charge.enlarge(source, sink);
        } else if charge.fast.amount() > 0 && is_due && charge.recent < FAST && !is_blocked && fits_small(sink) {
            SMALL.apply(source, sink);
            charge.fast.resize(0)?;
        }
        if charge.fast.amount() == 0 && (is_due || self.unaudited >= UNAUDITED || (is_blocked && !charge.was_blocked)) {
            // The source's buffer fills without our hearing of it.
            let waiting = if is_blocked { backlog + SMALL.receive } else { 0 };
            charge.memory.resize(waiting + send_queue_memory(sink).unwrap_or(SMALL.send))?;
            (self.unaudited, charge.was_blocked) = (0, is_blocked);
        }
        if is_due && charge.memory.amount() == 0 {
            self.charge = None;
        } else if is_due {
            (charge.recent, charge.period) = (0, Box::pin(sleep(PERIOD)));
            let _ = charge.period.as_mut().poll(cx);
        }
        Ok(())
    }

    pub fn is_fast(&self) -> bool {
        self.charge.as_ref().is_some_and(|charge| charge.fast.amount() > 0)
    }

    pub fn is_charged(&self) -> bool {
        self.charge.is_some()
    }

    /// Waits until the sink's peer has taken the rest. A closed socket would keep that outside any budget.
    pub fn poll_drain(&mut self, cx: &mut Context<'_>, sink: &TcpStream) -> Poll<()> {
        while let Some(charge) = &mut self.charge {
            if charge.pause.is_some() {
                ready!(charge.period.as_mut().poll(cx));
            }
            let Some(queued) = send_queue_memory(sink).ok().filter(|queued| *queued > UNAUDITED) else { break };
            let _ = charge.memory.resize(queued);
            if queued <= SMALL.send {
                let _ = charge.fast.resize(0);
            }
            let pause = charge.pause.map_or(FIRST_PAUSE, |last| PERIOD.min(2 * last));
            (charge.pause, charge.period) = (Some(pause), Box::pin(sleep(pause)));
        }
        self.charge = None;
        Poll::Ready(())
    }
}

/// A flow counts as fast until this holds, so that only those few have megabytes queued.
fn fits_small(sink: &TcpStream) -> bool {
    !send_queue_memory(sink).is_ok_and(|queued| queued > SMALL.send)
}

impl Charge {
    fn enlarge(&mut self, source: &TcpStream, sink: &TcpStream) {
        if self.fast.resize(1).is_ok() && self.memory.resize(LARGE.receive + LARGE.send + MOST_HELD).is_ok() {
            LARGE.apply(source, sink);
            let _ = set_window_clamp(source, LARGE.receive);
            // The whole buffer is paid for, and a lower limit would wake us for each small part of it.
            let _ = SockRef::from(sink).set_tcp_notsent_lowat(LARGE.send as u32);
        } else {
            let _ = self.fast.resize(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{future::poll_fn, net::Ipv4Addr, task::Waker};

    use tokio::{
        io::AsyncReadExt,
        time::{advance, timeout},
    };

    use super::*;
    use crate::relay::tests::pair;

    #[tokio::test(start_paused = true)]
    async fn a_flow_counts_as_fast_until_its_large_queue_has_drained() {
        let ((source, _sender), (sink, mut receiver)) = (pair().await, pair().await);
        let budget = Budget::new(Quota { total: 64 << 20, per_source: 64 << 20 });
        let mut account = budget.account(Ipv4Addr::LOCALHOST.into(), &source, &sink);
        let is_fast_after = async |account: &mut Account<'_>, moved| {
            for moved in [moved, 0, 0] {
                account.audit(&mut Context::from_waker(Waker::noop()), (&source, &sink), moved, 0).unwrap();
                advance(2 * PERIOD).await;
            }
            account.is_fast()
        };
        account.audit(&mut Context::from_waker(Waker::noop()), (&source, &sink), FAST, 0).unwrap();
        sink.writable().await.unwrap();
        let queued: usize = std::iter::from_fn(|| sink.try_write(&[0; 64 << 10]).ok()).sum();
        assert!(is_fast_after(&mut account, queued).await);
        assert!(timeout(PERIOD, poll_fn(|cx| account.poll_drain(cx, &sink))).await.is_err() && account.is_fast());
        receiver.read_exact(&mut vec![0; queued]).await.unwrap();
        poll_fn(|cx| account.poll_drain(cx, &sink)).await;
        assert!(!account.is_charged());
    }
}
