//! Clients of the proxy. A backend says who it is and then echoes, so nothing after the ClientHello is TLS.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{IpAddr, Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rand::RngExt;
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use tombolo_api::value::Family;
use tombolo_lab::HOSTED_SERVICES;
use tombolo_lab::layout::hosted_name;

use super::{Rng, visit};
use crate::checks::answers::Destination;
use crate::checks::coverage::Counter;
use crate::fixture::{Fixture, Segment};
use crate::record::{Check, Finding};
use crate::topology::{AddressBlock, CLUSTERS};

const PAUSE: Duration = Duration::from_millis(1000);
const TIMEOUT: Duration = Duration::from_secs(2);
/// The first label of the name of each of [`HOSTED_SERVICES`].
const LABELS: [&str; 4] = ["api", "oauth", "ignition", "konnectivity"];

pub fn run(fixture: &Fixture, segment: &Segment, family: Family, rng: Rng) -> Result<()> {
    let [east, west] = CLUSTERS;
    visit(fixture, segment, family, rng, PAUSE, |block, rng| {
        let service = rng.random_range(0..HOSTED_SERVICES.len());
        let destination = match rng.random_range(0..8) {
            0..5 => Destination::Own(service),
            5..7 => Destination::Hosted(if rng.random() { east } else { west }, service),
            _ => Destination::Unknown,
        };
        // From a few bytes to enough for the proxy to splice.
        let payload = rng.random::<[u8; 7]>().repeat(1 << rng.random_range(0..13));
        let before = fixture.history.lock().clone();
        match call(fixture, block.proxy(family), destination, &payload) {
            Ok((backend, _)) => {
                fixture.record.count_in(family, Counter::ProxyRelayed);
                let history = before.merge(&fixture.history.lock());
                fixture.record.note(destination.evaluate(&backend, segment.name, &history).map_err(Into::into));
            }
            Err(error) if error.is::<Finding>() => fixture.record.note(Err(error)),
            Err(_) => fixture.record.count_in(family, Counter::ProxyUnanswered),
        }
    });
    Ok(())
}

pub fn call(fixture: &Fixture, proxy: IpAddr, destination: Destination, payload: &[u8]) -> Result<(String, bool)> {
    let name = match destination {
        Destination::Own(service) => LABELS.get(service).map(|label| hosted_name(label)),
        Destination::Hosted(cluster, service) => {
            fixture.cluster(cluster)?.endpoints().get(service).map(|it| it.0.clone())
        }
        Destination::Unknown => Some("unknown.example.org".to_owned()),
    };
    dial((proxy, 443).into(), name.context("no such service")?, payload)
}

/// Who answers, and whether all that was sent came back. An address as `name` is sent as no name. Call it inside a machine.
pub fn dial(address: SocketAddr, name: String, payload: &[u8]) -> Result<(String, bool)> {
    let sent = [&client_hello(name)?, payload].concat();
    let stream = TcpStream::connect_timeout(&address, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.set_write_timeout(Some(TIMEOUT))?;
    let (mut backend, mut echo) = (String::new(), Vec::new());
    // A proxy that is killed may end the stream anywhere, so what came back counts, and not the errors.
    thread::scope(|scope| {
        scope.spawn(|| (&stream).write_all(&sent).and_then(|()| stream.shutdown(Shutdown::Write)));
        let mut reader = BufReader::new(&stream);
        drop(reader.read_line(&mut backend).and_then(|_| reader.read_to_end(&mut echo)));
    });
    let backend = backend.strip_suffix('\n').context("it closed the connection")?;
    ensure!(sent.starts_with(&echo), Check::RightBackend.fails(format!("the bytes to or from {backend} were changed")));
    Ok((backend.to_owned(), echo.len() == sent.len()))
}

/// No edit that leaves its route, outage of the API server or loss of packets may end a connection through a data plane
/// that keeps running.
pub fn keep_one_open(fixture: &Fixture, segment: &Segment, family: Family, _: Rng) -> Result<()> {
    let mut stream = None;
    while !fixture.is_ending() {
        sleep(Duration::from_secs(1));
        let Some(open) = &mut stream else {
            stream = connect(family).ok();
            continue;
        };
        let ended = match open.write_all(b".").and_then(|()| open.read(&mut [0; 256])) {
            Ok(0) => "closed".to_owned(),
            Ok(_) => {
                fixture.record.count_in(family, Counter::ConnectionKept);
                segment.observed.lock().of(family).last_echo = fixture.record.now();
                continue;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
            Err(error) => error.to_string(),
        };
        fixture.record.find(Check::ConnectionKept.fails(format!("the steady data plane ended a connection: {ended}")));
        stream = None;
    }
    Ok(())
}

fn connect(family: Family) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect_timeout(&(AddressBlock::FIRST.proxy(family), 6443).into(), TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    // Once a HostedCluster has joined, this port has names too, and the proxy waits for a silent client's hello.
    stream.write_all(b".")?;
    stream.read_exact(&mut [0])?;
    Ok(stream)
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, and no key is exchanged here")]
fn client_hello(name: String) -> Result<Vec<u8>> {
    // Making one costs far more than relaying it.
    static MADE: Mutex<BTreeMap<String, Vec<u8>>> = Mutex::new(BTreeMap::new());
    if let Some(hello) = MADE.lock().get(&name) {
        return Ok(hello.clone());
    }
    let config = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth();
    let mut hello = Vec::new();
    ClientConnection::new(Arc::new(config), name.clone().try_into()?)?.write_tls(&mut hello)?;
    MADE.lock().insert(name, hello.clone());
    Ok(hello)
}
