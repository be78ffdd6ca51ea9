//! Edits to an Infra reach its running pod.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::{Lab, Site, api, layout};

use crate::fixtures::clients::{Connection, ECHO_PORT, echo_route, infra_with_echo, resolves};
use crate::fixtures::infra::{config_map, report};

/// Patches the spec, and prints how long it is until `works`. That includes the webhook and the controller.
fn edit<T>(site: &Site, what: &str, spec: Value, works: impl FnMut() -> Result<T>) -> Result<()> {
    let started = Instant::now();
    site.namespace.patch_infra(Site::INFRA, &json!({"spec": spec}))?;
    site.namespace.wait_for(what, works)?;
    println!("measured: {what} in force {:.2?} after the edit was sent", started.elapsed());
    Ok(())
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn edits_take_effect_in_the_same_process_and_drop_no_connection_that_keeps_its_route() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "reload")?;
    let mut infra = infra_with_echo(&site)?;
    infra["spec"]["infraComponents"]["dhcp"] = json!({"rangeStart": "192.168.100.100", "rangeEnd": "192.168.100.100"});
    site.serve(&infra)?;
    let (vm, late) = (site.vlan.vm()?, site.vlan.vm()?);
    vm.udhcpc()?;
    let mut connection = Connection::open(&vm, ECHO_PORT)?;
    let process = site.dataplane(0).pid()?;

    let records = json!({"infraComponents": {"dns": {"records": [{"name": "new.example.com", "ip": "10.0.0.1"}]}}});
    edit(&site, "a record", records, || resolves(&vm, "new.example.com", "10.0.0.1"))?;

    let routes = json!([infra["spec"]["infraComponents"]["proxy"]["routes"][0], echo_route(7008)?]);
    edit(&site, "a route", json!({"infraComponents": {"proxy": {"routes": routes}}}), || Connection::open(&vm, 7008))?;
    let mut revoked = Connection::open(&vm, 7008)?;
    site.namespace
        .patch_infra(Site::INFRA, &json!({"spec": {"infraComponents": {"proxy": {"routes": [routes[0]]}}}}))?;
    site.namespace.wait_for("the removed route's connection to be reset", || {
        ensure!(revoked.check().is_err(), "it still carries data");
        Ok(())
    })?;

    let upstream = std::net::UdpSocket::bind(format!("{}:0", layout::NODE_IP))?;
    let upstreams = json!({"networkConfig": {"dnsServers": [upstream.local_addr()?.to_string()]}});
    std::thread::spawn(move || answer_everything(&upstream));
    edit(&site, "an upstream", upstreams, || resolves(&vm, "far.example.org", "10.0.0.2"))?;

    // The one address of the range is taken, so the next lease has to come from the new part.
    let range = json!({"infraComponents": {"dhcp": {"rangeEnd": "192.168.100.101"}}});
    edit(&site, "a range", range, || late.udhcpc_with(&["-t", "1"]))?;
    assert_eq!(late.udhcpc()?.address.to_string(), "192.168.100.101");

    connection.check()?;
    assert_eq!(site.dataplane(0).pid()?, process);
    site.namespace.wait_ready(Site::INFRA)?;

    let status = config_map(&site, "status");
    let counts_both_leases = || {
        ensure!(report(&site, 0)?["pool"]["used"] == 2);
        Ok(())
    };
    site.namespace.wait_for("the report to count the leases", counts_both_leases)?;
    api::merge_patch(&status, &json!({"data": null}))?;
    site.namespace.wait_for("the report to be written into an emptied ConfigMap", counts_both_leases)?;
    api::delete(&status)?;
    site.namespace.wait_for("the report to be written into a new ConfigMap", counts_both_leases)
}

/// An upstream for which every name is 10.0.0.2.
fn answer_everything(socket: &std::net::UdpSocket) -> Option<()> {
    let mut buffer = [0; 512];
    loop {
        let (length, client) = socket.recv_from(&mut buffer).ok()?;
        let (header, rest) = buffer.get(..length)?.split_at_checked(12)?;
        let question = rest.get(..rest.iter().position(|byte| *byte == 0)? + 5)?;
        let record = b"\xc0\x0c\0\x01\0\x01\0\0\0\x3c\0\x04\x0a\0\0\x02";
        socket.send_to(&[header.get(..2)?, b"\x81\x80\0\x01\0\x01\0\0\0\0", question, record].concat(), client).ok()?;
    }
}
