//! How an unsafe change is refused, and the token that permits it. Each kind says which changes those are.

use serde::Serialize;

use crate::{
    dataplane::short_hash,
    field::{ErrorKind, FieldError, FieldPath},
};

/// Set to the token that a denial prints, it permits that one change.
pub const OVERRIDE_ANNOTATION: &str = "hostedcluster.densityops.com/allow-disruption";

/// A hash of the applied and the new guarded fields, so that left in place it permits no other change.
pub fn token(guarded: impl Serialize) -> String {
    // It starts with a letter, or YAML could read it as a number.
    format!("d{}", short_hash(serde_json::to_string(&guarded).unwrap_or_default().as_bytes()))
}

pub fn refusal(path: &FieldPath, change: &str, breaks: &str, token: &str) -> FieldError {
    let detail =
        format!("{change} is unsafe: {breaks}; to go ahead anyway, set the annotation {OVERRIDE_ANNOTATION}={token}");
    FieldError::new(ErrorKind::Unsafe, path, detail)
}
