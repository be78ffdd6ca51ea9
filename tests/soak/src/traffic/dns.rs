//! DNS clients, and the upstream server.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use rand::RngExt;
use tombolo_api::value::{Family, HasFamily};
use tombolo_lab::Vm;
use tombolo_lab::layout::hosted_name;

use super::{Rng, TIMEOUT, exchange, visit};
use crate::checks::answers::{Question, upstream_address};
use crate::checks::coverage::Counter;
use crate::fixture::{Fixture, Segment};
use crate::record::{Check, Finding};
use crate::topology::{CLIENT, CLUSTERS, VERSION_NAME, host};

const PAUSE: Duration = Duration::from_millis(300);
/// Few enough that the cache is full of them early, and does not look like a leak.
const UPSTREAM_NAMES: u8 = 200;

pub fn run(fixture: &Fixture, segment: &Segment, family: Family, rng: Rng) -> Result<()> {
    let [east, west] = CLUSTERS;
    visit(fixture, segment, family, rng, PAUSE, |block, rng| {
        let question = match rng.random_range(0..8) {
            0..3 => Question::Version,
            3 => Question::Api,
            4 => Question::Hosted(if rng.random() { east } else { west }),
            _ => Question::Upstream(rng.random_range(0..UPSTREAM_NAMES)),
        };
        let before = fixture.history.lock().clone();
        match ask(fixture, block.dns(family), question, rng.random_bool(0.1)) {
            Ok(answer) => {
                fixture.record.count_in(family, Counter::DnsAnswered);
                let history = before.merge(&fixture.history.lock());
                fixture
                    .record
                    .note(question.evaluate(answer, segment.name, family, block, &history).map_err(Into::into));
            }
            Err(error) if error.is::<Finding>() => fixture.record.note(Err(error)),
            Err(_) => fixture.record.count_in(family, Counter::DnsUnanswered),
        }
    });
    Ok(())
}

pub fn ask(fixture: &Fixture, server: IpAddr, question: Question, over_tcp: bool) -> Result<Option<IpAddr>> {
    let name = match question {
        Question::Version => VERSION_NAME.to_owned(),
        Question::Api => hosted_name("api"),
        Question::Hosted(cluster) => fixture.cluster(cluster)?.endpoints().into_iter().next().context("no API")?.0,
        Question::Upstream(number) => format!("{number}.upstream.test"),
    };
    resolve(server, &name, over_tcp)
}

/// Asks for an address of the server's family. `None` is the answer that there is none. Call it inside a machine.
pub fn resolve(server: IpAddr, name: &str, over_tcp: bool) -> Result<Option<IpAddr>> {
    let mut query = Message::query();
    query.metadata.recursion_desired = true;
    query.add_query(Query::query(
        Name::from_ascii(format!("{name}."))?,
        server.family().pick(RecordType::A, RecordType::AAAA),
    ));
    let bytes =
        if over_tcp { by_tcp(server, &query.to_vec()?)? } else { exchange((server, 53).into(), &query.to_vec()?)? };
    let wrong = |what: String| Check::RightAnswer.fails(format!("{server} answered {name} with {what}"));
    let reply = Message::from_vec(&bytes).map_err(|error| wrong(error.to_string()))?;
    // A late answer to an earlier socket that had this port.
    ensure!(reply.metadata.id == query.metadata.id, "another query was answered");
    let code = reply.metadata.response_code;
    ensure!(matches!(code, ResponseCode::NoError | ResponseCode::NXDomain), "{code}");
    match reply.answers.as_slice() {
        [] => Ok(None),
        [Record { data: RData::A(address), .. }] => Ok(Some(address.0.into())),
        [Record { data: RData::AAAA(address), .. }] => Ok(Some(address.0.into())),
        records => bail!(wrong(format!("{records:?}"))),
    }
}

fn by_tcp(server: IpAddr, query: &[u8]) -> Result<Vec<u8>> {
    let mut stream = TcpStream::connect_timeout(&(server, 53).into(), TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(&[&u16::try_from(query.len())?.to_be_bytes(), query].concat())?;
    let mut length = [0; 2];
    stream.read_exact(&mut length)?;
    let mut reply = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut reply)?;
    Ok(reply)
}

/// Knows `NUMBER.upstream.test`, and nothing else. It serves for as long as this process runs.
pub fn serve_upstream(vm: &Vm, family: Family) -> Result<()> {
    let socket = vm.enter(|| Ok(UdpSocket::bind((host(family, CLIENT), 53))?))?;
    let answer = move || -> Result<()> {
        let mut buffer = [0; 1500];
        let (length, from) = socket.recv_from(&mut buffer)?;
        let mut reply = Message::from_vec(buffer.get(..length).unwrap_or_default())?.into_response();
        let query = reply.queries.first().context("no question")?;
        let (name, family) =
            (query.name.clone(), if query.query_type == RecordType::AAAA { Family::Ipv6 } else { Family::Ipv4 });
        match name.to_ascii().strip_suffix(".upstream.test.").and_then(|number| number.parse().ok()) {
            Some(number) => reply.answers.push(Record::from_rdata(name, 3, upstream_address(family, number).into())),
            None => reply.metadata.response_code = ResponseCode::NXDomain,
        }
        Ok(socket.send_to(&reply.to_vec()?, from).map(drop)?)
    };
    std::thread::spawn(move || std::iter::repeat_with(answer).for_each(drop));
    Ok(())
}
