use crate::{
    field::{FieldPath, Findings, given},
    value::Malformed,
};

/// Parses a field that must be there. After an error the value is of no use, and no plan is made.
pub fn required<T: Default>(
    found: &mut Findings,
    path: &FieldPath,
    text: &Option<String>,
    about: &str,
    parser: impl FnOnce(&str) -> Result<T, Malformed>,
) -> T {
    if given(text).is_none() {
        found.required(path, about);
    }
    found.parse_optional(path, text, parser).unwrap_or_default()
}
