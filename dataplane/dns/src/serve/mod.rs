//! The sockets that clients talk to.

mod helper;
mod outlet;
pub mod tcp;
pub mod udp;

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio_util::sync::CancellationToken;
use tombolo_net::Shares;

use crate::{forward::Context, responder::Responder};

/// What every socket works with.
pub struct Shared {
    pub context: Arc<Context>,
    pub responder: ArcSwap<Responder>,
    pub connections: Shares,
    /// Ends open connections.
    pub shutdown: CancellationToken,
}
