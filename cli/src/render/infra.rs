//! Renders the Infras among the inputs, each as an update of its previous self.

#![allow(clippy::indexing_slicing, reason = "a missing key of a `serde_json::Value` reads as null")]

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tombolo_api::{
    field::{ErrorKind, FieldPath},
    manifest::{Batch, Checked, Document},
    value::ObjectKey,
};
use tombolo_controller::{Preview, Scenery, Settings};

use super::{Invalid, Rendered};
use crate::{output::tell, validate::report_findings};

type Input = (String, Document);

pub fn render(
    namespace: &str,
    new: &[Input],
    previous: Option<&[Input]>,
    settings: &Settings,
) -> Result<Vec<Rendered>, Invalid> {
    let old = previous.unwrap_or_default();
    let in_force = in_force(namespace, old, new)?;
    let stored = |is_serving: bool| -> Vec<Input> {
        let store = |(file, document): &Input| {
            let mut document = document.clone();
            if let Some(infra) = document.infra(namespace).and_then(|infra| in_force.get(&infra.key)) {
                let status = json!({"applied": is_serving.then_some(&infra["spec"]), "pool": infra["status"]["pool"]});
                document.object = json!({"apiVersion": infra["apiVersion"], "kind": infra["kind"], "metadata": infra["metadata"], "spec": infra["spec"]});
                json_patch::merge(&mut document.object, &json!({"status": status}));
            }
            (file.clone(), document)
        };
        old.iter().map(store).collect()
    };
    // The first says whether each change is safe. The second has the defaults of an unsafe one too.
    let (serving, idle) = (stored(true), stored(false));
    let judged = Batch::new(namespace, new, &serving).check();
    let permitted = Batch::new(namespace, new, &idle).check();
    judged.iter().for_each(report_findings);
    if permitted.iter().any(|infra| !infra.findings.errors.is_empty()) {
        return Err(Invalid);
    }
    warn_of_what_is_left_out(new, &in_force, &judged);

    let (scenery_before, scenery) = (scenery(namespace, new, old), scenery(namespace, old, new));
    let render = |(judged, permitted): (&Checked<'_>, Checked<'_>)| {
        let say = |text: &str| tell(format_args!("{}:{}: {text}", judged.file, judged.document.line(&FieldPath::ROOT)));
        let key = &judged.key;
        let (mut infra, earlier) = (permitted.defaulted, in_force.get(key));
        let mut before = Preview::default();
        if let Some(earlier) = earlier {
            before = scenery_before.preview(earlier, namespace, &before, settings).unwrap_or_default();
            json_patch::merge(&mut infra, &json!({"metadata": {"uid": earlier["metadata"]["uid"]}}));
        }
        let after = scenery.preview(&infra, namespace, &before, settings).map_err(|why| {
            say(&format!("error: Infra {key}: {why}"));
            Invalid
        })?;
        after.warnings.iter().for_each(|warning| say(&format!("warning: Infra {key}: {warning}")));
        let is_safe = !judged.findings.has(ErrorKind::Unsafe);
        if previous.is_some() {
            say(&format!("Infra {key}: {}", verdict(earlier.map(|_| &before), &after, is_safe)));
        }
        Ok(Rendered { before: before.objects, after: after.objects, is_safe })
    };
    judged.iter().zip(permitted).map(render).collect()
}

fn verdict(before: Option<&Preview>, after: &Preview, is_safe: bool) -> &'static str {
    match before {
        None => "new",
        Some(_) if !is_safe => "unsafe, so the webhook would refuse it",
        Some(before) if before.objects == after.objects => "no change",
        Some(before) if after.replaces_pods_of(before) => "allowed, and replaces the data plane's pods",
        Some(_) => "safe, and replaces no pod",
    }
}

/// Where both have an object, that of `preferred` counts.
fn scenery<'a>(namespace: &str, others: &'a [Input], preferred: &'a [Input]) -> Scenery<'a> {
    Scenery::new(namespace, others.iter().chain(preferred).map(|(_, document)| &document.object))
}

/// The previous Infras with the specs that their data planes serve: `status.applied`, or else their own with defaults.
fn in_force(namespace: &str, old: &[Input], new: &[Input]) -> Result<BTreeMap<ObjectKey, Value>, Invalid> {
    let attachments: Vec<_> = new.iter().filter(|(_, document)| document.infra(namespace).is_none()).cloned().collect();
    let mut all = BTreeMap::new();
    for infra in Batch::new(namespace, old, &attachments).check() {
        let (mut object, applied) = (infra.defaulted.clone(), infra.document.object.pointer("/status/applied"));
        match (applied, object.get_mut("spec")) {
            (Some(applied), Some(spec)) => spec.clone_from(applied),
            _ if infra.findings.errors.is_empty() => {}
            // In a cluster, such an object is served by nothing, and so an edit of it strands nobody.
            _ if infra.document.object.get("status").is_some() => continue,
            _ => {
                report_findings(&infra);
                return Err(Invalid);
            }
        }
        all.insert(infra.key, object);
    }
    Ok(all)
}

fn warn_of_what_is_left_out(new: &[Input], in_force: &BTreeMap<ObjectKey, Value>, judged: &[Checked<'_>]) {
    let others: Vec<_> = in_force.keys().filter(|key| judged.iter().all(|infra| infra.key != **key)).collect();
    if let Some(first) = others.first() {
        tell(format_args!(
            "warning: {} Infras, such as {first}, are only in --previous, and are taken to stay",
            others.len()
        ));
    }
    if new.iter().any(|(_, document)| matches!(document.kind(), "HostedCluster" | "VirtualMachineInstance")) {
        tell("warning: the names, routes and leases that HostedClusters and VMs add are not rendered");
    }
}
