//! `tombolo status` and `tombolo leases`.
//!
//! ```text
//! API server ─▶ gather ─▶ Evidence ─▶ judge ─▶ Diagnosis ─▶ print, or JSON
//! ```
//!
//! Only `read` does I/O with the cluster. It gets and lists, and dials no pod.

mod evidence;
mod gather;
mod hosted;
mod judge;
pub mod leases;
pub mod print;
mod read;
#[cfg(test)]
mod tests;
mod verdict;

pub use gather::{gather, gather_fleet};
pub use hosted::without_infra;
pub use judge::{judge, judge_fleet};
pub use read::Reader;
pub use verdict::State;
