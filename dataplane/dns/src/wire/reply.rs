use std::time::Duration;

use tombolo_net::Transport;

use super::{
    Answer, HEADER, Header, Query, RecordSet, alias, flag, long_at, put_words,
    record::{OPT_LENGTH, put_opt, soa},
    set_long,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rcode {
    NoError = 0,
    FormatError = 1,
    ServerFailure = 2,
    NoSuchName = 3,
    NotImplemented = 4,
    Refused = 5,
    BadVersion = 16,
}

/// What we say of a name that is ours.
#[derive(Clone, Copy, Debug)]
pub enum Own<'a> {
    Records(&'a RecordSet),
    /// NXDOMAIN or no data. The name's last `apex_length` bytes name its zone.
    Negative {
        rcode: Rcode,
        apex_length: usize,
    },
}

impl Header {
    /// Appends the reply to a query whose sections cannot be read.
    pub fn reply_unreadable(self, out: &mut Vec<u8>) {
        let rcode = if self.flags & flag::OPCODE == 0 { Rcode::FormatError } else { Rcode::NotImplemented };
        Self { id: self.id, flags: self.reply_flags() | rcode as u16, questions: 0, records: [0; 3] }.write(out);
    }

    fn reply_flags(self) -> u16 {
        let echoed = self.flags & (flag::OPCODE | flag::RECURSION_DESIRED | flag::CHECKING_DISABLED);
        flag::RESPONSE | flag::RECURSION_AVAILABLE | echoed
    }
}

/// Each of these appends a whole reply to `out`.
impl Query {
    pub fn reply_error(&self, rcode: Rcode, out: &mut Vec<u8>) {
        self.reply(0, rcode as u16, [0; 3], &[], out);
    }

    /// An answer on our own authority.
    pub fn reply_own(&self, own: Own<'_>, transport: Transport, out: &mut Vec<u8>) {
        self.reply_ending(flag::AUTHORITATIVE, own, None, transport, out);
    }

    /// The first `links` aliases of an upstream's answer, then our own records for the name that they lead to. The
    /// question's name is not ours, so neither is the authority (RFC 1035 §4.1.1).
    pub fn reply_aliased(
        &self,
        (answer, age): (&Answer, Duration),
        links: usize,
        own: Own<'_>,
        transport: Transport,
        out: &mut Vec<u8>,
    ) {
        let none = RecordSet::default();
        let ours = if let Own::Records(records) = own { records } else { &none };
        let chain = alias::chain(answer, links, seconds(age), ours, self.records_at());
        self.reply_ending(0, own, Some(&chain), transport, out);
    }

    /// `chain` holds the aliases that lead to our name, and any records of `own`.
    fn reply_ending(
        &self,
        flags: u16,
        own: Own<'_>,
        chain: Option<&RecordSet>,
        transport: Transport,
        out: &mut Vec<u8>,
    ) {
        let negative;
        let (rcode, counts, records) = match own {
            Own::Records(records) => {
                let records = chain.unwrap_or(records);
                (Rcode::NoError, [records.count, 0, 0], &records.bytes)
            }
            Own::Negative { rcode, apex_length } => {
                let (count, aliases) = chain.map(|chain| (chain.count, chain.bytes.as_slice())).unwrap_or_default();
                // Our name is the question's, or the last thing in the chain.
                let name_end =
                    if aliases.is_empty() { self.records_at() - 4 } else { self.records_at() + aliases.len() };
                negative = [aliases, &soa(name_end.saturating_sub(apex_length))].concat();
                (rcode, [count, 1, 0], &negative)
            }
        };
        if records.len() <= self.room(transport) {
            self.reply(flags, rcode as u16, counts, records, out);
        } else {
            self.reply(flags | flag::TRUNCATED, rcode as u16, [0; 3], &[], out);
        }
    }

    /// An upstream's answer that arrived `age` ago, with or without its `additional` section.
    pub fn reply_relayed(
        &self,
        answer: &Answer,
        age: Duration,
        additional: bool,
        transport: Transport,
        out: &mut Vec<u8>,
    ) {
        // RFC 6840 §5.8
        let wants_authentic = self.question.dnssec_ok || self.header.flags & flag::AUTHENTIC_DATA != 0;
        let flags = if answer.authentic && wants_authentic { flag::AUTHENTIC_DATA } else { 0 };
        let (room, [answers, authorities, _]) = (self.room(transport), answer.counts);
        let (counts, records) = match answer.records.get(..answer.additional_at) {
            _ if additional && answer.records.len() <= room => (answer.counts, &*answer.records),
            // RFC 2181 §9: the loss of additional records alone is no truncation.
            Some(needed) if needed.len() <= room => ([answers, authorities, 0], needed),
            _ => return self.reply(flag::TRUNCATED, answer.rcode, [0; 3], &[], out),
        };
        let start = out.len() + self.records_at();
        self.reply(flags, answer.rcode, counts, records, out);

        let age = seconds(age);
        for at in answer.ttls_at.iter().map(|at| usize::from(*at)) {
            if let Some(ttl) = long_at(records, at) {
                set_long(out, start + at, ttl.saturating_sub(age));
            }
        }
    }

    fn records_at(&self) -> usize {
        HEADER + self.spelling().len() + 4
    }

    /// How many bytes of records the client can take.
    fn room(&self, transport: Transport) -> usize {
        self.reply_limit(transport) - self.records_at() - self.edns.map_or(0, |_| OPT_LENGTH)
    }

    fn reply(&self, flags: u16, rcode: u16, counts: [u16; 3], records: &[u8], out: &mut Vec<u8>) {
        let [answers, authorities, additionals] = counts;
        let counts = [answers, authorities, additionals.saturating_add(self.edns.is_some().into())];
        let flags = self.header.reply_flags() | flags | (rcode & flag::RCODE);
        Header { id: self.header.id, flags, questions: 1, records: counts }.write(out);
        out.extend_from_slice(self.spelling());
        put_words(out, [self.question.kind, self.class]);
        out.extend_from_slice(records);
        if self.edns.is_some() {
            put_opt(out, rcode >> 4, self.question.dnssec_ok, 0);
        }
    }
}

fn seconds(age: Duration) -> u32 {
    u32::try_from(age.as_secs()).unwrap_or(u32::MAX)
}
