//! A router advertisement sends VMs to DHCPv6 and gives them the prefix, and never a default route.

use std::net::IpAddr;

use tombolo_api::value::Family;

use crate::record::{Check, Finding};
use crate::topology::{Slot, host};

const MANAGED: u8 = 0x80;
const PREFIX_OPTION: u8 = 3;
const ON_LINK: u8 = 0x80;
const AUTONOMOUS: u8 = 0x40;

/// `message` is the ICMPv6 message (RFC 4861, 4.2).
pub fn evaluate(message: &[u8], vlan: &str) -> Result<(), Finding> {
    let fault = match message {
        _ if !Slot::all().any(|slot| slot.vlan == vlan && slot.advertises()) => "was asked for by no spec",
        [_, _, _, _, _, flags, ..] if flags & MANAGED == 0 => "lacks the managed flag",
        [_, _, _, _, _, _, high, low, ..] if [*high, *low] != [0, 0] => "gives a default route",
        _ if prefixes(message.get(16..).unwrap_or_default()) != [(host(Family::Ipv6, 0), 64, ON_LINK)] => {
            "has not just our prefix, on the link and not autonomous"
        }
        _ => return Ok(()),
    };
    Err(Check::RightAnswer.fails(format!("on VLAN {vlan}, a router advertisement {fault}: {message:02x?}")))
}

/// Each with its length and its flags.
fn prefixes(mut options: &[u8]) -> Vec<(IpAddr, u8, u8)> {
    let mut prefixes = Vec::new();
    while let [_, words @ (1..), ..] = options
        && let Some((option, rest)) = options.split_at_checked(usize::from(*words) * 8)
    {
        if let ([PREFIX_OPTION, _, length, flags, ..], Some(prefix)) = (option, option.last_chunk::<16>()) {
            prefixes.push((IpAddr::from(*prefix), *length, flags & (ON_LINK | AUTONOMOUS)));
        }
        options = rest;
    }
    prefixes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topology::{IPV6_ONLY, STEADY};

    #[test]
    fn a_default_route_a_missing_flag_and_another_prefix_are_wrong() {
        let (head, prefix) = ([134, 0, 0, 0, 64, MANAGED], [PREFIX_OPTION, 4, 64, ON_LINK]);
        let right = [&head[..], &[0; 10], &prefix, &[0; 12], &[0xfd, 0, 1, 0], &[0; 12]].concat();
        assert_eq!(evaluate(&right, IPV6_ONLY.vlan), Ok(()));
        assert!(evaluate(&right, STEADY.vlan).is_err());
        for (index, byte) in [(5, 0), (7, 30), (16, 25), (19, ON_LINK | AUTONOMOUS), (34, 2)] {
            let mut wrong = right.clone();
            wrong[index] = byte;
            assert!(evaluate(&wrong, IPV6_ONLY.vlan).is_err(), "byte {index}");
        }
    }
}
