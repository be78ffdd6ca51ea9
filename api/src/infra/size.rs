//! Whether a spec can be stored, together with what the controller writes of it.

use super::{Admission, InfraSpec, paths};
use crate::{
    field::{ErrorKind, FieldError},
    grant::Reference,
    value::ObjectKey,
};

/// etcd takes 1.5 MiB. Annotations may have 256 KiB of that, and 64 KiB is left for the rest of metadata and status.
const ROOM: usize = (1536 - 256 - 64) << 10;

/// What the controller allows on top. An attachment that is found late makes the spec and each grant longer.
pub(super) const LATE_DEFAULTS: usize = 20 << 10;

/// The object holds its spec twice, once as `status.applied`, and a grant for each reference. A spec that passes also
/// fits the configuration's ConfigMap, with room for VMs.
pub(super) fn check(admission: &mut Admission, applied: Option<&InfraSpec>, key: &ObjectKey, slack: usize) {
    let Admission { spec, draft: plan, findings: found, .. } = admission;
    let references =
        plan.iter().flat_map(|plan| Reference::all(plan, &key.namespace).into_iter().map(move |it| (plan, it)));
    let grants: usize = references.map(|(plan, (_, it))| it.grant(&plan.attachment).len() + r#""","#.len()).sum();
    let (size, limit) = (stored_size(spec), ROOM.saturating_sub(grants) / 2 + slack);
    // What is served has been stored.
    if size > limit && applied.is_none_or(|applied| size > stored_size(applied)) {
        let detail = format!(
            "takes {size} bytes as JSON, with its defaults, and at most {limit} can be stored beside its status; \
             shorten the records, reservations or routes, with wildcards for example"
        );
        found.errors.push(FieldError::new(ErrorKind::TooMany, &paths::SPEC, detail));
    }
}

/// As the API server writes it, with six bytes for each of a few characters.
fn stored_size(spec: &InfraSpec) -> usize {
    let text = serde_json::to_string(spec).unwrap_or_default();
    let escaped = text.chars().filter(|c| matches!(c, '<' | '>' | '&' | '\u{2028}' | '\u{2029}'));
    text.len() + escaped.map(|c| r"\u0000".len() - c.len_utf8()).sum::<usize>()
}
