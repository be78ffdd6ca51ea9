use tombolo_net::{Transport, WireName};

use super::{
    CLASS_IN, DNSSEC_OK, HEADER, Header, MAX_DATAGRAM, flag, kind, put_words,
    record::{Record, put_opt},
    word_at,
};

/// An EDNS option from the range for local use (RFC 6891 §9).
const LOOP_OPTION: u16 = 65_431;

/// A random number that goes out with our queries. A query that arrives with it has come round in a loop.
pub type LoopMark = [u8; 8];

/// How much a query expects an upstream to understand, from the most to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EdnsMode {
    Marked(LoopMark),
    Edns,
    Plain,
}

impl EdnsMode {
    pub fn without_mark(self) -> Self {
        if self == Self::Plain { self } else { Self::Edns }
    }

    pub fn simpler(self) -> Self {
        if matches!(self, Self::Marked(_)) { Self::Edns } else { Self::Plain }
    }
}

/// Everything in a query that an upstream's answer depends on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    pub name: WireName,
    pub kind: u16,
    pub dnssec_ok: bool,
    pub checking_disabled: bool,
}

#[derive(Clone, Debug)]
pub struct Query {
    pub(super) header: Header,
    /// The name as the client spelled it. Only its first `question.name.as_bytes().len()` bytes count.
    spelling: [u8; 255],
    pub question: Question,
    pub class: u16,
    pub(super) edns: Option<Edns>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Edns {
    version: u8,
    datagram: u16,
    mark: Option<LoopMark>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invalid {
    TooShort,
    /// Replying to a response could start an exchange with no end.
    Response,
    Malformed(Header),
}

impl Query {
    pub fn parse(message: &[u8]) -> Result<Self, Invalid> {
        let header = Header::read(message).ok_or(Invalid::TooShort)?;
        if header.flags & flag::RESPONSE != 0 {
            return Err(Invalid::Response);
        }
        Self::parse_sections(header, message).ok_or(Invalid::Malformed(header))
    }

    fn parse_sections(header: Header, message: &[u8]) -> Option<Self> {
        let name = WireName::read(message.get(HEADER..).filter(|_| header.questions == 1)?)?;
        let length = name.as_bytes().len();
        let mut spelling = [0; 255];
        spelling.get_mut(..length)?.copy_from_slice(message.get(HEADER..HEADER + length)?);
        let (kind, class) = (word_at(message, HEADER + length)?, word_at(message, HEADER + length + 2)?);

        let (mut at, mut edns, mut dnssec_ok) = (HEADER + length + 4, None, false);
        let [answers, authorities, additionals] = header.records.map(usize::from);
        for index in 0..answers + authorities + additionals {
            let record = Record::read(message, at)?;
            at = record.end;
            if record.kind == kind::OPT {
                // RFC 6891 §6.1.1
                if edns.is_some() || !record.owner_is_root || index < answers + authorities {
                    return None;
                }
                edns = Some(Edns::read(&record)?);
                dnssec_ok = record.ttl & DNSSEC_OK != 0;
            }
        }
        let checking_disabled = header.flags & flag::CHECKING_DISABLED != 0;
        Some(Self { header, spelling, question: Question { name, kind, dnssec_ok, checking_disabled }, class, edns })
    }

    /// Whether it is a lookup, and not an update, a notification or the like.
    pub fn is_standard(&self) -> bool {
        self.header.flags & flag::OPCODE == 0
    }

    pub fn has_unknown_edns_version(&self) -> bool {
        self.edns.is_some_and(|edns| edns.version != 0)
    }

    pub fn bears(&self, mark: LoopMark) -> bool {
        self.edns.is_some_and(|edns| edns.mark == Some(mark))
    }

    /// The longest reply that the client can take.
    pub(super) fn reply_limit(&self, transport: Transport) -> usize {
        usize::from(match transport {
            Transport::Udp => self.edns.map_or(0, |edns| edns.datagram).clamp(512, MAX_DATAGRAM),
            Transport::Tcp => u16::MAX,
        })
    }

    pub(super) fn spelling(&self) -> &[u8] {
        self.spelling.get(..self.question.name.as_bytes().len()).unwrap_or_default()
    }
}

impl Edns {
    fn read(record: &Record<'_>) -> Option<Self> {
        let (mut options, mut mark) = (record.data, None);
        while !options.is_empty() {
            let (value, rest) = options.get(4..)?.split_at_checked(usize::from(word_at(options, 2)?))?;
            if word_at(options, 0)? == LOOP_OPTION {
                mark = value.try_into().ok();
            }
            options = rest;
        }
        let [_, version, ..] = record.ttl.to_be_bytes();
        Some(Self { version, datagram: record.class, mark })
    }
}

impl Question {
    /// Appends bytes that are equal for equal questions, and only for those.
    pub fn write_key(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.name.as_bytes());
        put_words(out, [self.kind, u16::from(self.dnssec_ok) << 1 | u16::from(self.checking_disabled)]);
    }

    /// The query for an upstream. None of the client's options are passed on.
    pub fn to_query(&self, id: u16, edns_mode: EdnsMode) -> Vec<u8> {
        let checking = if self.checking_disabled { flag::CHECKING_DISABLED } else { 0 };
        // AD in a query asks for AD in the answer (RFC 6840 §5.7), which any client of the cache may want.
        let flags = flag::RECURSION_DESIRED | flag::AUTHENTIC_DATA | checking;
        let mut out = Vec::with_capacity(128);
        Header { id, flags, questions: 1, records: [0, 0, (edns_mode != EdnsMode::Plain).into()] }.write(&mut out);
        out.extend_from_slice(self.name.as_bytes());
        put_words(&mut out, [self.kind, CLASS_IN]);
        match edns_mode {
            EdnsMode::Plain => {}
            EdnsMode::Edns => put_opt(&mut out, 0, self.dnssec_ok, 0),
            EdnsMode::Marked(mark) => {
                put_opt(&mut out, 0, self.dnssec_ok, 4 + mark.len() as u16);
                put_words(&mut out, [LOOP_OPTION, mark.len() as u16]);
                out.extend_from_slice(&mark);
            }
        }
        out
    }
}
