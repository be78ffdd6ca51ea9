//! Renders the optional kinds among the inputs, each as an update of its previous self.

use serde_json::{Value, json};
use tombolo_api::{
    field::{ErrorKind, FieldPath},
    manifest::{Checked, Document},
    optional::OptionalKind,
};

use super::{Invalid, Rendered};
use crate::{
    options::{KINDS, check},
    output::tell,
    validate::report_findings,
};

type Input = (String, Document);

pub fn render(namespace: &str, new: &[Input], previous: Option<&[Input]>) -> Result<Vec<Rendered>, Invalid> {
    let mut all = Vec::new();
    for kind in KINDS {
        let old = in_force(kind, namespace, previous.unwrap_or_default())?;
        for checked in check(kind, namespace, new, &old) {
            report_findings(&checked);
            if checked.findings.errors.iter().any(|error| error.kind != ErrorKind::Unsafe) {
                return Err(Invalid);
            }
            let mut object = checked.defaulted.clone();
            let mut before = Vec::new();
            let is_earlier = |old: &&Document| old.is_meant_as(kind) && kind.key(&old.object, namespace) == checked.key;
            let earlier = old.iter().map(|(_, document)| document).find(is_earlier);
            if let Some(earlier) = earlier {
                before = objects_for(kind, &checked, earlier.object.clone(), [&old, new]).unwrap_or_default();
                json_patch::merge(&mut object, &json!({"metadata": {"uid": earlier.object.pointer("/metadata/uid")}}));
            }
            let say = |level: &str, text: &str| {
                let line = checked.document.line(&FieldPath::ROOT);
                tell(format_args!("{}:{line}: {level}{} {}: {text}", checked.file, checked.kind, checked.key));
            };
            let after = objects_for(kind, &checked, object, [new, &old]).inspect_err(|why| say("error: ", why));
            let (after, is_safe) = (after.map_err(|_| Invalid)?, checked.findings.errors.is_empty());
            match earlier {
                None if previous.is_none() => {}
                None => say("", "new"),
                Some(_) if !is_safe => say("", "unsafe, so the webhook would refuse it"),
                Some(_) => say("", if before == after { "no change" } else { "allowed" }),
            }
            all.push(Rendered { before, after, is_safe });
        }
    }
    Ok(all)
}

/// Of two manifests with one name, a kind finds the earlier in `around`.
fn objects_for(
    kind: &OptionalKind,
    checked: &Checked<'_>,
    mut object: Value,
    around: [&[Input]; 2],
) -> Result<Vec<Value>, String> {
    let namespace = Some(&checked.key.namespace).filter(|namespace| !namespace.is_empty());
    json_patch::merge(&mut object, &json!({"metadata": {"namespace": namespace}}));
    let others: Vec<_> = around.into_iter().flatten().map(|(_, document)| &document.object).collect();
    (kind.render)(&object, &others)
}

/// `old`, with each object of this kind as its controller has it: `status.applied`, or else its spec with defaults.
fn in_force(kind: &OptionalKind, namespace: &str, old: &[Input]) -> Result<Vec<Input>, Invalid> {
    let mut all: Vec<_> = old.iter().filter(|(_, document)| !document.is_meant_as(kind)).cloned().collect();
    for checked in check(kind, namespace, old, &[]) {
        let mut document = checked.document.clone();
        let applied = match document.object.pointer("/status/applied") {
            Some(applied) => applied.clone(),
            None if checked.findings.errors.is_empty() => checked.defaulted.get("spec").cloned().unwrap_or_default(),
            None if document.object.get("status").is_some() => continue,
            None => {
                report_findings(&checked);
                return Err(Invalid);
            }
        };
        json_patch::merge(&mut document.object, &json!({"spec": null}));
        json_patch::merge(&mut document.object, &json!({"spec": applied, "status": {"applied": applied}}));
        all.push((checked.file.to_owned(), document));
    }
    Ok(all)
}
