//! ActiveStandby: two pods settle on the VLAN itself which of them holds the addresses, so that a failover needs no
//! API server. `machine` decides, with no I/O; `elector` gives it a socket and a clock, and carries its decisions out.

mod advert;
mod elector;
mod liveness;
mod machine;
mod metrics;
mod peers;
#[cfg(test)]
mod scenarios;
#[cfg(test)]
mod simulation;

use std::time::Duration;

pub use advert::{Key, Role, fuzz};
pub use elector::{Candidacy, ElectionState, Elector};
pub use liveness::Liveness;

/// Between adverts.
const INTERVAL: Duration = Duration::from_millis(200);
/// A peer is gone when the last of our adverts that it answered is this old.
const SILENCE: Duration = Duration::from_millis(2200);
/// A holder that has not run for this long no longer serves. It is less than `SILENCE` by more than a round of
/// adverts, so the holder has stopped before its peer starts.
const HOLD: Duration = Duration::from_millis(1500);
/// The `valid_lft` of the addresses, after which the kernel takes them from a holder that is frozen or dead.
const ADDRESS_LIFETIME: Duration = Duration::from_secs(2);
