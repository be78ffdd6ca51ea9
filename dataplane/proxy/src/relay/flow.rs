use std::{
    cell::Cell,
    io,
    mem::{self, MaybeUninit},
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, Interest, ReadBuf},
    net::TcpStream,
};

use super::{
    budget::Account,
    pipes::{Pipe, Pipes},
};

/// Small messages are copied through the stack, which takes fewer system calls than a pipe. A read that fills this
/// buffer switches the flow to `splice`.
const COPY_BUFFER: usize = 16 << 10;
/// A splice of less than this switches it back.
const SMALL_SPLICE: usize = 2 << 10;

/// How a flow ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The source has sent all it will, and the sink has taken it.
    Finished,
    SourceFailed,
    /// The sink had finished its own stream, and has since closed.
    SinkClosed,
    SinkFailed,
    /// It holds more than its source's share of the memory.
    OverBudget,
}

impl End {
    /// Linux reports a reset that follows a FIN as EPIPE, and any other as ECONNRESET.
    fn of_sink(error: &io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe { Self::SinkClosed } else { Self::SinkFailed }
    }
}

/// One direction of a connection. It holds data only while the sink will not take it.
#[derive(Debug)]
pub struct Flow<'a> {
    backlog: Backlog<'a>,
    is_bulk: bool,
    /// Whether it had large buffers at its last audit.
    pub(super) is_fast: bool,
    pub(super) account: Option<Account<'a>>,
}

#[derive(Debug)]
enum Backlog<'a> {
    None,
    Copied(Vec<u8>),
    Piped(Pipe<'a>),
}

impl<'a> Flow<'a> {
    /// `first` has been read from the source already.
    pub fn new(first: Vec<u8>) -> Self {
        let backlog = if first.is_empty() { Backlog::None } else { Backlog::Copied(first) };
        Self { backlog, is_bulk: false, is_fast: false, account: None }
    }

    /// Moves data until one side would block. `moved` hears of the bytes that the sink takes.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut TcpStream,
        sink: &TcpStream,
        pipes: &'a Pipes,
        moved: impl Fn(usize),
    ) -> Poll<End> {
        let total = Cell::new(0_usize);
        let end = self.poll_move(cx, source, sink, pipes, |bytes| {
            total.set(total.get().saturating_add(bytes));
            moved(bytes);
        });
        let backlog = match &self.backlog {
            Backlog::None => 0,
            Backlog::Copied(bytes) => bytes.capacity(),
            Backlog::Piped(pipe) => pipe.len(),
        };
        if let (Some(account), Poll::Pending | Poll::Ready(End::Finished)) = (&mut self.account, end)
            && account.audit(cx, (source, sink), total.get(), backlog).is_err()
        {
            return Poll::Ready(End::OverBudget);
        }
        self.note_speed(pipes);
        end
    }

    /// For a flow that has ended: gives back its charge as the sink's peer takes the rest.
    pub fn poll_drain(&mut self, cx: &mut Context<'_>, sink: &TcpStream, pipes: &Pipes) -> Poll<()> {
        let drained = self.account.as_mut().map_or(Poll::Ready(()), |account| account.poll_drain(cx, sink));
        self.note_speed(pipes);
        drained
    }

    fn note_speed(&mut self, pipes: &Pipes) {
        let was_fast = mem::replace(&mut self.is_fast, self.account.as_ref().is_some_and(Account::is_fast));
        if was_fast && !self.is_fast {
            pipes.close_wide();
        }
    }

    fn poll_move(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut TcpStream,
        sink: &TcpStream,
        pipes: &'a Pipes,
        moved: impl Fn(usize),
    ) -> Poll<End> {
        loop {
            if let Err(error) = ready!(self.poll_flush(cx, sink, &moved)) {
                self.backlog = Backlog::None;
                return Poll::Ready(End::of_sink(&error));
            }
            if ready!(source.poll_read_ready(cx)).is_err() {
                return Poll::Ready(End::SourceFailed);
            }
            let end = match self.is_bulk.then(|| pipes.lend(self.is_fast)).flatten() {
                Some(pipe) => self.splice(source, pipe),
                None => ready!(self.poll_copy(cx, source, sink, &moved)),
            };
            if let Some(end) = end {
                return Poll::Ready(end);
            }
        }
    }

    fn splice(&mut self, source: &TcpStream, mut pipe: Pipe<'a>) -> Option<End> {
        match source.try_io(Interest::READABLE, || pipe.fill(source)) {
            // Zero is left for a plain read to confirm: splice also returns it at a byte marked urgent.
            Ok(length) => {
                self.is_bulk = length >= SMALL_SPLICE;
                if length > 0 {
                    self.backlog = Backlog::Piped(pipe);
                }
                None
            }
            Err(error) => (!would_block(&error)).then_some(End::SourceFailed),
        }
    }

    fn poll_copy(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut TcpStream,
        sink: &TcpStream,
        moved: impl Fn(usize),
    ) -> Poll<Option<End>> {
        let mut buffer = [MaybeUninit::uninit(); COPY_BUFFER];
        let mut buffer = ReadBuf::uninit(&mut buffer);
        if ready!(Pin::new(source).poll_read(cx, &mut buffer)).is_err() {
            return Poll::Ready(Some(End::SourceFailed));
        }
        let data = buffer.filled();
        if data.is_empty() {
            return Poll::Ready(Some(End::Finished));
        }
        self.is_bulk = data.len() == COPY_BUFFER;
        let written = match sink.try_write(data) {
            Ok(written) => written,
            Err(error) if would_block(&error) => 0,
            Err(error) => return Poll::Ready(Some(End::of_sink(&error))),
        };
        moved(written);
        if let Some(rest @ [_, ..]) = data.get(written..) {
            self.backlog = Backlog::Copied(rest.to_vec());
        }
        Poll::Ready(None)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>, sink: &TcpStream, moved: impl Fn(usize)) -> Poll<io::Result<()>> {
        loop {
            let written = match &mut self.backlog {
                Backlog::Copied(bytes) if !bytes.is_empty() => {
                    ready!(sink.poll_write_ready(cx))?;
                    sink.try_write(bytes).inspect(|written| drop(bytes.drain(..*written)))
                }
                Backlog::Piped(pipe) if !pipe.is_empty() => {
                    ready!(sink.poll_write_ready(cx))?;
                    sink.try_io(Interest::WRITABLE, || pipe.drain(sink))
                }
                _ => {
                    self.backlog = Backlog::None;
                    return Poll::Ready(Ok(()));
                }
            };
            match written {
                Ok(0) => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                Ok(written) => moved(written),
                Err(error) if would_block(&error) => {}
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
    }
}

fn would_block(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::WouldBlock
}
