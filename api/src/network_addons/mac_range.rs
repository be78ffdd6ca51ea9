//! The range that KubeMacPool hands out.

use std::fmt;

use crate::{
    field::{FieldPath, Findings, given},
    network_addons::types::KubeMacPool,
    value::Mac,
};

const START: FieldPath = FieldPath::new("spec.kubeMacPool.rangeStart");
const END: FieldPath = FieldPath::new("spec.kubeMacPool.rangeEnd");

/// Both ends are unicast addresses, and the start is the lower.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MacRange {
    pub start: Mac,
    pub end: Mac,
}

impl KubeMacPool {
    pub fn has_range(&self) -> bool {
        given(&self.range_start).or(given(&self.range_end)).is_some()
    }

    /// Locally administered, and unlikely to be another cluster's on the same VLAN.
    pub fn at_random(seed: u64) -> Self {
        let [.., a, b] = seed.to_be_bytes();
        let end = |rest| Some(format!("02:{a:02X}:{b:02X}:{rest}"));
        Self { range_start: end("00:00:00"), range_end: end("FF:FF:FF") }
    }
}

impl MacRange {
    pub fn check(pool: &KubeMacPool, found: &mut Findings) -> Option<Self> {
        let mut read = |path, text: &Option<String>| {
            if given(text).is_none() {
                found.required(path, "give both ends of the range, or neither for a random one");
            }
            found.parse_optional(path, text, str::parse::<Mac>)
        };
        let (start, bound) = (read(&START, &pool.range_start), read(&END, &pool.range_end));
        if let Some(Mac([first, rest @ ..])) = start.filter(|start| !start.is_unicast()) {
            let [b, c, d, e, f] = rest;
            let usable = Mac([first & !1 | 2, b, c, d, e, f]);
            found.invalid(
                &START,
                &pool.range_start,
                format!("no network card can have this address; {usable} would do"),
            );
            return None;
        }
        let (start, bound) = start.zip(bound)?;
        let end = highest_unicast(bound);
        if end <= start {
            found.invalid(&END, &pool.range_end, format!("must be above the start, {start}"));
            return None;
        }
        if end != bound {
            found.warn(&END, format!("{bound} is a multicast address, so the range ends at {end}"));
        }
        Some(Self { start, end })
    }
}

/// The lowest bit of the first octet marks a group address.
fn highest_unicast(bound: Mac) -> Mac {
    match bound.0 {
        [first, ..] if first & 1 == 1 => Mac([first - 1, 0xff, 0xff, 0xff, 0xff, 0xff]),
        _ => bound,
    }
}

impl fmt::Display for MacRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.start, self.end)
    }
}
