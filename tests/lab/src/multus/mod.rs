//! A stand-in for Multus, which no distribution packages.
//!
//! It follows the Network Plumbing Working Group's specification: it reads the pod's annotation, loads each
//! NetworkAttachmentDefinition, calls the real CNI plugins and publishes `network-status`.

mod delegate;
pub(crate) mod selection;

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use self::delegate::Delegate;
use self::selection::Selection;
use crate::layout::{read, write};
use crate::node::openshift::RESTRICTED_FORWARDING;
use crate::{Netns, api, cni};

pub(crate) fn add() -> Result<Value> {
    let config: Value = serde_json::from_reader(io::stdin())?;
    let (path, pod) = cni::pod().context("Multus: error getting pod")?;
    let [namespace, name, uid] = ["namespace", "name", "uid"].map(|it| api::text(&pod, &format!("/metadata/{it}")));
    let id = format!("{namespace}/{name}/{uid}");

    let pod_network = config.pointer("/delegates/0").context("Multus: no default network is configured")?;
    let mut delegates = vec![Delegate::pod_network(pod_network, &env::var("CNI_IFNAME")?)?];
    let permitted = |selection| check_namespace(&selection, namespace, &config).and_then(|()| load(selection));
    let attachments = selection::of(&pod).and_then(|all| all.into_iter().map(permitted).collect());
    delegates.extend::<Vec<_>>(attachments.with_context(|| format!("Multus: [{id}]: error loading k8s delegates"))?);

    // A pod inherits this from its node. Here it would inherit the host's value.
    let forwarding = if Path::new(RESTRICTED_FORWARDING).exists() { "0" } else { "1" };
    Netns::at(env::var("CNI_NETNS")?).enter(|| write("/proc/sys/net/ipv4/ip_forward", forwarding))?;

    // The runtime follows a failed ADD with a DEL, which undoes whatever is on record.
    let mut added = Vec::new();
    for mut delegate in delegates {
        let outcome = delegate
            .add()
            .with_context(|| format!("[{id}:{0}]: error adding container to network \"{0}\"", delegate.network_name()));
        added.push(delegate);
        write(record()?, serde_json::to_string(&added)?)?;
        outcome?;
    }

    let status = serde_json::to_string_pretty(&Vec::from_iter(added.iter().map(Delegate::status)))?;
    let patch = json!({"metadata": {"annotations": {"k8s.v1.cni.cncf.io/network-status": status}}});
    api::merge_patch(&format!("{path}/status"), &patch)
        .with_context(|| format!("Multus: [{id}]: error setting the networks status"))?;
    added.into_iter().next().and_then(Delegate::into_result).context("the default network gave no result")
}

/// Works from the record alone: by now the pod and its attachments may be gone from the API.
pub(crate) fn delete() -> Result<()> {
    let record = record()?;
    if !record.exists() {
        return Ok(());
    }
    let added: Vec<Delegate> = serde_json::from_str(&read(&record)?)?;
    let failures: Vec<_> = added.iter().rev().filter_map(|delegate| delegate.delete().err()).collect();
    // Even after a failure, so that the runtime's next try succeeds and the pod can go.
    fs::remove_file(record)?;
    failures.into_iter().next().map_or(Ok(()), Err)
}

fn check_namespace(selection: &Selection, home: &str, config: &Value) -> Result<()> {
    let target = selection.namespace.as_str();
    let is_global = api::text(config, "/globalNamespaces").split(',').any(|global| global == target);
    ensure!(
        config.get("namespaceIsolation") != Some(&json!(true)) || target == home || is_global,
        "namespace isolation enabled: a pod in {home} may not use an attachment of {target}"
    );
    Ok(())
}

fn load(selection: Selection) -> Result<Delegate> {
    let Selection { name, namespace, .. } = &selection;
    let Some(attachment) = api::find(&selection.path())? else {
        bail!("cannot find a network-attachment-definition ({name}) in namespace ({namespace})");
    };
    let config = serde_json::from_str(api::text(&attachment, "/spec/config"))
        .with_context(|| format!("the config of {namespace}/{name} is not JSON"))?;
    Delegate::attachment(&config, selection)
}

fn record() -> Result<PathBuf> {
    Ok(Path::new("/var/lib/cni/multus").join(env::var("CNI_CONTAINERID")?))
}
