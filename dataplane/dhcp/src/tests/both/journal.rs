use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tempfile::TempDir;

use super::{client::*, fixture::*};
use crate::{
    Metrics, OpenError,
    engine::{Engine, Health, Policy},
    lease::Record,
    store::{
        Context, Standalone,
        journal::{self, Contents, Damage, Durability, Journal, payload},
        journal_file,
    },
};

fn record(host: u32) -> Record {
    Record::quarantine(ip(host), START)
}

fn decode(bytes: &[u8]) -> Result<Contents, Damage> {
    journal::decode(bytes, FAMILY)
}

fn file(dir: &TempDir) -> PathBuf {
    dir.path().join(journal_file(FAMILY))
}

/// A journal of three writes, and where each of their frames ends.
fn three_writes(dir: &TempDir) -> (Vec<u8>, [usize; 3]) {
    let (mut journal, _) = Standalone::open(dir.path(), FAMILY).unwrap();
    let ends = [1, 2, 3].map(|host| {
        let bytes = payload([&record(host)]);
        if host == 1 { journal.rewrite(&bytes) } else { journal.append(&bytes) }.unwrap();
        fs::read(file(dir)).unwrap().len() - 16
    });
    (fs::read(file(dir)).unwrap(), ends)
}

#[test]
fn a_write_cut_short_at_any_byte_loses_only_itself() {
    let (bytes, ends) = three_writes(&TempDir::new().unwrap());
    for length in ends[0]..=bytes.len() {
        let whole: Vec<_> = (1..).zip(ends).filter(|(_, end)| *end <= length).map(|(host, _)| record(host)).collect();
        assert_eq!(decode(&bytes[..length]).unwrap().records, whole, "cut at {length}");
        // After a loss of power, a file may have its new length without the data.
        let padded = decode(&[&bytes[..length], &[0; 99]].concat()).unwrap().records;
        assert!(padded.starts_with(&whole), "zeros from {length}");
    }
}

#[test]
fn a_changed_byte_anywhere_is_refused_or_loses_nothing() {
    let (bytes, ends) = three_writes(&TempDir::new().unwrap());
    for at in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[at] ^= 0x40;
        match decode(&damaged) {
            Ok(contents) => assert!(at >= ends[2] && contents.records.len() == 3, "byte {at}"),
            Err(_) => assert!(at < ends[2], "byte {at}"),
        }
    }
}

#[test]
fn a_damaged_or_later_journal_is_named_and_left_alone() {
    let dir = TempDir::new().unwrap();
    let (bytes, ends) = three_writes(&dir);
    let format = FAMILY.pick(1, 2);
    for (at, expected) in [
        (0, Damage::NotAJournal),
        (7, Damage::Version { found: format ^ 4, expected: format }),
        (ends[1] - 1, Damage::Corrupt(ends[0] + 16)),
    ] {
        let mut damaged = bytes.clone();
        damaged[at] ^= 4;
        fs::write(file(&dir), &damaged).unwrap();
        let error = Standalone::open(dir.path(), FAMILY).err().unwrap();
        assert!(matches!(&error, OpenError::Damaged { path, damage } if *path == file(&dir) && *damage == expected));
        assert_eq!(fs::read(file(&dir)).unwrap(), damaged);
    }
}

#[test]
fn a_second_server_cannot_open_the_directory() {
    let dir = TempDir::new().unwrap();
    let first = Standalone::open(dir.path(), FAMILY).unwrap();
    assert!(matches!(Standalone::open(dir.path(), FAMILY), Err(OpenError::Locked { .. })));
    drop(first);
    assert!(Standalone::open(dir.path(), FAMILY).is_ok());
}

#[test]
fn a_journal_asks_to_be_compacted_and_forgets_removed_addresses() {
    let dir = TempDir::new().unwrap();
    let mut journal = Journal::open(dir.path(), journal_file(FAMILY), FAMILY, Durability::Cached).unwrap();
    journal.rewrite(&payload(&[record(1), record(2)])).unwrap();
    while !journal.needs_rewrite() {
        journal.append(&payload(&vec![Record::tombstone(ip(1)); 100])).unwrap();
    }
    assert!(fs::metadata(file(&dir)).unwrap().len() < 300_000);
    assert_eq!(journal.read().unwrap().unwrap(), [record(2)]);
}

struct Server(Standalone, Arc<Mutex<Engine>>, u64, Metrics);

impl Server {
    async fn start(dir: &Path, now: u64) -> Self {
        let ((journal, records), metrics) = (Standalone::open(dir, FAMILY).unwrap(), Metrics::default());
        let mut engine = Engine::new(records, metrics.clone(), now);
        engine.configure(Some(Policy::new(&config(200), 200, 200)), now);
        engine.set_active(true, now);
        let (engine, clock) = (Arc::new(Mutex::new(engine)), Arc::new(move || Duration::from_secs(now)));
        let mut store = Standalone::new(
            journal,
            Context { family: FAMILY, engine: engine.clone(), clock, metrics: metrics.clone() },
        );
        store.step().await;
        Self(store, engine, now, metrics)
    }

    /// The kinds of the answers, after one turn of the store.
    async fn send(&mut self, messages: impl IntoIterator<Item = Message>) -> Vec<u8> {
        messages.into_iter().for_each(|message| message.deliver(&mut self.1.lock(), self.2));
        self.0.step().await;
        self.1.lock().outbox.drain(..).map(|reply| Answer::new(reply).kind()).collect()
    }
}

#[tokio::test]
async fn one_write_serves_a_batch_and_a_restart_keeps_it() {
    let dir = TempDir::new().unwrap();
    let mut server = Server::start(dir.path(), START).await;
    assert_eq!(server.send((100..200).map(|host| Message::select(host, ip(host)))).await, [ACK; 100]);
    assert_eq!(server.3.written_bytes(), 100 * FAMILY.pick(28, 40));
    drop(server);
    let mut torn = fs::read(file(&dir)).unwrap();
    torn.extend([0, 0, 1, 0, 7]);
    fs::write(file(&dir), torn).unwrap();

    let mut server = Server::start(dir.path(), START + 10).await;
    assert_eq!(server.1.lock().table.live_count(), 100);
    assert_eq!(server.send((100..200).map(|host| Message::renew(host, ip(host)))).await, [ACK; 100]);
    assert_eq!(server.send([Message::select(1, ip(200))]).await, [ACK]);
    drop(server);
    assert_eq!(decode(&fs::read(file(&dir)).unwrap()).map(|it| (it.records.len(), it.torn)), Ok((101, 0)));
}

#[tokio::test]
async fn a_journal_that_cannot_be_written_grants_nothing_and_recovers_unaided() {
    let dir = TempDir::new().unwrap();
    Server::start(dir.path(), START).await.send([Message::select(1, ip(100))]).await;
    let obstacle = file(&dir).with_extension("new");
    fs::create_dir(&obstacle).unwrap();

    let mut server = Server::start(dir.path(), START).await;
    assert!(matches!(server.1.lock().health(), Health::Failed(cause) if cause.contains(journal_file(FAMILY))));
    assert!(server.send([Message::select(2, ip(101))]).await.is_empty());
    assert_eq!(server.send([Message::renew(1, ip(100))]).await, [ACK]);
    fs::remove_dir(obstacle).unwrap();
    server.send([]).await;
    assert_eq!(server.send([Message::select(2, ip(101))]).await, [ACK]);
}
