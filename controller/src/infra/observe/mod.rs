//! Reads the cluster: the data plane as it is, and the objects of others that an Infra depends on.

mod caches;
mod dataplane;
mod inputs;
mod lookup;
mod pod;
mod policies;
mod projections;
mod reloads;

pub use caches::{Caches, Dependency, Queues, Triggered, Triggers};
pub use dataplane::{Member, ObservedState};
pub use inputs::render_inputs;
pub use lookup::CachedLookup;
pub use policies::{Isolated, Policy, isolated};
pub use projections::{Allowlist, KONNECTIVITY_ROUTE};
pub use reloads::Reloads;
