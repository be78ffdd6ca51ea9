//! A real ssh, the jump pod's real sshd, a host's sshd, and sushy-tools as the BMC.

use std::io::{BufRead, BufReader, Write, copy};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};
use std::thread;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tombolo_lab::api::text;
use tombolo_lab::layout::NODE_IP;
use tombolo_lab::{Bmc, Pod, Sink, SshKey, Sshd, Vm, api, load_ssh_image, manual};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::sip::{NETWORK, SipSite, lab, role};

const PORT: &str = "30070";
const IMAGE: &str = "lab-jump-host:1";
/// Text that a shell, a URL or a header would each trip over.
const PASSWORD: &str = "p a$(id)s'\"s:@/é";

/// An HTTP proxy that only tunnels, and only to `allowed`. Returns its port, and the request of each client.
fn proxy(machine: &Vm, allowed: String) -> Result<(u16, Receiver<String>)> {
    let listener = machine.enter(|| Ok(TcpListener::bind("0.0.0.0:0")?))?;
    let (port, (seen, requests)) = (listener.local_addr()?.port(), channel());
    let tunnel = move |mut client: TcpStream| {
        let lines = BufReader::new(&client).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        seen.send(head.join("\n"))?;
        ensure!(head.first() == Some(&format!("CONNECT {allowed} HTTP/1.1")), "not allowed");
        let server = TcpStream::connect(&allowed)?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
            thread::spawn(move || (copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
        }
        Ok(())
    };
    thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(tunnel(client))));
    Ok((port, requests))
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_authorized_key_reaches_the_hosts_and_their_power_until_they_are_released() -> Result<()> {
    let lab = lab()?;
    let (site, rack) = (SipSite::new(&lab, "sip-jump")?, lab.rack(2)?);
    let (client, first, controller) = (rack.machine(100)?, rack.machine(11)?, rack.machine(200)?);
    let (certified, uncertified) = (rack.address(200), rack.address(201));
    controller.add_address(&format!("{uncertified}/24"))?;
    let bmc = Bmc::start(&controller, certified, PASSWORD, &["one", "two"])?;
    let (proxy_port, proxied) = proxy(&client, format!("{certified}:8000"))?;
    let (proxy_address, sink) = (rack.address(100), Sink::create(&site.namespace)?);
    load_ssh_image(IMAGE, &[&format!("HTTPS_PROXY=http://me:secret@{proxy_address}:{proxy_port}")])?;
    let (user, stranger, to_hosts) =
        (SshKey::generate("ed25519")?, SshKey::generate("ed25519")?, SshKey::generate("ecdsa")?);
    let _sshd = Sshd::start(&first, &to_hosts)?;

    for (slot, name, driver, address, system, is_unverified) in [
        (11, "node-1", "redfish", certified, "one", false),
        (12, "node-2", "idrac-virtualmedia+https", uncertified, "two", true),
        (13, "node-3", "redfish+https", uncertified, "two", false),
        (14, "node-4", "redfish", certified, "two", false),
    ] {
        site.host(name, json!({"kind": "jump"}), rack.address(slot))?;
        let address = format!("{driver}://{address}:8000{}", Bmc::path(system));
        site.edit_host(
            name,
            json!({"spec": {"bmc": {"address": address, "disableCertificateVerification": is_unverified}}}),
        )?;
        if name != "node-4" {
            site.secret(&format!("{name}-bmc"), json!({"username": Bmc::USER, "password": format!("{PASSWORD}\n")}))?;
        }
    }
    site.secret("keys", json!({"a-wrong-one": stranger.private()?, "id_ecdsa": to_hosts.private()?}))?;
    let line = format!("no-agent-forwarding,environment=\"GREETING=a b\" {}", user.public()?);
    let service = |proxy: bool| {
        let port = PORT.parse::<u16>().ok();
        let keys = json!({"sshAuthorizedKeys": [line], "nodeSSHPrivateKeys": "keys", "bmc": {"proxy": proxy}});
        let mut service = json!({"nodePort": port, "image": IMAGE, "nodeInterfaceId": NETWORK});
        json_patch::merge(&mut service, &keys);
        json!({"jumpHost": [service]})
    };
    site.create("one", json!({"nodes": {"Worker": role("jump", 1, 3)}, "services": service(false)}))?;
    let status = site.ready("one")?;

    let host_key = text(&status, "/sshHostKey");
    let ssh = |key: &SshKey, options: &[&str], command: &str| {
        anyhow::Ok(key.ssh(&client, host_key)?.args(options).args(["-p", PORT, &format!("ubuntu@{NODE_IP}"), command]))
    };
    let run = |command: &str| ssh(&user, &[], command)?.run();
    let fail = |command: &str| ssh(&user, &[], command)?.refused();
    assert_eq!(site.namespace.wait_for("the node port to be routed", || run("echo $GREETING $(id -u)"))?, "a b 1000");
    assert_contains(&ssh(&stranger, &[], "true")?.refused()?, &["Permission denied (publickey)"]);
    assert_contains(&ssh(&user, &["-tt"], "tty")?.run()?, &["/dev/pts/"]);
    let reached = run(&format!("ssh {}@node-1 'echo $SSH_CONNECTION'", Sshd::USER))?;
    assert!(reached.ends_with(&format!(" {} 22", rack.address(11))), "{reached}");

    let listed = run("host list")?;
    assert_eq!(listed.split_whitespace().take(4).collect::<Vec<_>>(), ["node-1", "Worker", "10.251.2.11", "node-2"]);
    assert_eq!([bmc.power("one")?, run("host status node-1")?, run("host on node-1")?], ["Off", "Off", "On"]);
    assert_eq!([bmc.power("one")?, bmc.power("two")?, run("host on node-1")?], ["On", "Off", "On"]);
    assert_eq!([run("host off node-1")?, bmc.power("one")?, run("host status node-2")?], ["Off"; 3]);
    assert_eq!(run("host reboot node-2")?, "asked for GracefulRestart");
    assert_contains(&fail("host status node-3")?, &["no TLS", "not valid for name", "disableCertificateVerification"]);
    assert_contains(&fail("host on node-4")?, &["host \"node-4\"", "refuses the user name or the password"]);
    assert_contains(&fail("host on node-5")?, &["no such host"]);
    assert_eq!(proxied.try_iter().count(), 0);

    let jump_pod =
        || Pod::matching(site.namespace.name(), "app.kubernetes.io/instance%3Done-jump-0")?.pop().context("no pod");
    let is_cut_off = || {
        site.namespace.wait_for("the pod network to be out of reach", || {
            let inside = jump_pod()?.netns()?;
            ensure!(
                !sink.receives(&inside, sink.pod_ip)? && !sink.receives(&inside, sink.service_ip)?,
                "a datagram arrived"
            );
            Ok(())
        })
    };
    is_cut_off()?;

    // By the time that a host is free, the pod that had its password is gone. The next has the same host key.
    let old = jump_pod()?;
    let search = "cat /etc/opt/sip/data/* /etc/hosts";
    assert_contains(&run(search)?, &["password-of-node-4", "10.251.2.14"]);
    site.edit("one", json!({"nodes": {"Worker": {"count": {"standby": 0}}}, "services": service(true)}))?;
    site.namespace.wait_for("a host to be released", || (site.marks()?.len() < 4).then_some(()).context("none is"))?;
    assert_eq!(api::find(&format!("/api/v1/namespaces/{}/pods/{}", site.namespace, old.name()))?, None);
    site.wait("one", "ReconciliationSucceeded", &["one-jump-0 reaches its proxy only if a NetworkPolicy"])?;
    let left = site.namespace.wait_for("the new pod to be routed", || run(search))?;
    assert!(left.contains("node-1") && !left.contains("node-4") && !left.contains("10.251.2.14"), "{left}");
    is_cut_off()?;

    // Only the admin knows where the proxy is.
    let example = manual::blocks("docs/sip-cluster.md")?.into_iter().find(|it| it.text.contains("kind: NetworkPolicy"));
    let example = example.context("the manual has no policy")?.text.replace("tenant-", "one-");
    site.namespace
        .apply(example.replace("192.0.2.10", &proxy_address.to_string()).replace("3128", &proxy_port.to_string()))?;
    assert_eq!(site.namespace.wait_for("the proxy to be admitted", || run("host status node-1"))?, "Off");
    assert_contains(&proxied.try_recv()?, &["CONNECT 10.251.2.200:8000", "Proxy-Authorization: Basic bWU6c2VjcmV0"]);

    // The policy outlasts the pod, whose sessions would otherwise be let out as it ends.
    let pod = format!("/api/v1/namespaces/{}/pods/{}", site.namespace, jump_pod()?.name());
    let policy = format!("/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies/one-jump-0", site.namespace);
    let hold = |finalizers| api::merge_patch(&pod, &json!({"metadata": {"finalizers": finalizers}}));
    hold(json!(["example.com/slow"]))?;
    site.edit("one", json!({"services": {"jumpHost": null}}))?;
    site.ready("one")?;
    let while_ending = api::find(&policy)?;
    hold(json!(null))?;
    assert!(while_ending.is_some_and(|it| it["metadata"]["deletionTimestamp"].is_null()));
    site.namespace.wait_for_deletion(&policy)
}
