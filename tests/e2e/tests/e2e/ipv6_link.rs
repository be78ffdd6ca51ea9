//! Router advertisements, the checks of the link, and a `Single` pod's addresses, in IPv6.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;
use tombolo_lab::{Lab, Site, Vlan};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::ipv6_link::replace_single_pod;

const ADVERTISED: &str = "RouterAdvertised";

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn our_advertisements_give_a_kernel_the_prefix_and_neither_a_router_nor_an_address() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::privileged(&lab, "advertise")?;
    let mut infra = Site::advertising(site.dual_stack_infra());
    infra["spec"]["networkConfig"]["mtu"] = json!(1400);
    site.serve(&infra)?;
    let status = fs::read_to_string(format!("/proc/{}/status", site.dataplane(0).pid()?))?;
    assert_contains(&status, &["Uid:\t0", "CapEff:\t0000000000002000"]);

    let vm = site.vlan.vm()?;
    vm.wait_for_ipv6_route(Site::IPV6_PREFIX)?;
    let routes = vm.ip("-6 route").run()?;
    ensure!(!routes.contains("via"), "{routes}");
    assert_eq!(vm.wait_for_dad()?, [vm.link_local()?]);
    assert_eq!(vm.enter(|| Ok(fs::read_to_string("/proc/sys/net/ipv6/conf/eth0/mtu")?))?, "1400\n");
    site.namespace.wait_condition(Site::INFRA, ADVERTISED, "True", Some("Sent")).map(drop)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_vm_that_misses_the_announcement_finds_a_new_single_pod() -> Result<()> {
    let lab = Lab::shared()?;
    replace_single_pod(&Site::with(&lab, lab.namespace("single6")?, Vlan::bridge)?)
}

mod slow {
    use std::time::{Duration, Instant};

    use serde_json::Value;
    use tombolo_lab::api::{condition, text};
    use tombolo_lab::{Standalone, Vm, poll};

    use super::*;
    use crate::fixtures::infra::{pause, resume};
    use crate::fixtures::ipv6_link::{
        advertise_stray_router, advertisements_heard, ensure_takes_no_route, send_to_group,
    };
    use crate::fixtures::standalone::standalone_infra;

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn a_vm_that_misses_the_announcement_finds_a_new_single_pod_on_a_macvlan() -> Result<()> {
        replace_single_pod(&Site::new(&Lab::shared()?, "macvlan6")?)
    }

    /// DHCPv6 alone, at fd00:100::9.
    fn standalone(vlan: &Vlan, advertises: bool) -> Result<Standalone> {
        let mut infra = standalone_infra(&[], json!({"dhcp": {"serverIPv6": "fd00:100::9"}}));
        let ipv6 = json!({"cidr": Site::IPV6_PREFIX, "routerAdvertisements": advertises});
        infra["spec"]["networkConfig"] = json!({"ipv6": ipv6, "networkAttachmentDefinition": "unused"});
        Standalone::prepare(vlan, &["fd00:100::9/64"], infra)
    }

    fn host(vlan: &Vlan, address: &str) -> Result<Vm> {
        let vm = vlan.vm()?;
        vm.add_ipv6_address(&format!("{address}/64")).map(|()| vm)
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn a_pod_with_no_capability_tells_whether_a_router_advertises_and_how() -> Result<()> {
        let lab = Lab::shared()?;
        let site = Site::with(&lab, lab.namespace("routers")?, Vlan::bridge)?;
        let shows = |status, reason| site.namespace.wait_condition(Site::INFRA, ADVERTISED, status, Some(reason));
        let served = site.serve(&site.dual_stack_infra())?;
        shows("Unknown", "NotHeardYet")?;
        assert_contains(text(&shows("False", "NoAdvertisements")?, "/message"), &["ipv6.routerAdvertisements"]);

        let (router, witness) = (site.vlan.vm()?, site.vlan.vm()?);
        ensure_takes_no_route(&site.dataplane(0), &router, &witness)?;
        advertise_stray_router(&router)?;
        assert_contains(text(&shows("False", "NotManaged")?, "/message"), &["managed flag"]);
        let _dnsmasq = router.advertise_as_router("fd00:100::1/64")?;
        shows("True", "Heard")?;
        assert_eq!(condition(&site.namespace.infra(Site::INFRA)?, "Ready")?, condition(&served, "Ready")?);
        Ok(())
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn an_edit_that_needs_privileges_waits_for_them_and_leaves_the_pod_serving() -> Result<()> {
        let lab = Lab::shared()?;
        let site = Site::new(&lab, "unprivileged")?;
        let (home, label) = (&site.namespace, "pod-security.kubernetes.io/enforce=privileged");
        site.serve(&site.infra())?;
        let (uid, mut pair) = (site.dataplane(0).uid()?, site.infra());
        pair["spec"]["availability"] = json!("ActiveStandby");
        for edit in [pair, Site::advertising(site.dual_stack_infra())] {
            site.serve(&site.infra())?;
            home.apply(edit)?;
            assert_contains(&home.wait_not_ready(Site::INFRA, "PodRejected")?, &[label]);
            site.vlan.vm()?.udhcpc()?;
            assert_eq!(site.dataplane(0).uid()?, uid);
        }

        // That someone has put the capability in the template does not show that a pod may have it.
        site.serve(&site.infra())?;
        pause(home)?;
        let container = json!({"name": "dataplane", "securityContext": {"capabilities": {"add": ["NET_RAW"]}}});
        let spec = json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}, "template": {"spec": {"containers": [container]}}});
        home.kubectl(["patch", "statefulset", "my-cluster-dataplane", "-p", &json!({"spec": spec}).to_string()])
            .run()?;
        home.apply(Site::advertising(site.dual_stack_infra()))?;
        resume(home)?;
        assert_contains(&home.wait_not_ready(Site::INFRA, "PodRejected")?, &[label]);
        site.vlan.vm()?.udhcpc()?;
        assert_eq!(site.dataplane(0).uid()?, uid);

        home.kubectl(["label", "--overwrite", "namespace", home.name(), label]).run()?;
        home.wait_condition(Site::INFRA, ADVERTISED, "True", Some("Sent")).map(drop)
    }

    fn finds_rivals(site: &Site, infra: &Value) -> Result<()> {
        let (home, name) = (&site.namespace, Site::INFRA);
        // It is there first, so duplicate address detection would keep the address from the pod for good.
        let squatter = host(&site.vlan, "fd00:100::3")?;
        let mut other = standalone(&site.vlan, false)?;
        other.start()?;
        site.serve(infra)?;
        let uid = site.dataplane(0).uid()?;
        let conflict = home.wait_condition(name, "AddressesUnique", "False", Some("AddressConflict"))?;
        assert_contains(text(&conflict, "/message"), &[&format!("answers for fd00:100::3 ({}), so", squatter.mac()?)]);
        let shared = home.wait_condition(name, "DHCPExclusive", "False", Some("OtherDHCPServer"))?;
        assert_contains(text(&shared, "/message"), &[&format!("DHCP server {} also", other.host.link_local()?)]);
        home.wait_condition(name, "NeighborsReachable", "False", Some("NoOneHeard"))?;

        drop((squatter, other));
        let client = site.vlan.vm()?;
        client.dhclient6()?;
        for kind in ["AddressesUnique", "DHCPExclusive", "NeighborsReachable"] {
            home.wait_condition(name, kind, "True", None)?;
        }
        client.add_ipv6_route(Site::IPV6_PREFIX)?;
        assert_eq!(client.dig(["-6", "+short", "AAAA", "api.my-cluster.example.com"])?, "fd00:100::4");
        assert_eq!(site.dataplane(0).uid()?, uid);
        Ok(())
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn a_single_pod_finds_another_holder_and_another_dhcpv6_server() -> Result<()> {
        let lab = Lab::shared()?;
        let site = Site::with(&lab, lab.namespace("rivals6")?, Vlan::bridge)?;
        finds_rivals(&site, &site.ipv6_infra())
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn a_pair_finds_another_holder_and_another_dhcpv6_server() -> Result<()> {
        let lab = Lab::shared()?;
        let site = Site::privileged(&lab, "pair-rivals6")?;
        let mut infra = site.dual_stack_infra();
        infra["spec"]["availability"] = json!("ActiveStandby");
        finds_rivals(&site, &infra)
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn a_flood_of_solicitations_is_answered_every_three_seconds() -> Result<()> {
        let lab = Lab::without_chart()?;
        let vlan = lab.vlan()?;
        let (vm, mut server) = (vlan.vm()?, standalone(&vlan, true)?);
        server.start()?;
        vm.wait_for_ipv6_route(Site::IPV6_PREFIX)?;
        let (before, began) = (advertisements_heard(&vm.netns(), "eth0")?, Instant::now());
        poll("four answers", || {
            send_to_group(&vm, "ff02::2", &[133, 0, 0, 0, 0, 0, 0, 0])?;
            ensure!(advertisements_heard(&vm.netns(), "eth0")? >= before + 4);
            Ok(())
        })?;
        assert!(began.elapsed() >= Duration::from_secs(9), "{:?}", began.elapsed());
        Ok(())
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn the_standalone_form_says_why_it_cannot_advertise_or_use_an_address() -> Result<()> {
        let lab = Lab::without_chart()?;
        let vlan = lab.vlan()?;
        let refusal = |server: &Standalone| {
            let command = server.host.command("setpriv").args(["--bounding-set=-net_raw", "--inh-caps=-net_raw"]);
            let command =
                command.args(["tombolo", "dataplane", "--interface=eth0", "--infra"]).arg(server.infra_file());
            command.arg("--state-dir").arg(server.state_dir()).refused()
        };
        let first = standalone(&vlan, true)?;
        first.host.wait_for_dad()?;
        assert_contains(&refusal(&first)?, &["cannot send router advertisements on eth0", "NET_RAW"]);
        let second = standalone(&vlan, false)?;
        ensure!(second.host.wait_for_dad().is_err());
        assert_contains(&refusal(&second)?, &["another host has the DHCP address fd00:100::9"]);
        Ok(())
    }
}
