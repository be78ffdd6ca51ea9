//! Who holds which address, by the store's word.

use std::{net::Ipv4Addr, path::Path};

use anyhow::anyhow;
use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use serde::{Deserialize, Serialize};
use tombolo_api::{
    dataplane::{LEASES_PER_SHARD, LEDGER_KEY, MAX_LEASES, Machine},
    value::Mac,
};
use tombolo_dhcp::{Entry, Listing, OpenError};
use tombolo_runtime::cluster::kinds::CONFIG_MAP;

use crate::diagnosis::{evidence::Subject, gather, read::Reader};

#[derive(Debug, Serialize)]
pub struct Leases {
    pub leases: Vec<Lease>,
    /// Why some may be missing.
    pub unreadable: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    pub address: Ipv4Addr,
    pub mac: Option<Mac>,
    pub hostname: Option<String>,
    /// `namespace/name`.
    pub vm: Option<String>,
    pub expires: Timestamp,
    /// Renewals are written lazily, so with this `expires` is only the earliest that it may end.
    pub may_be_renewed: bool,
    /// A client found the address in use, and nobody gets it until `expires`.
    pub declined: bool,
}

pub async fn of_infra(reader: &Reader, name: &str, now: Timestamp) -> anyhow::Result<Leases> {
    let infra = Subject::read(&reader.infra(name).await?);
    let config = gather::exchange(reader, &infra).await.map_err(anyhow::Error::msg)?.config.map(|(config, _)| config);
    let (counted, machines) = config.map(|config| (config.ledger_shards, config.machines)).unwrap_or_default();
    // The ledger outlasts the configuration while every component is off.
    let most = MAX_LEASES.div_ceil(LEASES_PER_SHARD);
    let shards = 0..if counted == 0 { most } else { counted.min(most) };
    let keys: Vec<_> = shards.map(|shard| infra.child(|names| names.ledger(shard))).collect();
    let maps = try_join_all(keys.iter().map(|key| reader.get(CONFIG_MAP, key))).await.map_err(anyhow::Error::msg)?;

    let (mut listing, mut unreadable) = (Listing::default(), Vec::new());
    for (key, map) in keys.iter().zip(maps) {
        let outcome = match map {
            Some(map) => {
                listing.add_shard(&ByteString::deserialize(&map["binaryData"][LEDGER_KEY]).unwrap_or_default().0)
            }
            None if counted == 0 => Ok(()),
            None => Err("is missing".to_owned()),
        };
        unreadable.extend(outcome.err().map(|fault| format!("ConfigMap {key} {fault}, so its leases are not shown")));
    }
    Ok(Leases { leases: held(&listing, &machines, now), unreadable })
}

pub fn of_state_dir(dir: &Path, now: Timestamp) -> anyhow::Result<Leases> {
    let listing = Listing::of_journal(dir).map_err(|error| match error {
        OpenError::Io { path, cause } if cause.kind() == std::io::ErrorKind::NotFound => {
            anyhow!("there is no {}; name the --state-dir of a standalone server that has served DHCP", path.display())
        }
        other => other.into(),
    })?;
    Ok(Leases { leases: held(&listing, &[], now), unreadable: Vec::new() })
}

fn held(listing: &Listing, machines: &[Machine], now: Timestamp) -> Vec<Lease> {
    let lease = |entry: Entry<'_>| Lease {
        address: entry.address,
        mac: entry.mac,
        hostname: entry.hostname.map(str::to_owned),
        vm: entry.machine.map(|machine| machine.vm.to_string()),
        expires: entry.expires.try_into().ok().and_then(|at| Timestamp::from_second(at).ok()).unwrap_or(Timestamp::MAX),
        may_be_renewed: entry.is_open,
        declined: entry.is_quarantined,
    };
    listing.held(machines, now.as_second().unsigned_abs()).into_iter().map(lease).collect()
}
