//! Enforces NetworkPolicy on a node. Its pods are routed, so one nftables chain sees all their traffic, after
//! kube-proxy has put a pod's address in place of a Service's.

mod ruleset;

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, WatchEvent};
use k8s_openapi::{List, ListableResource, Metadata};
use serde::de::DeserializeOwned;

use self::ruleset::Cluster;
use crate::{Cmd, api};

/// The pause after a watch has failed.
const RETRY: Duration = Duration::from_millis(250);

type Edit = Box<dyn FnOnce(&mut Cluster) + Send>;

pub(crate) fn enforce() -> Result<i32> {
    let (sender, edits) = mpsc::channel();
    follow("/api/v1/pods", |cluster| &mut cluster.pods, sender.clone());
    follow("/api/v1/namespaces", |cluster| &mut cluster.namespaces, sender.clone());
    follow("/apis/networking.k8s.io/v1/networkpolicies", |cluster| &mut cluster.policies, sender);

    let (mut cluster, mut loaded) = (Cluster::default(), String::new());
    while let Ok(first) = edits.recv() {
        [first].into_iter().chain(edits.try_iter()).for_each(|edit| edit(&mut cluster));
        let wanted = cluster.ruleset();
        if wanted != loaded {
            match Cmd::line("nft --file -").stdin(&wanted).run() {
                Ok(_) => loaded = wanted,
                Err(error) => eprintln!("{error:#}"),
            }
        }
    }
    Ok(1)
}

/// Keeps one of the cluster's maps, which go by UID, equal to a collection.
fn follow<T>(path: &'static str, map: fn(&mut Cluster) -> &mut BTreeMap<String, T>, edits: Sender<Edit>)
where
    T: ListableResource + Metadata<Ty = ObjectMeta> + DeserializeOwned + Send + 'static,
{
    let uid = |object: &T| object.metadata().uid.clone().unwrap_or_default();
    let send = move |edit: Edit| drop(edits.send(edit));
    let watch = move || -> Result<()> {
        let list: List<T> = serde_json::from_value(api::get(path)?)?;
        let events = api::watch(path, &list.metadata.resource_version.unwrap_or_default())?;
        send(Box::new(move |cluster| *map(cluster) = list.items.into_iter().map(|it| (uid(&it), it)).collect()));
        for event in events {
            match serde_json::from_str(&event)? {
                WatchEvent::Added(it) | WatchEvent::Modified(it) => {
                    send(Box::new(move |cluster| drop(map(cluster).insert(uid(&it), it))));
                }
                WatchEvent::Deleted(it) => send(Box::new(move |cluster| drop(map(cluster).remove(&uid(&it))))),
                _ => break,
            }
        }
        Ok(())
    };
    thread::spawn(move || {
        loop {
            if let Err(error) = watch() {
                eprintln!("watching {path}: {error:#}");
            }
            thread::sleep(RETRY);
        }
    });
}
