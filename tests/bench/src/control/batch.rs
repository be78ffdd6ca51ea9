//! Many requests to the API server, several at once.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use anyhow::{Result, anyhow};

use super::https::{Connection, Request};

/// As many as the controller has under way.
pub const CONCURRENCY: usize = 16;

/// Starts them in order. Each must succeed.
pub fn send(token: &str, requests: &[Request]) -> Result<()> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut connection = Connection::open(token)?;
        while let Some(request) = requests.get(next.fetch_add(1, Relaxed)) {
            connection.send(request).inspect_err(|_| next.store(requests.len(), Relaxed))?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let workers = [(); CONCURRENCY].map(|()| scope.spawn(work));
        workers.into_iter().try_for_each(|worker| worker.join().map_err(|_| anyhow!("a sender panicked"))?)
    })
}
