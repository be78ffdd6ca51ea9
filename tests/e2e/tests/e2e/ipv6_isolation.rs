//! No way into the cluster over IPv6, for an Infra that has only IPv4. Each leak is watched at its receiver.

use std::fs;
use std::io::ErrorKind;
use std::net::{Ipv6Addr, SocketAddrV6, TcpStream, UdpSocket};
use std::time::Duration;

use anyhow::{Result, ensure};
use tombolo_lab::api::{condition, text};
use tombolo_lab::{Cmd, Lab, Site, TIMEOUT, Vlan, Vm};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::ipv6_link::{ensure_takes_no_route, link_local, on_link, vlan0};

fn listen() -> Result<UdpSocket> {
    let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?;
    socket.set_read_timeout(Some(Duration::from_millis(200)))?;
    Ok(socket)
}

/// Whether any of five datagrams from the VM to `address` arrives at the socket.
fn arrives(vm: &Vm, address: Ipv6Addr, receiver: &UdpSocket) -> Result<bool> {
    let (sender, target): (_, SocketAddrV6) = (vm.enter(listen)?, on_link(vm, address, receiver.local_addr()?.port())?);
    let is_ours =
        |(_, source): (usize, std::net::SocketAddr)| sender.local_addr().is_ok_and(|it| it.port() == source.port());
    Ok((0..5).any(|_| sender.send_to(b"leak", target).is_ok() && receiver.recv_from(&mut [0; 8]).is_ok_and(is_ours)))
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn the_pod_takes_no_route_serves_nothing_at_its_link_local_address_and_forwards_nothing() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::with(&lab, lab.namespace("pod6")?, Vlan::bridge)?;
    let (vm, other, pod) = (site.vlan.vm()?, site.vlan.vm()?, site.dataplane(0));
    vm.add_address("fd00:1::1/128")?;
    other.add_address("fd00:2::2/128")?;
    site.serve(&site.infra())?;
    other.wait_for_dad()?;
    ensure_takes_no_route(&pod, &vm, &other)?;

    let address = link_local(&vlan0(&pod)?)?;
    for port in [53, 443, 6443, 9090] {
        let target = on_link(&vm, address, port)?.into();
        let outcome = vm.enter(|| Ok(TcpStream::connect_timeout(&target, TIMEOUT)))?;
        assert_eq!(outcome.err().map(|error| error.kind()), Some(ErrorKind::ConnectionRefused), "port {port}");
    }
    for port in [53, 123, 547] {
        let socket = vm.enter(listen)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.connect(on_link(&vm, address, port)?).and_then(|()| socket.send(&[0; 48]))?;
        assert_eq!(socket.recv(&mut [0; 8]).unwrap_err().kind(), ErrorKind::ConnectionRefused, "port {port}");
    }

    // The other VM stands for what the pod has a route to.
    let (receiver, target) = (other.enter(listen)?, "fd00:2::2".parse()?);
    pod.netns()?.command("ip").args("route add fd00:2::2 dev vlan0".split(' ')).run()?;
    vm.ip(&format!("route add {target} via {address} dev eth0")).run()?;
    assert!(!arrives(&vm, target, &receiver)?);
    pod.netns()?.enter(|| Ok(fs::write("/proc/sys/net/ipv6/conf/all/forwarding", "1")?))?;
    assert!(arrives(&vm, target, &receiver)?, "the check could not have failed");
    site.namespace.wait_condition(Site::INFRA, "Isolated", "False", Some("ForwardingOn")).map(drop)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_node_with_a_link_local_address_on_the_vlan_is_found_and_a_guests_kubelet_is_not_taken_for_one() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::with(&lab, lab.namespace("node6")?, Vlan::bridge)?;
    let (home, bridge) = (&site.namespace, site.vlan.name());
    fs::write(format!("/proc/sys/net/ipv6/conf/{bridge}/disable_ipv6"), "0")?;
    let (vm, folder) = (site.vlan.vm()?, tempfile::tempdir()?);
    let [key, certificate] = ["key", "certificate"].map(|name| folder.path().join(name));
    let request = Cmd::line("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=worker");
    request.arg("-keyout").arg(&key).arg("-out").arg(&certificate).run()?;
    let server = vm.command("openssl").args("s_server -www -state -accept 10250 -key".split(' '));
    let kubelet = server.arg(key).arg("-cert").arg(certificate).spawn()?;
    let (node, receiver) = (link_local(&Cmd::line(&format!("ip -json address show {bridge}")).json()?[0])?, listen()?);
    home.wait_for("the VM to reach the node", || {
        ensure!(arrives(&vm, node, &receiver)?);
        Ok(())
    })?;

    home.apply(site.infra())?;
    let message =
        text(&home.wait_condition(Site::INFRA, "Isolated", "False", Some("NodeReachable"))?, "/message").to_owned();
    assert_contains(&message, &[&format!("answers on the VLAN, at {node},")]);
    home.wait_not_ready(Site::INFRA, "NotIsolated")?;
    home.wait_for("the guest's kubelet to be asked too", || {
        ensure!(kubelet.printed().contains("write certificate"), "{}", kubelet.printed());
        Ok(())
    })?;

    for (name, value) in message.split(' ').filter_map(|word| word.trim_end_matches(',').split_once('=')) {
        fs::write(format!("/proc/sys/{}", name.replace("LINK", bridge).replace('.', "/")), value)?;
    }
    assert!(!arrives(&vm, node, &receiver)?);
    home.wait_condition(Site::INFRA, "Isolated", "True", None).map(drop)
}

mod slow {
    use serde_json::json;

    use super::*;

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn a_pod_with_ipv6_off_is_ready_and_does_not_call_the_vlan_isolated() -> Result<()> {
        let lab = Lab::shared()?;
        let without_ipv6 = |vlan: &Vlan| {
            let off = json!({"type": "tuning", "sysctl": {"net.ipv6.conf.IFNAME.disable_ipv6": "1"}});
            json!({"cniVersion": "0.4.0", "name": "off", "plugins": [vlan.bridge(), off]})
        };
        let site = Site::with(&lab, lab.namespace("blind6")?, without_ipv6)?;
        let served = site.serve(&site.infra())?;
        let isolated = condition(&served, "Isolated")?;
        assert_eq!([&isolated["status"], &isolated["reason"]], ["Unknown", "NotChecked"]);
        assert_contains(text(isolated, "/message"), &["disable_ipv6"]);

        site.dataplane(0).netns()?.enter(|| Ok(fs::write("/proc/sys/net/ipv6/conf/vlan0/disable_ipv6", "0")?))?;
        site.namespace.wait_condition(Site::INFRA, "Isolated", "True", None).map(drop)
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn a_node_that_refuses_the_ipv6_sysctls_gets_a_pod_that_serves_and_is_not_called_isolated() -> Result<()> {
        const ALLOWLIST: &str = "/etc/cni/tuning/allowlist.conf";
        let lab = Lab::exclusive()?;
        let site = Site::with(&lab, lab.namespace("no-ipv6")?, Vlan::bridge)?;
        fs::create_dir_all("/etc/cni/tuning")?;
        fs::write(ALLOWLIST, "^net.ipv4.\n")?;
        let applied = site.namespace.apply(site.infra());
        let found = applied
            .and_then(|_| site.namespace.wait_condition(Site::INFRA, "Isolated", "False", Some("RoutesAccepted")));
        fs::remove_file(ALLOWLIST)?;
        assert_contains(text(&found?, "/message"), &["accept_ra", "delete its StatefulSet"]);
        let vm = site.vlan.vm()?;
        vm.udhcpc()?;
        ensure!(ensure_takes_no_route(&site.dataplane(0), &vm, &site.vlan.vm()?).is_err(), "it is false for no cause");

        site.namespace.kubectl(["delete", "statefulset", &format!("{}-dataplane", Site::INFRA)]).run()?;
        site.namespace.wait_condition(Site::INFRA, "Isolated", "True", None)?;
        ensure_takes_no_route(&site.dataplane(0), &vm, &site.vlan.vm()?)
    }
}
