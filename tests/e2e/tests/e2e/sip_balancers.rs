//! A client, the node ports, the load balancers' pods, and hosts that are network namespaces.

use std::collections::BTreeSet;
use std::io::{Read, Write, copy};
use std::net::{TcpListener, TcpStream};
use std::thread;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tombolo_lab::layout::NODE_IP;
use tombolo_lab::{Metrics, Pod, TIMEOUT, TenantApi, Vm, api};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::sip::{NETWORK, SipSite, lab, role};

const API: u16 = 30060;
const WORKERS: [u16; 2] = [30061, 30062];
/// Each of two pods takes its hosts in turn, so at least one has been round them all.
const TRIES: usize = 8;

/// It says its name and port, then echoes.
fn serve(machine: &Vm, name: &str, port: u16) -> Result<()> {
    let listener = machine.enter(|| Ok(TcpListener::bind(("0.0.0.0", port))?))?;
    let greeting = format!("{name}:{port}");
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let greeting = greeting.clone();
            thread::spawn(move || {
                stream.write_all(greeting.as_bytes()).and_then(|()| copy(&mut &stream, &mut &stream))
            });
        }
    });
    Ok(())
}

fn connect(client: &Vm, port: u16) -> Result<(String, TcpStream)> {
    let mut stream = client.enter(|| Ok(TcpStream::connect((NODE_IP, port))?))?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    let mut greeting = [0; "w1:30061".len()];
    stream.read_exact(&mut greeting)?;
    Ok((String::from_utf8(greeting.into())?, stream))
}

/// Who answers. No try may fail.
fn answers(mut ask: impl FnMut() -> Result<String>) -> Result<String> {
    let all = (0..TRIES).map(|_| ask()).collect::<Result<BTreeSet<_>>>()?;
    Ok(Vec::from_iter(all).join(" "))
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn node_ports_lead_to_the_healthy_hosts_and_a_change_of_hosts_drops_no_connection() -> Result<()> {
    let lab = lab()?;
    let (site, rack) = (SipSite::new(&lab, "sip-balance")?, lab.rack(1)?);
    let (client, mut machines) = (rack.machine(100)?, Vec::new());
    for (slot, name, kind) in
        [(11, "c1", "control"), (12, "c2", "control"), (21, "w1", "work"), (22, "w2", "work"), (23, "w3", "work")]
    {
        site.host(name, json!({"kind": kind}), rack.address(slot))?;
        machines.push(rack.machine(slot)?);
    }
    let apis = [TenantApi::start(&machines[0], "c1")?, TenantApi::start(&machines[1], "c2")?];
    // The second worker has nothing on the second port.
    for (at, name, port) in [(2, "w1", 0), (2, "w1", 1), (3, "w2", 0), (4, "w3", 0), (4, "w3", 1)] {
        serve(&machines[at], name, WORKERS[port])?;
    }
    let services = json!({
        "loadBalancerControlPlane": [{"nodePort": API, "nodeInterfaceId": NETWORK}],
        "loadBalancerWorker": [{"nodePortRange": {"start": WORKERS[0], "end": WORKERS[1]}, "nodeInterfaceId": NETWORK}],
    });
    site.create(
        "one",
        json!({"nodes": {"ControlPlane": role("control", 2, 0), "Worker": role("work", 1, 1)}, "services": services}),
    )?;
    site.ready("one")?;

    let pods = |name: &str| Pod::matching(site.namespace.name(), &format!("app.kubernetes.io/instance%3Done-{name}-0"));
    let healthy = |name: &str, port: u16, count: u64| {
        site.namespace.wait_for(&format!("{count} healthy hosts on port {port}"), || {
            let pods = pods(name)?;
            ensure!(pods.len() == 2, "{} pods", pods.len());
            pods.iter().try_for_each(|pod| {
                let metrics = Metrics::at(format!("{}:8080", pod.ip()?))?;
                let found = metrics.get(&format!("tombolo_balancer_healthy_hosts{{port=\"{port}\"}}"))?;
                (found == count).then_some(()).context(found)
            })
        })
    };
    // The client checks the host's own certificate, so TLS goes through untouched.
    let api =
        || client.curl(["--connect-to", &format!("::{NODE_IP}:{API}"), "https://api.tenant.example/version"]).run();
    let worker = |port: usize| answers(|| Ok(connect(&client, WORKERS[port])?.0));
    site.namespace.wait_for("the node ports to be routed", || api().and_then(|_| connect(&client, WORKERS[0])))?;

    healthy("control-plane", 6443, 2)?;
    assert_eq!(answers(api)?, "c1 c2");
    // It still accepts connections and answers, so only the check can keep clients from it.
    apis[0].set_readyz(500)?;
    healthy("control-plane", 6443, 1)?;
    assert_eq!(answers(api)?, "c2");
    apis[0].set_readyz(200)?;
    healthy("control-plane", 6443, 2)?;
    assert_eq!(answers(api)?, "c1 c2");

    healthy("worker", WORKERS[0], 2)?;
    healthy("worker", WORKERS[1], 1)?;
    assert_eq!([worker(0)?, worker(1)?], ["w1:30061 w2:30061", "w1:30062"]);
    let mut open = (0..TRIES).map(|_| connect(&client, WORKERS[0])).collect::<Result<Vec<_>>>()?;
    let loaded_hosts = || {
        let of = |pod: &Pod| Metrics::at(format!("{}:8080", pod.ip()?))?.get("tombolo_balancer_hosts");
        pods("worker")?.iter().map(of).collect::<Result<Vec<_>>>()
    };
    site.set_workers("one", 1, 2)?;
    site.ready("one")?;
    assert_eq!(loaded_hosts()?, [3, 3], "it was Ready before its balancers had the new host");
    healthy("worker", WORKERS[0], 3)?;
    healthy("worker", WORKERS[1], 2)?;
    assert_eq!([worker(0)?, worker(1)?], ["w1:30061 w2:30061 w3:30061", "w1:30062 w3:30062"]);
    site.set_workers("one", 1, 0)?;
    site.namespace.wait_for("a host to be released", || (site.marks()?.len() < 5).then_some(()).context("none is"))?;
    assert_eq!(loaded_hosts()?, [1, 1], "a host was free while it still got this cluster's clients");
    healthy("worker", WORKERS[0], 1)?;
    assert_eq!(worker(0)?, "w1:30061");
    for (host, stream) in &mut open {
        let mut echo = [0; 5];
        stream.write_all(b"still").and_then(|()| stream.read_exact(&mut echo)).with_context(|| host.clone())?;
        assert_eq!(&echo, b"still");
    }

    // A drain takes one pod at a time. The first gets no successor, so the second has to stay.
    site.namespace.kubectl(["create", "quota", "no-pods", "--hard=pods=0"]).run()?;
    let evict = |pod: &Pod| {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name()}});
        api::create(&format!("/api/v1/namespaces/{}/pods/{}/eviction", site.namespace, pod.name()), &eviction)
    };
    let both = pods("control-plane")?;
    site.namespace.wait_for("an eviction to be allowed", || evict(&both[0]))?;
    assert_contains(&format!("{:#}", evict(&both[1]).unwrap_err()), &["disruption budget"]);
    Ok(())
}
