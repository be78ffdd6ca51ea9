//! From oooi to tombolo: note the leases, stop oooi's servers, fill the ledger, let the controller start.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use tombolo_api::{
    dataplane::{Component, DhcpConfig, MAX_LEASES},
    grant::APPROVE_ANNOTATION,
    infra::Lookup,
    value::{ObjectKey, parse_duration},
};
use tombolo_controller::oooi::{self, ServedBy};
use tombolo_dhcp::Inheritance;
use tombolo_runtime::cluster::{
    Apis,
    kinds::{POD, SERVICE, VM_INSTANCE},
};

use crate::migrate::{
    leases::{self, Card, Holders},
    review::{Children, Review},
    scene::{self, DEPLOYMENT, DHCP_SERVER, PROXY_SERVER, Scene},
    site::{Site, status_of},
    stores::{self, Ledger},
};

pub enum Outlook {
    Done,
    Refused,
    Ready(Box<Move>),
}

pub struct Move {
    pins: Value,
    pool: Option<Pool>,
}

/// What is needed to carry leases over.
struct Pool {
    dhcp: DhcpConfig,
    /// The longest that oooi may have promised, in seconds.
    term: u32,
    attachments: BTreeSet<ObjectKey>,
    /// oooi's DHCP pods.
    pods: Vec<String>,
    hold: bool,
}

/// Says what a move would do, or what is in its way. Changes nothing.
pub async fn prepare(site: &Site<'_>, scene: &Scene, hold: bool) -> Result<Outlook> {
    let (key, status) = (&site.owner.key, status_of(site.infra));
    let pods: Vec<_> = scene.pods.iter().filter(|pod| pod.server.infra.as_ref() == Some(key)).collect();
    if ServedBy::decide(site.stated(), &status, !pods.is_empty()) == ServedBy::Tombolo {
        let reason = status.condition("Ready").map_or("no status yet", |ready| &ready.reason);
        site.tell(format_args!("is tombolo's already ({})", reason.escape_debug()));
        return Ok(Outlook::Done);
    }
    let proxy = format!("{}-proxy", key.name);
    let children = Children {
        proxy_server: site.get(PROXY_SERVER, &proxy).await?,
        proxy_service: site.get(SERVICE, &proxy).await?,
    };
    let mut review = Review::of(site.infra, &children, scene);
    for ObjectKey { namespace, name } in &scene.operators {
        let running =
            format!("oooi's operator runs; stop it: kubectl scale deployment {name} -n {namespace} --replicas 0");
        if site.options.is_dry_run { &mut review.notes } else { &mut review.obstacles }.push(running);
    }
    if review.obstacles.is_empty() && oooi::is_awaited(&status) {
        let trial = site.assign(ServedBy::Oooi, approving(site, review.patch()), true).await;
        review.obstacles.extend(trial.err().map(|error| format!("{error:#}")));
    }
    review.notes.iter().for_each(|note| site.tell(format_args!("note: {note}")));
    review.obstacles.iter().for_each(|obstacle| site.tell(format_args!("cannot move: {obstacle}")));
    let Some(plan) = review.plan.as_ref().filter(|_| review.obstacles.is_empty()) else { return Ok(Outlook::Refused) };

    for (path, value) in &review.pins {
        site.tell(format_args!("will set spec.{path} to {value}, to serve what oooi served"));
    }
    let deployments = site.ooois(DEPLOYMENT).await?;
    if !deployments.is_empty() {
        site.tell(format_args!("will scale to 0: {}", deployments.join(", ")));
    }
    let Some(dhcp) = plan.dhcp.clone() else {
        return Ok(Outlook::Ready(Box::new(Move { pins: review.patch(), pool: None })));
    };
    let server = site.get(DHCP_SERVER, &format!("{}-dhcp", key.name)).await?;
    let promised = server["spec"]["leaseConfig"]["leaseTime"].as_str().and_then(|time| parse_duration(time).ok());
    let serving = pods.iter().filter(|pod| pod.server.component == Component::Dhcp);
    let pool = Pool {
        term: dhcp.lease_time.max(promised.unwrap_or_default()).as_secs().try_into().unwrap_or(u32::MAX),
        attachments: scene.attachments_on(&scene.network(&plan.attachment.key(&key.namespace))),
        pods: serving.map(|pod| pod.key.name.clone()).collect(),
        dhcp,
        hold,
    };
    let (mut holders, mut ooois) = (stores::read_ledger(site).await?.holders, pool.logged(site).await?);
    let doubt = pool.complete(site, &mut holders, &mut ooois).await?;
    site.tell(format_args!("will carry {}", pool.account(&holders, doubt.as_deref())));
    Ok(Outlook::Ready(Box::new(Move { pins: review.patch(), pool: Some(pool) })))
}

pub async fn run(site: &Site<'_>, Move { pins, pool }: Move) -> Result<()> {
    site.wait_until_tombolo_stands_aside().await.context("nothing was changed")?;
    if let Some(pool) = &pool {
        stores::write_note(site, &pool.logged(site).await?).await?;
    }
    site.assign(ServedBy::Oooi, approving(site, pins), false).await?;
    let command = site.command();
    let outage = format!("the VLAN may have no service. To go on: {command}. To go back: {command} --undo");
    switch(site, pool.as_ref()).await.context(outage)
}

/// oooi's Infras were stored with nobody's rights checked. Whoever moves one vouches for what it refers to.
fn approving(site: &Site<'_>, mut patch: Value) -> Value {
    let version = &site.infra["metadata"]["resourceVersion"];
    json_patch::merge(&mut patch, &json!({"metadata": {"annotations": {APPROVE_ANNOTATION: version}}}));
    patch
}

async fn switch(site: &Site<'_>, pool: Option<&Pool>) -> Result<()> {
    site.tell("stopping oooi's servers");
    site.scale(&site.ooois(DEPLOYMENT).await?, 0).await?;
    site.wait(async || {
        let pods = site.ooois(POD).await?;
        ensure!(pods.is_empty(), "oooi's pods have not ended: {}", pods.join(", "));
        Ok(())
    })
    .await?;

    let mut is_held = false;
    if let Some(pool) = pool {
        // A VM that got its first lease after the log was read shows up here, as known or as a doubt.
        let (Ledger { shards, mut holders }, mut ooois) =
            (stores::read_ledger(site).await?, stores::read_note(site).await?);
        let doubt = pool.complete(site, &mut holders, &mut ooois).await?;
        is_held = doubt.is_some() && pool.hold;
        let inheritance = Inheritance { holders: &holders, term: pool.term, is_partial: is_held };
        stores::write_note(site, &ooois).await?;
        stores::write_ledger(site, &inheritance, shards).await?;
        site.tell(format_args!("carried {}", pool.account(&holders, doubt.as_deref())));
    }

    site.assign(ServedBy::Tombolo, json!({}), false).await?;
    site.wait(async || {
        let status = site.status().await?;
        let ready = status.condition("Ready").context("the controller has not answered")?;
        // A pod that has read its ledger reports the pool.
        let serves_holders = is_held && ready.reason == "LedgerUnavailable" && status.pool.is_some();
        ensure!(ready.status == "True" || serves_holders, "{}: {}", ready.reason, ready.message.escape_debug());
        Ok(())
    })
    .await?;
    site.tell(if is_held {
        "served by tombolo; Ready once new VMs are served too"
    } else {
        "served by tombolo, and Ready"
    });
    Ok(())
}

impl Pool {
    /// What oooi's log says, now or at an earlier attempt.
    async fn logged(&self, site: &Site<'_>) -> Result<Holders> {
        let mut holders = stores::read_note(site).await?;
        if site.stated() == Some(ServedBy::Tombolo) {
            // That move was completed, so the ledger is newer.
            holders.clear();
        }
        for pod in &self.pods {
            match stores::read_log(site, pod).await {
                Ok(log) => leases::update(&mut holders, leases::logged(&log)),
                Err(error) => site.tell(format_args!("note: cannot read the log of pod {pod}: {error:#}")),
            }
        }
        Ok(holders)
    }

    /// Adds oooi's leases to those of the ledger, and what VMs report to both. Returns why addresses may be in use
    /// that `holders` still lacks.
    async fn complete(&self, site: &Site<'_>, holders: &mut Holders, ooois: &mut Holders) -> Result<Option<String>> {
        leases::update(holders, ooois.clone());
        let recorded = holders.clone();
        let instances = scene::list(VM_INSTANCE, VM_INSTANCE.everywhere(&site.options.client), "").await;
        let cards = instances.iter().flatten().flat_map(|(vm, instance)| Card::of(vm, instance, &self.attachments));
        let unknown = leases::complete(holders, &Vec::from_iter(cards), &self.dhcp);
        ooois.extend(holders.iter().filter(|(address, _)| !recorded.contains_key(address)));
        if holders.len() > MAX_LEASES as usize {
            bail!("{} has {} leases, and a data plane holds at most {MAX_LEASES}", site.owner.key, holders.len());
        }
        Ok(match (instances, unknown.first(), unknown.len()) {
            (Err(error), ..) => Some(format!("{error:#}")),
            (_, None, _) => None,
            (_, Some(vm), 1) => Some(format!("the address of VM {vm} is unknown")),
            (_, Some(vm), count) => Some(format!("the addresses of {count} VMs are unknown, such as {vm}")),
        })
    }

    fn account(&self, holders: &Holders, doubt: Option<&str>) -> String {
        let leases = format!("{} lease{}", holders.len(), if holders.len() == 1 { "" } else { "s" });
        match doubt {
            None => format!("{leases}; every running VM's address is known"),
            Some(doubt) if self.hold => {
                format!("{leases}; {doubt}, so new VMs wait {} s while the others renew", self.term)
            }
            Some(doubt) => format!("{leases}; {doubt}, so a new VM may be given an address that is in use"),
        }
    }
}
