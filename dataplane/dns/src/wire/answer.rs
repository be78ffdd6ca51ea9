use std::time::Duration;

use tombolo_net::WireName;

use super::{
    CLASS_IN, HEADER, Header, Question, Rcode, RecordSet,
    alias::{AliasRecord, MAX_ALIASES, Mentions},
    flag, kind, long_at,
    record::Record,
    set_long, word_at,
};

const MAX_TTL: u32 = 86_400;
const MAX_NEGATIVE_TTL: u32 = 3_600;
/// Two names of one byte and five numbers.
const MIN_SOA: usize = 22;

/// An upstream's response, checked and ready to follow the same question from any client.
#[derive(Debug)]
pub struct Answer {
    pub(super) rcode: u16,
    pub(super) authentic: bool,
    pub(super) counts: [u16; 3],
    /// The three sections, without OPT. Their pointers stay right, since equal questions are equally long.
    pub(super) records: Box<[u8]>,
    /// Where in `records` the additional section starts.
    pub(super) additional_at: usize,
    /// Where in `records` the TTLs are.
    pub(super) ttls_at: Box<[u16]>,
    pub mentions: Mentions,
    pub credibility: Credibility,
    pub has_edns: bool,
    lifetime: u32,
}

/// How far an answer can be believed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credibility {
    Valid,
    /// Empty, from a server that claims neither authority nor recursion.
    Lame,
    /// Lame, and it names other servers to ask.
    Referral,
    /// Made here, in place of an upstream's.
    Substitute,
}

/// Why a message is not the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejected {
    /// It is no response to this id and question (RFC 5452 §9.1).
    Unrelated,
    Truncated,
    /// FORMERR, NOTIMP or BADVERS: the ways in which a server says that it does not know EDNS.
    NotUnderstood,
    Refused,
    /// Any other code of failure.
    Failed,
    Malformed,
}

impl Answer {
    /// Checks `message` against the `id` and `question` that were sent.
    pub fn parse(message: &[u8], id: u16, question: &Question) -> Result<Self, Rejected> {
        // Some middleboxes add answers to the query and leave its flags alone.
        let is_response = |header: &Header| header.flags & flag::RESPONSE != 0 || !matches!(header.records, [0, ..]);
        let is_ours = |header: &Header| header.id == id && header.flags & flag::OPCODE == 0 && is_response(header);
        let header = Header::read(message).filter(is_ours).ok_or(Rejected::Unrelated)?;
        let rejected = match header.flags & flag::RCODE {
            rcode if rcode == Rcode::NoError as u16 || rcode == Rcode::NoSuchName as u16 => None,
            rcode if rcode == Rcode::FormatError as u16 || rcode == Rcode::NotImplemented as u16 => {
                Some(Rejected::NotUnderstood)
            }
            rcode if rcode == Rcode::Refused as u16 => Some(Rejected::Refused),
            _ => Some(Rejected::Failed),
        };
        // Some servers leave the question out of an error.
        if let (0, Some(rejected)) = (header.questions, rejected) {
            return Err(rejected);
        }
        let start = end_of_question(message, question).filter(|_| header.questions == 1).ok_or(Rejected::Unrelated)?;
        match rejected {
            Some(rejected) => Err(rejected),
            None if header.flags & flag::TRUNCATED != 0 => Err(Rejected::Truncated),
            None => Self::parse_records(message, start, header, question),
        }
    }

    /// The same for a message that came over TCP, where there is no more to be had whatever its TC bit says.
    pub fn parse_whole(message: &mut [u8], id: u16, question: &Question) -> Result<Self, Rejected> {
        if let Some(flags) = message.get_mut(2) {
            *flags &= !((flag::TRUNCATED >> 8) as u8);
        }
        Self::parse(message, id, question)
    }

    fn parse_records(message: &[u8], start: usize, header: Header, question: &Question) -> Result<Self, Rejected> {
        let (rcode, wanted) = (header.flags & flag::RCODE, question.kind);
        let [answers, authorities, additionals] = header.records.map(usize::from);
        let (mut end, mut additional_at, mut ttls) = (start, 0, Vec::new());
        let (mut has_data, mut has_soa, mut has_edns) = (false, false, false);
        let (mut aliases, mut additional_addresses) = (Vec::new(), Vec::new());
        for index in 0..answers + authorities + additionals {
            let record = match Record::read(message, end) {
                Some(record) => record,
                None if index < answers => return Err(Rejected::Malformed),
                // Stub resolvers read no further than the answers, so damage beyond them goes unnoticed and unfixed.
                None => break,
            };
            let is_additional = index >= answers + authorities;
            if record.kind == kind::OPT {
                has_edns = true;
                match (index >= answers, record.ttl >> 24) {
                    (false, _) => return Err(Rejected::Malformed),
                    // OPT is for one hop only. What follows it goes too, as its pointers would be wrong.
                    (true, 0) => break,
                    (true, 1) => return Err(Rejected::NotUnderstood),
                    (true, _) => return Err(Rejected::Failed),
                }
            }
            // RFC 2181 §8: with the top bit set, a TTL means zero.
            let mut ttl = if record.ttl >> 31 == 0 { record.ttl.min(MAX_TTL) } else { 0 };
            if index < answers {
                has_data |= record.kind == wanted || wanted == kind::ANY;
                if record.kind == kind::CNAME && aliases.len() < MAX_ALIASES {
                    aliases.push(AliasRecord { owner_at: end, target_at: record.end - record.data.len(), ttl });
                }
            } else if is_additional && [kind::A, kind::AAAA].contains(&record.kind) {
                additional_addresses.push(end);
            } else if !is_additional && record.kind == kind::SOA {
                // RFC 2308 §5: a negative answer lasts for the lesser of the SOA's TTL and its last field.
                let minimum = long_at(message, record.end - 4).filter(|_| record.data.len() >= MIN_SOA);
                let Some(minimum) = minimum else { break };
                ttl = ttl.min(minimum).min(MAX_NEGATIVE_TTL);
                has_soa = true;
            }
            ttls.push((u16::try_from(record.ttl_at - start).map_err(|_| Rejected::Malformed)?, ttl));
            end = record.end;
            if !is_additional {
                additional_at = end - start;
            }
        }

        let mut records: Box<[u8]> = message.get(start..end).ok_or(Rejected::Malformed)?.into();
        for (at, ttl) in &ttls {
            set_long(&mut records, usize::from(*at), *ttl);
        }
        let may_cache = has_soa || (has_data && rcode == Rcode::NoError as u16);
        let authorities = authorities.min(ttls.len() - answers);
        let is_lame = answers == 0
            && rcode == Rcode::NoError as u16
            && header.flags & (flag::AUTHORITATIVE | flag::RECURSION_AVAILABLE) == 0;
        Ok(Self {
            rcode,
            credibility: match is_lame {
                false => Credibility::Valid,
                true if has_soa || authorities == 0 => Credibility::Lame,
                true => Credibility::Referral,
            },
            has_edns,
            authentic: header.flags & flag::AUTHENTIC_DATA != 0,
            counts: [answers, authorities, ttls.len() - answers - authorities].map(|count| count as u16),
            records,
            additional_at,
            ttls_at: ttls.iter().map(|(at, _)| *at).collect(),
            mentions: Mentions::read(message, question, &aliases, &additional_addresses),
            lifetime: ttls.iter().map(|(_, ttl)| *ttl).min().filter(|_| may_cache).unwrap_or(0),
        })
    }

    /// An error in place of an answer. It lasts one second, which damps retries (RFC 9520 §3.2).
    pub fn failure(rcode: Rcode) -> Self {
        let (records, ttls_at, mentions) = Default::default();
        Self {
            rcode: rcode as u16,
            authentic: false,
            counts: [0; 3],
            records,
            additional_at: 0,
            ttls_at,
            mentions,
            credibility: Credibility::Substitute,
            has_edns: false,
            lifetime: 1,
        }
    }

    /// In place of an answer that must not be passed on. It lasts as long as our own records.
    pub fn no_such_name() -> Self {
        Self { lifetime: RecordSet::TTL.into(), ..Self::failure(Rcode::NoSuchName) }
    }

    /// Whether its answer section has no record.
    pub fn is_empty(&self) -> bool {
        matches!(self.counts, [0, ..])
    }

    /// Whether it stands for an error.
    pub fn is_failure(&self) -> bool {
        self.rcode != Rcode::NoError as u16 && self.rcode != Rcode::NoSuchName as u16
    }

    /// Whether it leaves the client with nothing.
    pub fn is_negative(&self) -> bool {
        self.is_empty() || self.rcode == Rcode::NoSuchName as u16
    }

    /// Whether it says that the name has no record of any type. After an alias, NXDOMAIN speaks of the target (RFC 6604).
    pub fn denies_name(&self) -> bool {
        self.rcode == Rcode::NoSuchName as u16 && self.is_empty()
    }

    /// The name of which the question's is an alias.
    pub fn alias(&self) -> Option<WireName> {
        self.mentions.aliases().next()
    }

    /// The IPv4 and IPv6 addresses in its answer section.
    pub fn addresses(&self) -> impl Iterator<Item = &[u8]> {
        let [answers, ..] = self.counts;
        // A record's type and class come before its TTL, and its data's length after.
        self.ttls_at.iter().take(answers.into()).map(|at| usize::from(*at)).filter_map(|at| {
            word_at(&self.records, at.checked_sub(4)?).filter(|it| [kind::A, kind::AAAA].contains(it))?;
            self.records.get(at + 6..)?.get(..word_at(&self.records, at + 4)?.into())
        })
    }

    pub fn shares_address_with(&self, other: &Self) -> bool {
        self.addresses().any(|ours| other.addresses().any(|its| its == ours))
    }

    /// How long it may be reused.
    pub fn lifetime(&self) -> Duration {
        Duration::from_secs(self.lifetime.into())
    }

    /// The bytes that it holds on the heap.
    pub fn size(&self) -> usize {
        self.records.len() + 2 * self.ttls_at.len() + self.mentions.size()
    }
}

fn end_of_question(message: &[u8], question: &Question) -> Option<usize> {
    let name = WireName::read(message.get(HEADER..)?)?;
    let at = HEADER + name.as_bytes().len();
    let same = name == question.name && word_at(message, at)? == question.kind && word_at(message, at + 2)? == CLASS_IN;
    same.then_some(at + 4)
}
