//! From tombolo to oooi's servers, whose Deployments and lease volume a move leaves in place.

use anyhow::{Result, ensure};
use serde_json::json;
use tombolo_controller::oooi::ServedBy;

use crate::{scene::DEPLOYMENT, site::Site, stores};

/// Says what going back would do, and returns whether there is anything to do.
pub async fn prepare(site: &Site<'_>, force: bool) -> Result<bool> {
    let key = &site.owner.key;
    if site.stated().is_none() {
        site.tell("was not moved");
        return Ok(false);
    }
    let deployments = site.ooois(DEPLOYMENT).await?;
    ensure!(!deployments.is_empty(), "{key}: oooi's Deployments are gone, so there is nothing to go back to");
    if site.stated() == Some(ServedBy::Tombolo) && !force {
        let (known, held) = (stores::read_note(site).await?, stores::read_ledger(site).await?.holders);
        let newer = held.iter().filter(|(address, mac)| known.get(address) != Some(mac));
        let newer: Vec<_> = newer.map(|(address, mac)| format!("{address} ({mac})")).collect();
        ensure!(
            newer.is_empty(),
            "{key}: oooi may give away addresses that were leased since the move: {}. Stop those VMs and add --force",
            newer.join(", ")
        );
    }
    site.tell(format_args!("will stop the data plane, then scale to 1: {}", deployments.join(", ")));
    Ok(true)
}

pub async fn run(site: &Site<'_>) -> Result<()> {
    site.assign(ServedBy::Oooi, json!({}), false).await?;
    site.wait_until_tombolo_stands_aside().await?;
    site.scale(1).await?;
    site.wait(async || {
        for name in site.ooois(DEPLOYMENT).await? {
            let deployment = site.get(DEPLOYMENT, &name).await?;
            ensure!(deployment["status"]["readyReplicas"] == 1, "Deployment {name} has no ready pod");
        }
        Ok(())
    })
    .await?;
    site.tell("served by oooi");
    Ok(())
}
