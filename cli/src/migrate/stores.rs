//! Where leases are read and written during a move: oooi's log, a note of our own, and the ledger.

use anyhow::{Context, Result, anyhow, ensure};
use futures::AsyncReadExt;
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Pod};
use kube::{
    Api,
    api::{LogParams, Patch},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tombolo_api::{dataplane::LEDGER_KEY, value::ObjectKey};
use tombolo_dhcp::{Inheritance, Listing};
use tombolo_runtime::cluster::{PART_LABEL, kinds::CONFIG_MAP};

use crate::migrate::{leases::Holders, scene::plainly, site::Site};

/// The log of a pod's DHCP server, after that of its previous run if there was one.
pub async fn read_log(site: &Site<'_>, pod: &str) -> Result<String> {
    let api: Api<Pod> = Api::namespaced(site.options.client.clone(), &site.owner.key.namespace);
    let read = async |previous| {
        let params = LogParams { container: Some("dhcp-server".to_owned()), previous, ..Default::default() };
        let mut bytes = Vec::new();
        Box::pin(api.log_stream(pod, &params).await.map_err(plainly)?).read_to_end(&mut bytes).await?;
        anyhow::Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    Ok(format!("{}\n{}", read(true).await.unwrap_or_default(), read(false).await?))
}

/// The note outlasts oooi's pod, and so its log, should the move be cut short. It also says what oooi knows.
fn note_name(site: &Site<'_>) -> String {
    format!("{}-oooi-leases", site.names.base)
}

pub async fn read_note(site: &Site<'_>) -> Result<Holders> {
    let name = note_name(site);
    let data = &own_config_map(site, &name).await?["data"];
    let holders = Option::<Holders>::deserialize(data).with_context(|| {
        format!("ConfigMap {name} must map IPv4 addresses to MAC addresses; correct it or delete it")
    })?;
    Ok(holders.unwrap_or_default())
}

pub async fn write_note(site: &Site<'_>, holders: &Holders) -> Result<()> {
    // With the labels of its own children, the controller would prune it.
    write(site, &note_name(site), &json!({"metadata": {"labels": null}, "data": holders})).await
}

#[derive(Default)]
pub struct Ledger {
    pub shards: u32,
    pub holders: Holders,
}

/// It exists if tombolo has served this Infra before, or a move was cut short.
pub async fn read_ledger(site: &Site<'_>) -> Result<Ledger> {
    let (mut listing, mut shards) = (Listing::default(), 0);
    loop {
        let name = site.names.ledger(shards);
        let shard = own_config_map(site, &name).await?;
        if shard.is_null() {
            let held = listing.held(&[], now()).into_iter().filter_map(|lease| Some((lease.address, lease.mac?)));
            return Ok(Ledger { shards, holders: held.collect() });
        }
        let bytes = Option::<ByteString>::deserialize(&shard["binaryData"][LEDGER_KEY])?.unwrap_or_default();
        listing.add_shard(&bytes.0).map_err(|fault| anyhow!("ConfigMap {name} {fault}; restore it or delete it"))?;
        shards += 1;
    }
}

pub async fn write_ledger(site: &Site<'_>, inheritance: &Inheritance<'_>, shards: u32) -> Result<()> {
    for (index, bytes) in (0..).zip(inheritance.ledger(shards, now())) {
        let content =
            json!({"metadata": {"labels": {PART_LABEL: "ledger"}}, "binaryData": {LEDGER_KEY: ByteString(bytes)}});
        write(site, &site.names.ledger(index), &content).await?;
    }
    Ok(())
}

/// Null if there is none.
async fn own_config_map(site: &Site<'_>, name: &str) -> Result<Value> {
    let found = site.get(CONFIG_MAP, name).await?;
    let is_ours = found.is_null() || site.owner.legacy_made(&found);
    ensure!(is_ours, "ConfigMap {name} was not made for Infra {}; delete it or rename it", site.owner.key);
    Ok(found)
}

async fn write(site: &Site<'_>, name: &str, content: &Value) -> Result<()> {
    own_config_map(site, name).await?;
    let metadata = site.owner.metadata(&ObjectKey::new(&site.owner.key.namespace, name));
    let mut object = json!({"apiVersion": CONFIG_MAP.api_version, "kind": CONFIG_MAP.name, "metadata": metadata});
    json_patch::merge(&mut object, content);
    site.patch(CONFIG_MAP, name, Patch::Apply(object), false).await
}

fn now() -> u64 {
    Timestamp::now().as_second().unsigned_abs()
}
