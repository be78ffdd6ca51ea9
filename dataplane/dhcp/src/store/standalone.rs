//! The standalone form's store: one sync of the journal serves every request that arrived during the one before.

use std::{io, path::Path, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tombolo_api::value::Family;

use super::{
    Context, IDLE, OpenError, Pause,
    journal::{Durability, Journal, payload},
};
use crate::{engine::Health, lease::Record};

const LAZY: Duration = Duration::from_secs(1);

pub fn journal_file(family: Family) -> &'static str {
    family.pick("leases.journal", "leases6.journal")
}

pub struct Standalone {
    context: Context,
    journal: Arc<Mutex<Journal>>,
    last_write: Duration,
}

impl Standalone {
    pub fn open(dir: &Path, family: Family) -> Result<(Journal, Vec<Record>), OpenError> {
        let journal = Journal::open(dir, journal_file(family), family, Durability::Synced)?;
        let records = journal.read()?.unwrap_or_default();
        Ok((journal, records))
    }

    pub fn new(journal: Journal, context: Context) -> Self {
        Self { context, journal: Arc::new(Mutex::new(journal)), last_write: Duration::ZERO }
    }

    pub async fn step(&mut self) -> Pause {
        let is_due = {
            let mut engine = self.context.engine.lock();
            engine.set_complete();
            let is_lazy_due = !engine.table.changed.is_empty() && (self.context.clock)() >= self.last_write + LAZY;
            let is_wanted = *engine.health() != Health::Ready || engine.has_tickets() || is_lazy_due;
            engine.session().is_some() && is_wanted
        };
        if is_due {
            self.write().await;
        }
        Pause::Idle(IDLE)
    }

    pub async fn flush(&mut self) {
        if !self.context.engine.lock().table.changed.is_empty() {
            self.write().await;
        }
    }

    async fn write(&mut self) {
        self.last_write = (self.context.clock)();
        let rewrite = self.journal.lock().needs_rewrite();
        let (bytes, tickets) = {
            let mut engine = self.context.engine.lock();
            let (changes, tickets) = (engine.take_changes(), engine.tickets());
            let wanted = tickets.iter().filter_map(|ticket| engine.wanted(ticket.address));
            let bytes =
                if rewrite { payload(engine.records().chain(wanted)) } else { payload(changes.iter().chain(wanted)) };
            (bytes, tickets)
        };
        let (journal, size) = (self.journal.clone(), bytes.len());
        let write = move || if rewrite { journal.lock().rewrite(&bytes) } else { journal.lock().append(&bytes) };
        let outcome = tokio::task::spawn_blocking(write).await.unwrap_or_else(|error| Err(io::Error::other(error)));
        self.context.metrics.wrote(size, outcome.is_ok());

        let (mut engine, now) = (self.context.engine.lock(), self.context.now());
        match &outcome {
            Ok(()) if *engine.health() == Health::Ready => drop(engine.commit(&tickets, now)),
            Ok(()) => engine.set_health(Health::Ready, now),
            Err(error) => {
                let path = self.journal.lock().path().display().to_string();
                engine
                    .set_health(Health::Failed(format!("cannot write {path}: {error}; free or repair that disk")), now);
            }
        }
    }
}
