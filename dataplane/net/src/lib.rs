//! What the three servers have in common.

mod endpoint;
mod listeners;
mod names;
pub mod neighbours;
mod shares;
pub mod socket_options;
mod tally;

pub use endpoint::{Devices, Endpoint, ListenError, ListenFailure, Side, Transport};
pub use listeners::{Listeners, accept};
pub use names::{NameTable, WireName};
pub use shares::{Exhausted, Quota, Share, Shares, Source};
pub use tally::{Label, Tally};
