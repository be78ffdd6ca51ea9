//! What must hold for any bytes at all. The property tests and the fuzz targets both run these, and they panic on a
//! breach.

use std::time::Duration;

use tombolo_net::Transport;

use crate::wire::{Answer, EdnsMode, Invalid, MAX_DATAGRAM, Own, Query, Rcode, RecordSet, Rejected, kind};

/// Treats `message` as a client's query.
pub fn query(message: &[u8]) {
    let mut reply = Vec::new();
    match Query::parse(message) {
        Ok(query) => {
            query.reply_error(Rcode::Refused, &mut reply);
            assert!(reply.len() <= message.len(), "an error is longer than its query");
            let forwarded = Query::parse(&query.question.to_query(1, EdnsMode::Marked([7; 8])));
            assert!(forwarded.is_ok_and(|forwarded| forwarded.question == query.question && forwarded.bears([7; 8])));

            reply.clear();
            query.reply_own(Own::Records(&RecordSet::new(kind::A, [[10, 0, 0, 1]; 40])), Transport::Udp, &mut reply);
            check_reply(&reply, message, &query, Transport::Udp);

            reply.clear();
            let apex_length = query.question.name.as_bytes().len();
            query.reply_own(Own::Negative { rcode: Rcode::NoSuchName, apex_length }, Transport::Udp, &mut reply);
            if let Some(negative) = check_reply(&reply, message, &query, Transport::Udp) {
                assert!(negative.denies_name() && !negative.lifetime().is_zero(), "a negative answer has no SOA");
            }
        }
        Err(Invalid::Malformed(header)) => {
            header.reply_unreadable(&mut reply);
            assert_eq!(Query::parse(&reply).err(), Some(Invalid::Response), "a reply would be replied to");
        }
        Err(Invalid::TooShort | Invalid::Response) => {}
    }
}

/// Treats `message` as an upstream's response to the question that it holds.
pub fn response(message: &[u8]) {
    let Some((&[high, low, ..], rest)) = message.split_first_chunk::<12>() else { return };
    let asked = [&[high, low, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0], rest].concat();
    let Ok(query) = Query::parse(&asked) else { return };
    let Ok(answer) = Answer::parse(message, u16::from_be_bytes([high, low]), &query.question) else { return };
    for transport in [Transport::Udp, Transport::Tcp] {
        let mut reply = Vec::new();
        query.reply_relayed(&answer, Duration::from_secs(5), true, transport, &mut reply);
        let relayed = check_reply(&reply, &asked, &query, transport);
        if let (Transport::Tcp, Some(relayed)) = (transport, relayed) {
            assert_eq!(relayed.lifetime(), answer.lifetime().saturating_sub(Duration::from_secs(5)));
        }

        let (mut reply, ours) = (Vec::new(), RecordSet::new(kind::A, [[10, 0, 0, 1]; 2]));
        query.reply_aliased((&answer, Duration::ZERO), usize::MAX, Own::Records(&ours), transport, &mut reply);
        if let Some(rewritten) = check_reply(&reply, &asked, &query, transport) {
            assert!(rewritten.mentions.aliases().eq(answer.mentions.aliases()) && rewritten.addresses().count() == 2);
        }
    }
}

/// Our reply fits, echoes the question, and passes the checks that we make of an upstream's.
fn check_reply(reply: &[u8], asked: &[u8], query: &Query, transport: Transport) -> Option<Answer> {
    assert!(transport == Transport::Tcp || reply.len() <= MAX_DATAGRAM.into());
    let question = 12..12 + query.question.name.as_bytes().len() + 4;
    assert_eq!(reply.get(question.clone()), asked.get(question));
    if !query.is_standard() || query.class != crate::wire::CLASS_IN {
        return None;
    }
    let parsed = Answer::parse(reply, u16::from_be_bytes(*asked.first_chunk()?), &query.question);
    assert!(matches!(parsed, Ok(_) | Err(Rejected::Truncated)), "{parsed:?}");
    parsed.ok()
}
