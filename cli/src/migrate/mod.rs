//! `tombolo migrate`: from the oooi operator's servers to a data plane, and back.
//!
//! `scene` reads the cluster. `review` and `leases` decide, with no I/O. `forward` and `back` take the steps, each of
//! which can be taken again. The controller's guard, not their order, keeps the two from serving at once.

mod back;
mod command;
mod forward;
mod leases;
mod review;
mod scene;
mod site;
mod stores;

use std::time::Duration;

use anyhow::{Result, ensure};
pub use command::{Args, run};
use kube::Client;
use tombolo_api::value::ObjectKey;

use crate::migrate::{scene::Scene, site::Site};

pub struct Options {
    pub client: Client,
    /// `None` for every Infra in the cluster.
    pub infra: Option<ObjectKey>,
    pub is_dry_run: bool,
    /// How long to wait for each step.
    pub timeout: Duration,
    /// Takes each line of the account.
    pub tell: fn(&str),
}

/// Checks every Infra before it changes any, and stops at the first that fails. With `hold`, new VMs wait where an
/// address may be in use without our knowing.
pub async fn migrate(options: &Options, hold: bool) -> Result<()> {
    let scene = Scene::read(&options.client).await?;
    let (mut moves, mut refused) = (Vec::new(), 0);
    for site in Site::chosen(&scene, options)? {
        match forward::prepare(&site, &scene, hold).await? {
            forward::Outlook::Done => {}
            forward::Outlook::Refused => refused += 1,
            forward::Outlook::Ready(planned) => moves.push((site, planned)),
        }
    }
    ensure!(refused == 0, "{refused} of the Infras cannot move yet, and nothing was changed");
    if options.is_dry_run {
        (options.tell)("dry run: nothing was changed");
        return Ok(());
    }
    for (site, planned) in moves {
        forward::run(&site, *planned).await?;
    }
    Ok(())
}

/// Hands Infras back to oooi's servers. With `force`, even if that takes addresses from VMs.
pub async fn undo(options: &Options, force: bool) -> Result<()> {
    let scene = Scene::read(&options.client).await?;
    let mut sites = Vec::new();
    for site in Site::chosen(&scene, options)? {
        sites.extend(back::prepare(&site, force).await?.map(|deployments| (site, deployments)));
    }
    if options.is_dry_run {
        (options.tell)("dry run: nothing was changed");
        return Ok(());
    }
    for (site, deployments) in sites {
        back::run(&site, &deployments).await?;
    }
    Ok(())
}
