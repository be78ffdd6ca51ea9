//! The fields that go into the pods' spec.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    field::Findings,
    placement::{
        plan::interface_of,
        spec::{Amount, SPEC, Spec},
    },
    value::{Malformed, millis, parse_label_key, parse_object_name},
};

pub fn attachments(spec: &Spec, found: &mut Findings) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for (path, name) in
        found.parse_each(&SPEC.child("networkAttachments"), &spec.network_attachments, 32, parse_attachment)
    {
        match names.iter().find(|earlier| interface_of(earlier) == interface_of(&name)) {
            Some(earlier) if *earlier == name => found.duplicate(&path, &name, "is listed twice"),
            Some(earlier) => {
                found.invalid(
                    &path,
                    &name,
                    format!("shares its first 15 characters, and so its interface, with {earlier}"),
                );
            }
            None => names.push(name),
        }
    }
    names
}

fn parse_attachment(text: &str) -> Result<String, Malformed> {
    match text {
        "eth0" | "lo" => {
            Malformed::because("the interface is named after the attachment, and a pod has that one already")
        }
        _ if text.contains('/') => Malformed::because("must be in this namespace; write its name alone"),
        _ => parse_object_name(text),
    }
}

/// As a container has them.
pub fn resources(spec: &Spec, found: &mut Findings) -> Value {
    let (path, given) = (SPEC.child("resources"), spec.resources.clone().unwrap_or_default());
    let [limits, requests] = [("limits", given.limits), ("requests", given.requests)].map(|(side, amounts)| {
        let check = |(name, Amount(amount)): (String, Amount)| {
            let text = amount.as_str().map_or_else(|| amount.to_string(), str::to_owned);
            let is_known = ["cpu", "memory", "ephemeral-storage"].contains(&&*name) || name.starts_with("hugepages-");
            if parse_label_key(&name).is_err() || !(is_known || name.contains('/')) {
                found.invalid(&path.child(side), &name, "not a resource such as cpu, memory or example.com/card");
            }
            if millis(&text).is_none() || amount.is_f64() {
                found.invalid(&path.child(side).key(&name), &amount, "not a quantity such as 2, 500m or 512Mi");
            }
            (name, text)
        };
        amounts.into_iter().flatten().map(check).collect::<BTreeMap<_, _>>()
    });
    for (name, request) in &requests {
        let Some(limit) = limits.get(name) else { continue };
        if millis(request).zip(millis(limit)).is_some_and(|(request, limit)| request > limit) {
            found.invalid(&path.child("requests").key(name), request, format!("must be at most the limit, {limit}"));
        }
    }
    json!({"limits": limits, "requests": requests})
}
