//! The kernel's side of the VLAN interface.

mod announce;
mod floating;
mod forwarding;
mod interface;
mod link;
pub mod ndp;
mod prober;
mod sysctl;

pub use announce::{announce, mention};
pub use floating::Floating;
pub use forwarding::Forwarding;
pub use interface::Interface;
pub use link::Link;
pub use prober::Prober;
pub use sysctl::{accepts_routes, is_on, no_ipv6};
