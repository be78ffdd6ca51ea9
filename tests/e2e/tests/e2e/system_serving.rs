//! From `kubectl apply` to a VM on an isolated VLAN that reaches its control plane, and nothing else.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::layout::hosted_name;
use tombolo_lab::{
    CHART_NAMESPACE, Cmd, Lab, Lease, Metrics, Signal, Sink, Site, TLS_BACKENDS, Vlan, Vm, api, objects_of,
};

use crate::fixtures::infra::wait_for_cleanup;

/// A subnet, and the addresses that its Infra must default to.
struct Subnet {
    cidr: &'static str,
    prefix_len: u32,
    gateway: Ipv4Addr,
    dhcp: Ipv4Addr,
    dns: Ipv4Addr,
    proxy: Ipv4Addr,
    range: RangeInclusive<Ipv4Addr>,
}

const SLASH_24: Subnet = Subnet {
    cidr: "192.168.100.0/24",
    prefix_len: 24,
    gateway: Ipv4Addr::new(192, 168, 100, 1),
    dhcp: Ipv4Addr::new(192, 168, 100, 2),
    dns: Ipv4Addr::new(192, 168, 100, 3),
    proxy: Ipv4Addr::new(192, 168, 100, 4),
    range: Ipv4Addr::new(192, 168, 100, 128)..=Ipv4Addr::new(192, 168, 100, 254),
};

/// Its servers, its range and its gateway each lie in another /24.
const SLASH_21: Subnet = Subnet {
    cidr: "172.20.8.0/21",
    prefix_len: 21,
    gateway: Ipv4Addr::new(172, 20, 9, 0),
    dhcp: Ipv4Addr::new(172, 20, 8, 1),
    dns: Ipv4Addr::new(172, 20, 8, 2),
    proxy: Ipv4Addr::new(172, 20, 8, 3),
    range: Ipv4Addr::new(172, 20, 12, 0)..=Ipv4Addr::new(172, 20, 15, 254),
};

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_vm_reaches_only_its_control_plane_over_macvlan_with_static_ipam() -> Result<()> {
    serves_end_to_end(Vlan::macvlan, &SLASH_24, Vm::udhcpc)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_vm_reaches_only_its_control_plane_over_a_bridge_with_no_ipam() -> Result<()> {
    serves_end_to_end(Vlan::bridge, &SLASH_24, Vm::dhclient)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_vm_reaches_only_its_control_plane_on_a_subnet_that_is_not_a_slash_24() -> Result<()> {
    serves_end_to_end(Vlan::macvlan, &SLASH_21, Vm::dhclient)
}

fn serves_end_to_end(attachment: fn(&Vlan) -> Value, subnet: &Subnet, client: fn(&Vm) -> Result<Lease>) -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::with(&lab, lab.namespace("system")?, attachment)?;
    let mut infra = site.infra();
    infra["spec"]["networkConfig"]["cidr"] = json!(subnet.cidr);
    infra["spec"]["networkConfig"]["gateway"] = json!(subnet.gateway);
    dns_inside_the_range_is_refused(&site, &infra, subnet)?;
    defaults_are_explicit(&site, &infra, subnet)?;

    let reconciles_before = reconciles()?;
    let stored = site.serve(&infra)?;
    assert_eq!(stored["status"]["componentStatus"], json!({"dhcpReady": true, "dnsReady": true, "proxyReady": true}));
    site.namespace.wait_condition(Site::INFRA, "BackendsResolved", "True", None)?;
    let sees_its_node = attachment(&site.vlan)["type"] != "macvlan";
    site.namespace.wait_condition(Site::INFRA, "Isolated", if sees_its_node { "True" } else { "Unknown" }, None)?;
    assert!(reconciles()? > reconciles_before);

    let vm = site.vlan.vm()?;
    let lease = client(&vm)?;
    assert!(subnet.range.contains(&lease.address), "{lease:?}");
    assert_eq!((lease.server, lease.prefix_len, lease.seconds), (subnet.dhcp, subnet.prefix_len, 3600));
    assert_eq!((lease.routers, lease.dns), (vec![subnet.gateway], vec![subnet.dns]));

    reaches_its_control_plane(&vm, subnet)?;
    reaches_nothing_else(&site, &vm, subnet)?;
    deletion_leaves_nothing(&site, &stored)
}

fn dns_inside_the_range_is_refused(site: &Site, infra: &Value, subnet: &Subnet) -> Result<()> {
    let (start, end) = (subnet.range.start(), subnet.range.end());
    let mut infra = infra.clone();
    let components = &mut infra["spec"]["infraComponents"];
    components["dhcp"] = json!({"serverIP": subnet.dhcp, "rangeStart": start, "rangeEnd": end});
    components["dns"]["serverIP"] = json!(end);
    components["proxy"]["serverIP"] = json!(subnet.proxy);
    let refusal = site.namespace.applying(infra).refused()?;
    for expected in ["spec.infraComponents.dns.serverIP", "inside the DHCP range", &format!("{} is free", subnet.dns)] {
        assert!(refusal.contains(expected), "{refusal}");
    }
    Ok(())
}

fn defaults_are_explicit(site: &Site, infra: &Value, subnet: &Subnet) -> Result<()> {
    let mut infra = infra.clone();
    infra["spec"]["infraComponents"] = json!({"dhcp": {}, "dns": {}, "proxy": {}});
    site.namespace.apply(infra)?;
    let stored = site.namespace.infra(Site::INFRA)?;
    let expected = json!({
        "availability": "Single",
        "networkConfig": {
            "cidr": subnet.cidr,
            "gateway": subnet.gateway,
            "networkAttachmentDefinition": Site::ATTACHMENT,
            "networkAttachmentNamespace": site.namespace.name(),
        },
        "infraComponents": {
            "dhcp": {
                "enabled": true,
                "serverIP": subnet.dhcp,
                "rangeStart": subnet.range.start(),
                "rangeEnd": subnet.range.end(),
                "leaseTime": "1h",
                "clients": "Any",
            },
            "dns": {"enabled": true, "serverIP": subnet.dns, "clusterName": Site::INFRA},
            "proxy": {
                "enabled": true,
                "serverIP": subnet.proxy,
                "controlPlaneNamespace": format!("{}-{}", site.namespace, Site::INFRA),
                "apiServerService": "kube-apiserver",
            },
        },
    });
    assert_eq!(stored["spec"], expected);
    site.namespace.kubectl(["delete", "infra", Site::INFRA]).run().map(drop)
}

fn reconciles() -> Result<u64> {
    tombolo_lab::poll("the controller's metrics", Metrics::of_controller)?.get("tombolo_controller_reconciles_total")
}

fn reaches_its_control_plane(vm: &Vm, subnet: &Subnet) -> Result<()> {
    assert_eq!(vm.dig(["+short", &hosted_name("api")])?, subnet.proxy.to_string());
    let version = vm.curl([format!("https://{}:6443/version", hosted_name("api"))]).json()?;
    assert_eq!(version, api::get("/version")?);
    for backend in TLS_BACKENDS {
        assert_eq!(vm.curl([format!("https://{}/", hosted_name(backend.label))]).run()?, backend.service);
    }
    Ok(())
}

fn reaches_nothing_else(site: &Site, vm: &Vm, subnet: &Subnet) -> Result<()> {
    let (sink, dataplane) = (Sink::create(&site.namespace)?, site.dataplane(0));
    let targets = [sink.pod_ip, sink.service_ip];
    vm.ip(&format!("route replace default via {}", subnet.proxy)).run()?;
    for target in targets {
        assert!(!sink.receives(&vm.netns(), target)?, "the VM reached {target}");
    }

    let metrics = |address| format!("http://{address}:9090/metrics");
    assert!(Cmd::line("curl -sS --fail").arg(metrics(dataplane.ip()?)).run()?.contains("tombolo_"));
    for address in [subnet.dhcp, subnet.dns, subnet.proxy, dataplane.ip()?] {
        // Refused, not timed out: the packet did arrive, and nothing listens on that side.
        const COULD_NOT_CONNECT: i32 = 7;
        let outcome = vm.curl([metrics(address)]).output()?;
        assert_eq!(outcome.code, COULD_NOT_CONNECT, "{address}: {outcome}");
    }

    // The control: the same datagrams do arrive through a pod that forwards.
    dataplane.netns()?.enter(|| Ok(std::fs::write("/proc/sys/net/ipv4/conf/vlan0/forwarding", "1")?))?;
    site.namespace.wait_for("the forwarded datagrams", || {
        targets.into_iter().try_for_each(|target| {
            ensure!(sink.receives(&vm.netns(), target)?, "none reached {target}");
            Ok(())
        })
    })
}

fn deletion_leaves_nothing(site: &Site, infra: &Value) -> Result<()> {
    let before = objects_of(infra)?;
    for expected in ["Pod ", "StatefulSet ", "NetworkPolicy ", &format!("ConfigMap {CHART_NAMESPACE}/")] {
        assert!(before.iter().any(|object| object.starts_with(expected)), "the search misses {expected}: {before:?}");
    }
    site.namespace.kubectl(["delete", "infra", Site::INFRA]).run()?;
    wait_for_cleanup(&site.namespace, infra)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn deleting_the_data_planes_pod_loses_no_lease() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "system-pod")?;
    site.serve(&site.infra())?;
    let vms = [site.vlan.vm()?, site.vlan.vm()?, site.vlan.vm()?];
    let held = vms.iter().map(|vm| Ok(vm.udhcpc()?.address)).collect::<Result<Vec<_>>>()?;

    // Frozen, it cannot save anything on its way out: the leases must be durable already.
    let pod = site.dataplane(0);
    pod.signal(Signal::SIGSTOP)?;
    pod.delete()?;
    pod.wait_ready()?;

    // The newcomer asks first, and for a held address, which a server that had forgotten would grant.
    let newcomer = site.vlan.vm()?.udhcpc_with(&["-r", &held[0].to_string()])?.address;
    assert!(!held.contains(&newcomer), "{newcomer} is among {held:?}");
    for (vm, address) in vms.iter().zip(&held).rev() {
        assert_eq!(vm.udhcpc()?.address, *address);
    }
    Ok(())
}
