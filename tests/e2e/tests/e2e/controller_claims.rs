//! Of Infras that collide, exactly one is served.

use std::sync::Barrier;
use std::thread;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::api::text;
use tombolo_lab::{CHART_NAMESPACE, Lab, Namespace, api, kubectl};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::infra::{claims_of, infra, infras};

const COMPETITORS: usize = 20;

fn all_at_once<T: Send>(work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (start, work) = (&Barrier::new(COMPETITORS), &work);
    let run = move |index| {
        start.wait();
        work(index)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..COMPETITORS).map(|index| scope.spawn(move || run(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Waits until one Infra is Ready and each other is in conflict with it, and returns that one.
fn the_one_served(namespace: &Namespace) -> Result<Value> {
    namespace.wait_for("exactly one Infra to be served", || {
        let pods = api::list(&format!("/api/v1/namespaces/{namespace}/pods"))?;
        assert!(pods.len() <= 1, "two data planes at once: {pods:?}");
        let ready = |infra: &Value| api::condition(infra, "Ready").cloned().unwrap_or_default();
        let (served, others): (Vec<_>, Vec<_>) =
            api::list(&infras(namespace))?.into_iter().partition(|infra| ready(infra)["status"] == "True");
        ensure!(served.len() == 1, "{} are Ready", served.len());
        let holder = format!("conflicts with Infra {namespace}/{},", text(&served[0], "/metadata/name"));
        for other in others.iter().map(ready) {
            ensure!(other["reason"] == "Conflict" && text(&other, "/message").contains(&holder), "{other}");
        }
        Ok(served[0].clone())
    })
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn of_twenty_created_at_once_one_is_served_and_the_rest_are_told_why_not() -> Result<()> {
    let lab = Lab::shared()?;
    let (namespace, vlan) = (lab.namespace("race")?, lab.vlan()?);
    namespace.attachment("vlan", &vlan.macvlan())?;
    let create = |index| api::create(&infras(&namespace), &infra(&format!("r{index}"), "vlan", json!({"dhcp": {}})));
    for refusal in all_at_once(create).into_iter().filter_map(Result::err) {
        assert_contains(&refusal.to_string(), &["dhcp.enabled", "already serves DHCP"]);
    }
    the_one_served(&namespace).map(drop)
}

/// The webhook cannot tell that attachments which do not exist yet will share a link, so all twenty are stored.
#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn of_twenty_stored_one_is_served_and_another_takes_over_when_it_goes() -> Result<()> {
    let lab = Lab::shared()?;
    let (namespace, vlan) = (lab.namespace("rivals")?, lab.vlan()?);
    for name in (0..COMPETITORS).map(|index| format!("r{index}")) {
        api::create(&infras(&namespace), &infra(&name, &name, json!({"dhcp": {}})))?;
    }
    all_at_once(|index| namespace.attachment(&format!("r{index}"), &vlan.macvlan()))
        .into_iter()
        .collect::<Result<()>>()?;
    let first = the_one_served(&namespace)?;
    let name = text(&first, "/metadata/name");

    namespace.patch_infra(name, &json!({"spec": {"infraComponents": {"dhcp": {"leaseTime": "2h"}}}}))?;
    namespace.wait_ready(name)?;
    kubectl(["--namespace", CHART_NAMESPACE, "delete", "configmap"]).args(claims_of(&first)?).run()?;
    namespace.wait_for("the lost claim to go back to its holder", || {
        ensure!(claims_of(&first)?.len() == 1);
        Ok(())
    })?;

    api::delete(&format!("{}/{name}", infras(&namespace)))?;
    let second = namespace.wait_for("a successor", || {
        let served = the_one_served(&namespace)?;
        ensure!(served["metadata"]["name"] != name);
        Ok(served)
    })?;
    assert_eq!(vlan.vm()?.udhcpc()?.server.to_string(), text(&second, "/status/applied/infraComponents/dhcp/serverIP"));

    // Not even a finalizer removed by hand leaves the network claimed.
    let name = text(&second, "/metadata/name");
    api::delete(&format!("{}/{name}", infras(&namespace)))?;
    let _ = namespace.patch_infra(name, &json!({"metadata": {"finalizers": null}}));
    namespace.wait_for("both claims to be given up", || {
        ensure!(claims_of(&first)?.is_empty() && claims_of(&second)?.is_empty());
        Ok(())
    })
}
