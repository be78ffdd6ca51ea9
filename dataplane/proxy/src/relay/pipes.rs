use std::{
    io,
    os::fd::{AsFd, OwnedFd},
};

use nix::{
    fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice},
    unistd::pipe2,
};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;

/// Four times the default, for a quarter of the system calls. All pipes together stay well within
/// `fs.pipe-user-pages-soft`.
const CAPACITY: usize = 256 << 10;
/// A pipe counts buffers, not bytes, and those of a socket are often larger than a page.
pub(super) const MOST_HELD: usize = 1 << 20;

/// Pipes for `splice`, made on demand and lent only while they hold data.
#[derive(Debug)]
pub struct Pipes {
    pool: Mutex<Pool>,
    busy: Gauge,
}

#[derive(Debug)]
struct Pool {
    idle: Vec<Ends>,
    /// How many more may be made.
    unmade: usize,
}

#[derive(Debug)]
struct Ends {
    read: OwnedFd,
    write: OwnedFd,
}

#[derive(Debug)]
pub struct Pipe<'a> {
    pipes: &'a Pipes,
    /// `None` only while it is dropped.
    ends: Option<Ends>,
    held: usize,
}

impl Pipes {
    pub fn new(limit: usize, busy: Gauge) -> Self {
        Self { pool: Mutex::new(Pool { idle: Vec::new(), unmade: limit }), busy }
    }

    pub fn lend(&self) -> Option<Pipe<'_>> {
        let mut pool = self.pool.lock();
        let ends = pool.idle.pop().or_else(|| {
            let unmade = pool.unmade.checked_sub(1)?;
            let (read, write) = pipe2(OFlag::O_NONBLOCK | OFlag::O_CLOEXEC).ok()?;
            // A smaller pipe works too.
            let _ = fcntl(&write, FcntlArg::F_SETPIPE_SZ(CAPACITY as i32));
            pool.unmade = unmade;
            Some(Ends { read, write })
        })?;
        self.busy.inc();
        Some(Pipe { pipes: self, ends: Some(ends), held: 0 })
    }
}

impl Pipe<'_> {
    pub fn len(&self) -> usize {
        self.held
    }

    pub fn is_empty(&self) -> bool {
        self.held == 0
    }

    /// Call it only on an empty pipe: `WouldBlock` then speaks of the socket.
    pub fn fill(&mut self, socket: impl AsFd) -> io::Result<usize> {
        self.held = splice(socket, None, &self.ends()?.write, None, MOST_HELD, SpliceFFlags::SPLICE_F_NONBLOCK)?;
        Ok(self.held)
    }

    pub fn drain(&mut self, socket: impl AsFd) -> io::Result<usize> {
        let moved = splice(&self.ends()?.read, None, socket, None, self.held, SpliceFFlags::SPLICE_F_NONBLOCK)?;
        self.held -= moved;
        Ok(moved)
    }

    fn ends(&self) -> io::Result<&Ends> {
        self.ends.as_ref().ok_or(io::ErrorKind::BrokenPipe.into())
    }
}

impl Drop for Pipe<'_> {
    fn drop(&mut self) {
        // A pipe with data left in it is closed: its next user would send that to another client.
        let reusable = self.ends.take().filter(|_| self.held == 0);
        let mut pool = self.pipes.pool.lock();
        match reusable {
            Some(ends) => pool.idle.push(ends),
            None => pool.unmade += 1,
        }
        self.pipes.busy.dec();
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Read, Write},
        os::unix::net::UnixStream,
    };

    use super::*;

    #[test]
    fn what_one_connection_left_in_a_pipe_never_reaches_another() {
        let pipes = Pipes::new(1, Gauge::default());
        let (mut near, far) = UnixStream::pair().unwrap();
        near.write_all(b"secret").unwrap();
        let mut abandoned = pipes.lend().unwrap();
        assert_eq!(abandoned.fill(&far).unwrap(), 6);
        assert!(pipes.lend().is_none());
        drop(abandoned);

        near.write_all(b"public").unwrap();
        let mut pipe = pipes.lend().unwrap();
        pipe.fill(&far).unwrap();
        pipe.drain(&far).unwrap();
        let mut received = [0; 6];
        near.read_exact(&mut received).unwrap();
        assert_eq!(&received, b"public");
    }
}
