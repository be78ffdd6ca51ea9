//! What the controller and the webhook hold, and what they do when little or nothing happens.

use std::collections::HashSet;
use std::ops::Range;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use tombolo_api::dataplane::ObjectNames;
use tombolo_lab::{Snapshot, api, poll};

use super::batch::Batch;
use super::fleet::{self, Tenant};
use super::operator::{self, Component, Process};
use super::server::{self, Requests};
use super::{bystanders, kubelet};
use crate::samples::median;
use crate::table::figure;
use crate::{Goal, Row, Setting, usage};

pub fn measure(setting: &Setting) -> Result<Vec<Row>> {
    let (few, many) = setting.pick((100, 1000), (10, 100));
    operator::install()?;
    fleet::install_kubevirt()?;

    drop(grow(0..few)?);
    let with_few = Snapshot::take()?;
    let processes = grow(few..many)?;
    let (infras, mut rows) = (figure(many as f64), Vec::new());
    for (component, process) in Component::BOTH.iter().zip(&processes) {
        let name = format!("{component:?}, {infras} Infras: peak memory until Ready");
        rows.push(Row::new(name, "MiB", process.peak_memory()?).goal(Goal::AtMost(60.0)));
    }
    let [controller, _] = &processes;
    rows.extend(at_rest(controller, &infras, Duration::from_secs(setting.pick(20, 5)))?);
    drop(processes);
    let name = format!("Controller, {infras} Infras: woken by one VM's change");
    rows.push(Row::new(name, "Infras", change_a_vm()?).goal(Goal::AtMost(1.0)));
    rows.extend(with_and_without_bystanders(many, setting)?);

    with_few.restore()?;
    rows.extend(with_and_without_bystanders(few, setting)?);
    Ok(rows)
}

/// Returns the controller and the webhook that saw these Infras from their creation until they were Ready.
fn grow(tenants: Range<usize>) -> Result<[Process; 2]> {
    eprintln!("adding Infras, up to {}", tenants.end);
    let processes = [Component::Controller.start()?, Component::Webhook.start()?];
    fleet::prepare(tenants.clone())?;
    fleet::add_vms(tenants.clone())?;
    fleet::add_infras(tenants.clone())?;
    kubelet::serve(tenants.end)?;
    Ok(processes)
}

fn with_and_without_bystanders(infras: usize, setting: &Setting) -> Result<Vec<Row>> {
    let peak_of_a_start = |component: Component| {
        let peaks = (0..setting.pick(3, 1)).map(|_| component.start()?.peak_memory()).collect::<Result<Vec<_>>>()?;
        anyhow::Ok(median(&peaks, |peak| *peak))
    };
    let without = Component::BOTH.map(peak_of_a_start);
    let count = setting.pick(10_000, 1000);
    eprintln!("adding {count} each of pods, ConfigMaps and Secrets");
    bystanders::add(count)?;
    let row = |(component, without): (Component, Result<f64>)| {
        let name = format!("{component:?}, {} Infras, with bystanders: peak memory", figure(infras as f64));
        let row = Row::new(name, "MiB", peak_of_a_start(component)?).beside("without", without?);
        Ok(row.goal(Goal::RatioAtMost(1.05)))
    };
    Component::BOTH.into_iter().zip(without).map(row).collect()
}

fn at_rest(controller: &Process, infras: &str, span: Duration) -> Result<[Row; 3]> {
    let sample = || {
        let reconciles = Component::Controller.counter("tombolo_controller_reconciles_total")?;
        anyhow::Ok((Requests::so_far()?.writes(), reconciles))
    };
    let (writes, reconciles) = sample()?;
    let cpu = usage::cpu(controller.running.pid())?;
    sleep(span);
    let cpu = usage::cpu(controller.running.pid())? - cpu;
    let (later_writes, later_reconciles) = sample()?;
    let name = |what| format!("Controller, {infras} Infras at rest for {} s: {what}", span.as_secs());
    Ok([
        Row::new(name("writes"), "requests", later_writes - writes).goal(Goal::AtMost(0.0)),
        Row::new(name("reconciles"), "reconciles", later_reconciles - reconciles),
        Row::new(name("CPU"), "millicores", 1000.0 * cpu.div_duration_f64(span)),
    ])
}

/// How many Infras the controller's log names, from a new MAC address until the data plane reports it.
fn change_a_vm() -> Result<f64> {
    let tenant = Tenant(0);
    let controller = Component::Controller.start_with(&["--log-level=info,tombolo_controller=debug"])?;
    server::wait_until_idle(controller.running.pid())?;
    let earlier = controller.running.printed().lines().count();

    let (names, home) = (ObjectNames::of(&tenant.name()), format!("/api/v1/namespaces/{}", tenant.home()));
    let config = || api::get(&format!("{home}/configmaps/{}", names.config()));
    let old = config()?;
    api::merge_patch(&format!("{}/worker-0", tenant.vms()), &json!({"status": tenant.vm_status(0xff)}))?;
    let new = poll("the configuration to change", || {
        let new = config()?;
        ensure!(new != old, "it has not");
        Ok(new)
    })?;
    let mut batch = Batch::as_admin();
    kubelet::report(&mut batch, &names, &api::get(&format!("{home}/pods/{}-0", names.base))?, &new);
    batch.send()?;
    server::wait_until_idle(controller.running.pid())?;

    let log = controller.running.printed();
    let reconciled = log.lines().skip(earlier).filter(|line| line.contains("reconciled"));
    let infras: HashSet<_> = reconciled.filter_map(|line| line.split(['{', '}']).nth(1)).collect();
    ensure!(!infras.is_empty(), "the controller logged no reconcile:\n{log}");
    Ok(infras.len() as f64)
}
