//! The other names that an upstream's answer speaks of, any of which may be ours.

use tombolo_net::WireName;

use super::{
    Answer, CLASS_IN, HEADER, Question, RecordSet, kind, put_words,
    record::{POINTER, name_at},
};

/// Resolvers give up on far shorter chains. It also keeps each name of a chain within a pointer's reach.
pub(super) const MAX_ALIASES: usize = 32;

/// A CNAME record in a message.
pub(super) struct AliasRecord {
    pub owner_at: usize,
    pub target_at: usize,
    pub ttl: u32,
}

#[derive(Debug, Default)]
pub struct Mentions {
    /// The chain of CNAME records from the question on: each one's target and TTL.
    aliases: Box<[(Box<[u8]>, u32)]>,
    /// The names whose addresses are in the additional section.
    additional: Box<[Box<[u8]>]>,
}

impl Mentions {
    /// The records need not be in the order of the chain.
    pub(super) fn read(message: &[u8], question: &Question, records: &[AliasRecord], additional_at: &[usize]) -> Self {
        let read = |it: &AliasRecord| Some((name_at(message, it.owner_at)?, name_at(message, it.target_at)?, it.ttl));
        let mut unused: Vec<_> = records.iter().filter_map(read).collect();
        let (mut aliases, mut name) = (Vec::new(), question.name.clone());
        while let Some(index) = unused.iter().position(|(owner, ..)| *owner == name) {
            let (_, target, ttl) = unused.swap_remove(index);
            aliases.push((target.as_bytes().into(), ttl));
            name = target;
        }
        let owners = additional_at.iter().filter_map(|at| name_at(message, *at));
        let mut additional: Vec<Box<[u8]>> = owners.map(|name| name.as_bytes().into()).collect();
        additional.sort_unstable();
        additional.dedup();
        Self { aliases: aliases.into(), additional: additional.into() }
    }

    /// Where the question leads, step by step.
    pub fn aliases(&self) -> impl Iterator<Item = WireName> {
        self.aliases.iter().map_while(|(target, _)| WireName::read(target))
    }

    pub fn additional(&self) -> impl Iterator<Item = WireName> {
        self.additional.iter().map_while(|name| WireName::read(name))
    }

    /// The bytes that it holds on the heap.
    pub(super) fn size(&self) -> usize {
        const SLOT_AND_MALLOC_HEADER: usize = 40;
        let names = self.aliases.iter().map(|(target, _)| target).chain(&self.additional);
        names.map(|name| SLOT_AND_MALLOC_HEADER + name.len()).sum()
    }
}

/// The first `links` aliases of `answer`, then `ours` under the last target. `start` is their place in the reply.
pub(super) fn chain(answer: &Answer, links: usize, age: u32, ours: &RecordSet, start: usize) -> RecordSet {
    let (mut set, mut owner) = (RecordSet::default(), POINTER | HEADER as u16);
    for (target, ttl) in answer.mentions.aliases.iter().take(links) {
        let ttl = ttl.saturating_sub(age);
        put_words(&mut set.bytes, [owner, kind::CNAME, CLASS_IN, (ttl >> 16) as u16, ttl as u16, target.len() as u16]);
        owner = POINTER | (start + set.bytes.len()) as u16;
        set.bytes.extend_from_slice(target);
        set.count += 1;
    }
    for record in ours.without_owners() {
        put_words(&mut set.bytes, [owner]);
        set.bytes.extend_from_slice(record);
        set.count += 1;
    }
    set
}
