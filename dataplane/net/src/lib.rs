//! What the three servers have in common.

mod counters;
mod endpoint;
mod listeners;
mod names;
pub mod neighbours;
mod quota;
pub mod socket_options;

pub use counters::{Counters, Label};
pub use endpoint::{Devices, Endpoint, ListenError, ListenFailure, Side, Transport};
pub use listeners::{Listeners, accept};
pub use names::{NameTable, WireName};
pub use quota::{Exhausted, Permit, Quota, QuotaTracker, Source};
