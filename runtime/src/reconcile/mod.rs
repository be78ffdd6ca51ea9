//! What the controllers of all kinds share. [`driver`] runs one.

mod child;
pub mod children;
mod drift;
pub mod driver;
pub mod events;
pub mod leader;
pub mod metrics;
pub mod owner;
pub mod pods;
pub mod queue;
pub mod triggers;
pub mod writer;
