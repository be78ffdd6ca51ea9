//! Moves bytes both ways between a client and its backend, for as long as both are there.

mod budget;
mod flow;
mod pipes;

use std::{future::poll_fn, net::Shutdown, task::Poll, time::Duration};

use socket2::SockRef;
use tokio::{
    io::{AsyncReadExt, Interest, copy},
    net::TcpStream,
    time::timeout,
};
use tombolo_net::{Counters, Source};

use self::{
    budget::Account,
    flow::{End, Flow},
};
pub use self::{
    budget::{Budget, CONNECTING},
    pipes::Pipes,
};
use crate::metrics::{Direction, Dropped};

/// How long the last bytes of a peer that is gone may take to reach the other.
const LINGER: Duration = Duration::from_secs(30);
/// How much the other may send meanwhile.
const LINGER_BYTES: u64 = 64 << 10;

/// Both sockets of a connection. Unless it ends cleanly, dropping it resets them, so that neither peer takes a stream
/// that was cut for a whole one.
pub struct Relay<'a> {
    client: TcpStream,
    backend: TcpStream,
    to_backend: Flow<'a>,
    to_client: Flow<'a>,
    pipes: &'a Pipes,
    bytes: &'a Counters<Direction>,
    ended_cleanly: bool,
}

impl<'a> Relay<'a> {
    /// `hello` is what has been read from the client so far.
    pub fn new(
        client: TcpStream,
        backend: TcpStream,
        hello: Vec<u8>,
        pipes: &'a Pipes,
        bytes: &'a Counters<Direction>,
    ) -> Self {
        let (to_backend, to_client) = (Flow::new(hello), Flow::new(Vec::new()));
        Self { client, backend, to_backend, to_client, pipes, bytes, ended_cleanly: false }
    }

    /// Charges what it holds to `holder`.
    pub fn within(mut self, budget: &'a Budget, holder: Source) -> Self {
        self.to_backend.account = Some(budget.account(holder, &self.client, &self.backend));
        self.to_client.account = Some(budget.account(holder, &self.backend, &self.client));
        self
    }

    pub async fn run(&mut self) -> Result<(), Dropped> {
        let (end, other) = poll_fn(|cx| match self.poll(cx, Direction::ToBackend) {
            Poll::Ready(end) => Poll::Ready((end, Direction::ToClient)),
            Poll::Pending => self.poll(cx, Direction::ToClient).map(|end| (end, Direction::ToBackend)),
        })
        .await;
        // Boxed, so that an idle connection does not carry the state of its ending.
        Box::pin(self.finish(end, other)).await?;
        self.ended_cleanly = true;
        Box::pin(self.drain()).await;
        Ok(())
    }

    async fn drain(&mut self) {
        let Self { client, backend, to_backend, to_client, pipes, .. } = self;
        if to_backend.account.iter().chain(&to_client.account).any(Account::is_charged) {
            half_close(client);
            half_close(backend);
        }
        poll_fn(|cx| {
            let (upload, download) =
                (to_backend.poll_drain(cx, backend, pipes), to_client.poll_drain(cx, client, pipes));
            if upload.is_ready() { download } else { Poll::Pending }
        })
        .await;
    }

    /// Sees the `remaining` flow out after the first has ended. Fails if a stream was cut.
    async fn finish(&mut self, first: End, remaining: Direction) -> Result<(), Dropped> {
        let Self { client, backend, to_backend, to_client, pipes, bytes, .. } = self;
        let (ended, flow, source, sink) = match remaining {
            Direction::ToBackend => (to_client, to_backend, client, backend),
            Direction::ToClient => (to_backend, to_client, backend, client),
        };
        if first == End::Finished {
            half_close(source);
        }
        let flowing = poll_fn(|cx| {
            // After any other end, unread input may still fill what the first is charged for.
            if first == End::Finished {
                let _ = ended.poll_drain(cx, source, pipes);
            }
            flow.poll(cx, source, sink, pipes, |moved| bytes.add(remaining, moved))
        });
        let survivor = match first {
            End::SourceFailed => return Err(Dropped::Reset),
            End::OverBudget => return Err(Dropped::MemoryLimit),
            // A server may answer and close without reading the whole request. That answer is still wanted.
            End::SinkClosed | End::SinkFailed => {
                if timeout(LINGER, flowing).await != Ok(End::Finished) || first == End::SinkFailed {
                    return Err(Dropped::Reset);
                }
                half_close(sink);
                sink
            }
            End::Finished => {
                let end = tokio::select! {
                    biased;
                    end = flowing => end,
                    // The sink is no longer read, so nothing else would notice that keepalive has given it up.
                    _ = sink.ready(Interest::ERROR) => End::SinkClosed,
                };
                match end {
                    End::Finished => return Ok(()),
                    End::SourceFailed => return Err(Dropped::Reset),
                    End::OverBudget => return Err(Dropped::MemoryLimit),
                    End::SinkClosed | End::SinkFailed => source,
                }
            }
        };
        // Its stream is whole, but may not have left our socket, and closing over unread input would discard it.
        let _ = timeout(LINGER, copy(&mut survivor.take(LINGER_BYTES), &mut tokio::io::sink())).await;
        Ok(())
    }

    fn poll(&mut self, cx: &mut std::task::Context<'_>, direction: Direction) -> Poll<End> {
        let (flow, source, sink) = match direction {
            Direction::ToBackend => (&mut self.to_backend, &mut self.client, &self.backend),
            Direction::ToClient => (&mut self.to_client, &mut self.backend, &self.client),
        };
        flow.poll(cx, source, sink, self.pipes, |moved| self.bytes.add(direction, moved))
    }
}

impl Drop for Relay<'_> {
    fn drop(&mut self) {
        if self.to_backend.is_fast || self.to_client.is_fast {
            self.pipes.close_wide();
        }
        if !self.ended_cleanly {
            for socket in [&self.client, &self.backend] {
                let _ = SockRef::from(socket).set_linger(Some(Duration::ZERO));
            }
        }
    }
}

/// If this fails the peer is gone, and reading from it will say so.
fn half_close(socket: &TcpStream) {
    let _ = SockRef::from(socket).shutdown(Shutdown::Write);
}

#[cfg(test)]
mod tests {
    use std::{
        net::Ipv4Addr,
        task::{Context, Waker},
    };

    use tokio::{io::AsyncWriteExt, net::TcpListener, task::yield_now};
    use tombolo_net::Quota;

    use super::*;

    pub(super) async fn pair() -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (near, listener.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn a_fast_download_leaves_no_wide_pipe_behind() {
        let ((mut client, near), (far, mut backend)) = (pair().await, pair().await);
        let (pipes, bytes) = (Pipes::new(2, Default::default()), Counters::register(&mut Default::default(), "a", "b"));
        let budget = Budget::new(Quota { total: 64 << 20, per_source: 64 << 20 });
        let mut relay = Relay::new(near, far, Vec::new(), &pipes, &bytes).within(&budget, Ipv4Addr::LOCALHOST.into());
        send_in_bulk(&mut relay, &mut backend, &mut client).await;
        assert!(relay.to_client.is_fast);
        drop(relay);
        // One that is kept would count against the limit.
        assert!([(); 2].map(|()| pipes.lend(false)).iter().all(Option::is_some));
    }

    /// Enough for a flow to become fast.
    async fn send_in_bulk(relay: &mut Relay<'_>, sender: &mut TcpStream, receiver: &mut TcpStream) {
        let (sent, mut received) = (vec![7; 32 << 20], vec![0; 32 << 20]);
        tokio::select! {
            end = relay.run() => panic!("{end:?}"),
            moved = async { tokio::try_join!(sender.write_all(&sent), receiver.read_exact(&mut received)) } => moved.unwrap(),
        };
        assert!(received == sent);
    }

    #[tokio::test]
    async fn a_delivered_stream_gives_up_its_place_while_the_other_direction_goes_on() {
        for (is_upload, is_other_stalled) in [(true, false), (false, false), (true, true), (false, true)] {
            let ((client, near), (far, backend)) = (pair().await, pair().await);
            let (pipes, bytes) =
                (Pipes::new(2, Default::default()), Counters::register(&mut Default::default(), "a", "b"));
            let (budget, vm) =
                (Budget::new(Quota { total: 64 << 20, per_source: 64 << 20 }), Ipv4Addr::LOCALHOST.into());
            let mut relay = Relay::new(near, far, Vec::new(), &pipes, &bytes).within(&budget, vm);
            let (mut sender, mut receiver) = if is_upload { (client, backend) } else { (backend, client) };
            let is_free = || budget.reserve(vm, 60 << 20).is_ok();
            send_in_bulk(&mut relay, &mut sender, &mut receiver).await;
            assert!(!is_free());

            if is_other_stalled {
                // It has ended too, with more queued than its peer will take.
                let Relay { client, backend, to_backend, to_client, .. } = &mut relay;
                let (flow, source, sink) =
                    if is_upload { (to_client, &*backend, &*client) } else { (to_backend, &*client, &*backend) };
                SockRef::from(&sender).set_recv_buffer_size(4 << 10).unwrap();
                SockRef::from(sink).set_send_buffer_size(128 << 10).unwrap();
                sink.writable().await.unwrap();
                let queued = std::iter::from_fn(|| sink.try_write(&[0; 64 << 10]).ok()).sum();
                let account = flow.account.as_mut().unwrap();
                account.audit(&mut Context::from_waker(Waker::noop()), (source, sink), queued, 0).unwrap();
                receiver.shutdown().await.unwrap();
            }
            sender.shutdown().await.unwrap();
            let freed = async {
                while !is_free() {
                    yield_now().await;
                }
            };
            tokio::select! {
                biased;
                freed = timeout(LINGER, freed) => assert!(freed.is_ok(), "{is_upload}, {is_other_stalled}"),
                end = relay.run() => panic!("{end:?}"),
            }
        }
    }
}
