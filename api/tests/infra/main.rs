//! The admission rules, beyond the cases of `tests/cases/admission.yaml`.
#![cfg(test)]

mod attachments;
mod changes;
mod conflicts;
mod hosted;
mod messages;
mod plans;
mod properties;
mod rules;
mod scene;
mod size;
mod updates;
