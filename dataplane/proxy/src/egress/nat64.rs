//! The prefixes of the site's NAT64 gateways, which its DNS64 gives away in its answer for one name (RFC 7050).

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use ipnet::Ipv6Net;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    task::spawn_blocking,
    time::{Instant, timeout_at},
};

use crate::{Limits, Lookup};

const NAME: &str = "ipv4only.arpa";
/// All that the name has.
const WELL_KNOWN: [Ipv4Addr; 2] = [Ipv4Addr::new(192, 0, 0, 170), Ipv4Addr::new(192, 0, 0, 171)];
const LENGTHS: [u8; 6] = [32, 40, 48, 56, 64, 96];

/// The IPv4 address after a prefix of this length. Bits 64 to 71 are never part of it (RFC 6052 section 2.2).
pub fn extract(address: Ipv6Addr, length: u8) -> Ipv4Addr {
    let octets = address.octets().into_iter().enumerate().skip(usize::from(length / 8)).filter(|(at, _)| *at != 8);
    Ipv4Addr::from_bits(octets.take(4).fold(0, |bits, (_, octet)| bits << 8 | u32::from(octet)))
}

/// A prefix may hold a well-known address by chance. Both readings then count, which only refuses more.
fn prefixes(answer: &[IpAddr]) -> Arc<[Ipv6Net]> {
    let ipv6 = answer.iter().filter_map(|it| if let IpAddr::V6(it) = it { Some(*it) } else { None });
    let readings = ipv6.flat_map(|address| LENGTHS.map(|length| (address, length)));
    let fitting = readings.filter(|(address, length)| WELL_KNOWN.contains(&extract(*address, *length)));
    fitting.filter_map(|(address, length)| Some(Ipv6Net::new(address, length).ok()?.trunc())).collect()
}

#[derive(Default)]
struct Known {
    /// `None` until the first lookup has ended.
    prefixes: Option<Arc<[Ipv6Net]>>,
    /// `None` while a lookup runs.
    until: Option<Instant>,
}

pub struct Nat64 {
    lookup: Lookup,
    /// How long an answer counts, and how long one is waited for.
    refresh: Duration,
    wait: Duration,
    known: watch::Sender<Known>,
    /// When the last lookup began.
    asked: Mutex<Option<Instant>>,
}

impl Nat64 {
    pub fn new(lookup: Lookup, Limits { refresh, attempt, .. }: Limits) -> Self {
        Self { lookup, refresh, wait: attempt, known: watch::Sender::default(), asked: Mutex::default() }
    }

    /// `None` while nothing is known. A lookup that fails or is slow leaves what was known.
    pub async fn prefixes(&self) -> Option<Arc<[Ipv6Net]>> {
        let (mut known, asked) = (self.known.subscribe(), self.ask_if_due());
        let _ = timeout_at(asked + self.wait, known.wait_for(|it| it.until.is_some())).await;
        self.known.borrow().prefixes.clone()
    }

    fn ask_if_due(&self) -> Instant {
        let (mut asked, now) = (self.asked.lock(), Instant::now());
        if let Some(asked) = asked.filter(|_| self.known.borrow().until.is_none_or(|until| now < until)) {
            return asked;
        }
        self.known.send_modify(|known| known.until = None);
        let (lookup, known, refresh) = (self.lookup.clone(), self.known.clone(), self.refresh);
        spawn_blocking(move || {
            let found = NAME.parse().ok().and_then(|name| lookup(&name).ok()).map(|answer| prefixes(&answer));
            known.send_modify(|known| {
                known.prefixes = found.filter(|it| !it.is_empty()).or(known.prefixes.take()).or(Some(Arc::default()));
                known.until = Some(Instant::now() + refresh);
            });
        });
        *asked.insert(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_of_each_length_is_found_and_read() {
        for (prefix, answer, translated) in [
            ("2001:db8::/32", "2001:db8:c000:aa::", "2001:db8:a01:203::"),
            ("2001:db8:700::/40", "2001:db8:7c0:0:ab::", "2001:db8:70a:102:3::"),
            ("2001:db8:7::/48", "2001:db8:7:c000:0:aa00::", "2001:db8:7:a01:2:300::"),
            ("2001:db8:7:800::/56", "2001:db8:7:8c0:0:aa::", "2001:db8:7:80a:1:203::"),
            ("2001:db8:7:8::/64", "2001:db8:7:8:c0:0:aa00:0", "2001:db8:7:8:ff0a:102:300:9"),
            ("2001:db8:7:8::/96", "2001:db8:7:8::192.0.0.171", "2001:db8:7:8::10.1.2.3"),
        ] {
            let prefix: Ipv6Net = prefix.parse().unwrap();
            assert_eq!(*prefixes(&[WELL_KNOWN[0].into(), answer.parse().unwrap()]), [prefix]);
            assert_eq!(extract(translated.parse().unwrap(), prefix.prefix_len()), Ipv4Addr::new(10, 1, 2, 3));
        }
    }
}
