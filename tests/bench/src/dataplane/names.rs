//! The names that the DNS servers are asked for. Each has its answer in its digits.

use std::net::Ipv4Addr;

pub const CACHED: usize = 1000;

/// What each server has of its own.
pub fn local() -> Vec<(String, Ipv4Addr)> {
    (0..100).map(|index| with_address(format!("host-{index:04}.example.com"))).collect()
}

pub fn remote() -> Vec<(String, Ipv4Addr)> {
    (1000..1000 + CACHED).map(|index| with_address(format!("name-{index:04}.example.net"))).collect()
}

fn with_address(name: String) -> (String, Ipv4Addr) {
    let address = address_for(&query(&name));
    (name, address)
}

pub fn query(name: &str) -> Vec<u8> {
    let mut bytes = vec![0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in name.split('.') {
        bytes.push(label.len() as u8);
        bytes.extend(label.bytes());
    }
    bytes.extend([0, 0, 1, 0, 1]);
    bytes
}

fn address_for(query: &[u8]) -> Ipv4Addr {
    let digits = query.get(18..22).unwrap_or_default();
    Ipv4Addr::from(0xc612_0000 + digits.iter().fold(0, |sum, digit| sum * 10 + u32::from(digit & 0xf)))
}

/// Writes the right answer into `reply`.
pub fn answer(query: &[u8], reply: &mut Vec<u8>) -> Option<()> {
    let (header, rest) = query.split_at_checked(12)?;
    let question = rest.get(..rest.iter().position(|byte| *byte == 0)? + 5)?;
    let (flags_and_counts, record) = ([0x81, 0x80, 0, 1, 0, 1, 0, 0, 0, 0], [0xc0, 12, 0, 1, 0, 1, 0, 0, 14, 16, 0, 4]);
    reply.clear();
    for part in [header.get(..2)?, &flags_and_counts, question, &record, &address_for(query).octets()] {
        reply.extend_from_slice(part);
    }
    Some(())
}
