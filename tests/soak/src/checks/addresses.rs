//! No server address has two holders.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use crate::record::{Check, Finding};
use crate::topology::Slot;

/// The two pods of a pair both hold its addresses while they cannot hear each other, and until they have.
const ELECTION: Duration = Duration::from_secs(15);

/// Since when the pods of a pair have shared each address.
#[derive(Default)]
pub struct Overlaps(BTreeMap<IpAddr, Duration>);

impl Overlaps {
    /// `shared` has each address that several interfaces answered one probe for, and their pods.
    pub fn evaluate(
        &mut self,
        vlan: &str,
        shared: &BTreeMap<IpAddr, Vec<String>>,
        now: Duration,
        is_lossy: bool,
    ) -> Result<(), Finding> {
        self.0.retain(|address, _| shared.contains_key(address) && !is_lossy);
        for (address, pods) in shared {
            let is_pair = matches!(pods.as_slice(), [a, b] if a != b && Slot::of_pod(a).is_some_and(|it| Some(it) == Slot::of_pod(b)));
            let lasted = now - *self.0.entry(*address).or_insert(now);
            if !is_pair || lasted > ELECTION {
                let evidence =
                    format!("on VLAN {vlan}, {} have both answered for {address} for {lasted:.1?}", pods.join(" and "));
                return Err(Check::NoAddressHeldTwice.fails(evidence));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tombolo_api::value::Family;

    use super::*;
    use crate::topology::host;

    /// The first second at which it fails.
    fn first_failure(pods: [&str; 2], lossy_until: u64) -> Option<u64> {
        let (mut overlaps, shared) =
            (Overlaps::default(), [(host(Family::Ipv6, 2), pods.map(String::from).to_vec())].into());
        (0..60).find(|&second| {
            overlaps.evaluate("test", &shared, Duration::from_secs(second), second < lossy_until).is_err()
        })
    }

    #[test]
    fn any_overlap_fails_unless_it_is_within_a_pair() {
        assert_eq!(first_failure(["red-dataplane-0", "blue-dataplane-1"], 60), Some(0));
        assert_eq!(first_failure(["red-dataplane-0", "red-dataplane-0"], 60), Some(0));
        assert_eq!(first_failure(["02:00:00:00:00:01", "02:00:00:00:00:02"], 60), Some(0));
    }

    #[test]
    fn a_pair_must_agree_soon_after_its_packets_flow() {
        let pair = ["red-dataplane-0", "red-dataplane-1"];
        assert_eq!([0, 21, 60].map(|until| first_failure(pair, until)), [Some(16), Some(36), None]);
    }
}
