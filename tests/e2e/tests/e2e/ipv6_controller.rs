//! The controller and the command line, for Infras with IPv6.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::api::{self, text};
use tombolo_lab::{Lab, Namespace, Site};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::infra::infra;
use crate::fixtures::status::{tombolo, wait_until_healthy};

/// With these components, and no IPv4.
fn ipv6_only(name: &str, attachment: &str, cidr: &str, components: Value) -> Value {
    let mut infra = infra(name, attachment, components);
    infra["spec"]["networkConfig"] = json!({"ipv6": {"cidr": cidr}, "networkAttachmentDefinition": attachment});
    infra
}

/// Such as `ledger-0 ledger6-0`.
fn ledgers(home: &Namespace) -> Result<String> {
    let maps = api::list(&format!("/api/v1/namespaces/{home}/configmaps"))?;
    let names = maps.iter().filter_map(|map| Some(text(map, "/metadata/name").split_once("-dataplane-")?.1));
    Ok(Vec::from_iter(names.filter(|name| name.starts_with("ledger"))).join(" "))
}

fn wait_for_leases(site: &Site, pool: &str, used: usize) -> Result<Value> {
    site.namespace.wait_for(&format!("{used} leases in {pool}"), || {
        let infra = site.namespace.infra(Site::INFRA)?;
        ensure!(infra["status"][pool]["used"] == used, "{}", infra["status"][pool]);
        Ok(infra)
    })
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn the_status_the_columns_and_the_commands_show_each_family() -> Result<()> {
    let lab = Lab::shared()?;
    let (dual, alone) = (Site::new(&lab, "dual")?, Site::new(&lab, "alone")?);
    alone.namespace.apply(alone.ipv6_infra())?;
    let vm = dual.vlan.vm()?;
    dual.serve(&dual.dual_stack_infra())?;
    let (ipv4, ipv6) = (vm.udhcpc()?.address.to_string(), vm.dhclient6()?.to_string());
    let only = alone.namespace.wait_ready(Site::INFRA)?;
    wait_for_leases(&dual, "pool", 1)?;
    let both = wait_for_leases(&dual, "poolIPv6", 1)?;

    let addresses = json!({
        "dhcp": "fd00:100::2", "dns": "fd00:100::3", "proxy": "fd00:100::4",
        "rangeStart": "fd00:100::8000", "rangeEnd": "fd00:100::ffff",
    });
    assert_eq!([&both["status"]["addressesIPv6"], &only["status"]["addressesIPv6"]], [&addresses; 2]);
    assert_eq!(
        both["status"]["poolIPv6"],
        json!({"size": 10_000, "used": 1, "lowestLeased": ipv6, "highestLeased": ipv6})
    );
    assert_eq!([&only["status"]["addresses"], &only["status"]["pool"]], [&Value::Null; 2]);
    assert_eq!([ledgers(&dual.namespace)?, ledgers(&alone.namespace)?], ["ledger-0 ledger6-0", "ledger6-0"]);
    for (site, left, right) in [
        (&dual, "192.168.100.0/24 vlan True Serving 1 127", "192.168.100.2 192.168.100.3 192.168.100.4 fd00:100::/64"),
        (&alone, "fd00:100::/64 vlan True Serving 0 10000", "fd00:100::2 fd00:100::3 fd00:100::4 fd00:100::/64"),
    ] {
        let row = site.namespace.kubectl(["get", "infra", "--output=wide", "--no-headers"]).run()?;
        assert_contains(&Vec::from_iter(row.split_whitespace()).join(" "), &[left, right]);
    }

    let run = |site: &Site, args: &str| tombolo(&site.namespace, args).output().map(|output| output.stdout);
    let status = run(&dual, &format!("status {}", Site::INFRA))?;
    println!("{status}");
    assert_contains(&status, &["1 of 127 leased", "fd00:100::8000-fd00:100::ffff, 1 of 10000 leased"]);
    assert_contains(&run(&dual, "status")?, &["192.168.100.0/24,fd00:100::/64", "1/127,1/10000"]);
    let status: Value = serde_json::from_str(&run(&alone, &format!("status {} -o json", Site::INFRA))?)?;
    assert_eq!([&status["network"], &status["networkIPv6"]["dns"]], [&Value::Null, &addresses["dns"]]);
    assert!(["ok", "warning"].contains(&text(&status, "/state")), "{status}");
    let leases: Value = serde_json::from_str(&run(&dual, &format!("leases {} -o json", Site::INFRA))?)?;
    let holders = api::items(&leases, "/leases").iter().map(|it| [text(it, "/address"), text(it, "/mac")]);
    assert_eq!(Vec::from_iter(holders), [[&ipv4, &vm.mac()?], [&ipv6, &vm.mac()?]]);
    let status = run(&dual, &format!("status --vm {}", ipv6.to_uppercase()))?;
    println!("{status}");
    assert_contains(
        &status,
        &[&format!("dhcp       ok       it was given {ipv4}"), &format!("dhcpv6     ok       it was given {ipv6}")],
    );
    Ok(())
}

mod slow {
    use std::net::Ipv6Addr;
    use std::time::Instant;

    use tombolo_lab::Vlan;

    use super::*;
    use crate::fixtures::backup::{Tool, back_up};
    use crate::fixtures::denial::permit;
    use crate::fixtures::dhcp_relay::{REPLY_TIMEOUT, Relay};
    use crate::fixtures::dhcp6::PREFIX;
    use crate::fixtures::hypershift::namespace_with_vlan;
    use crate::fixtures::infra::{claim_config_map, wait_for_cleanup, with_network};
    use crate::fixtures::leases::{LeaseHolder, ensure_ipv6_lease_kept, ensure_leases_kept, paused_ipv6_holder};

    /// The keys of the leases that wait in the VLAN's claim.
    fn retained(vlan: &Vlan) -> Result<Vec<String>> {
        let claim = claim_config_map(vlan)?.unwrap_or_default();
        Ok(claim["binaryData"].as_object().into_iter().flat_map(|data| data.keys().cloned()).collect())
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn adding_ipv6_keeps_the_ipv4_leases_and_removing_it_is_unsafe() -> Result<()> {
        let lab = Lab::shared()?;
        let site = Site::new(&lab, "widen")?;
        let home = &site.namespace;
        let before = site.serve(&site.infra())?;
        let holder = LeaseHolder::paused(&site.vlan)?;
        wait_for_leases(&site, "pool", 1)?;
        let row = home.kubectl(["get", "infra", "--output=wide", "--no-headers"]).run()?;
        let row = Vec::from_iter(row.split_whitespace()).join(" ");
        assert_contains(
            &row,
            &["192.168.100.0/24 vlan True Serving 1 127", "192.168.100.2 192.168.100.3 192.168.100.4"],
        );

        let after = site.serve(&site.dual_stack_infra())?;
        assert_eq!(after["status"]["addresses"], before["status"]["addresses"]);
        ensure_leases_kept(&[&holder], &site.vlan)?;
        let lease = paused_ipv6_holder(&site.vlan)?;

        let denial = home.applying(site.infra()).refused()?;
        assert_contains(&denial, &["spec.networkConfig.ipv6.cidr"]);
        permit(home, &format!("infra/{}", Site::INFRA), &denial)?;
        let narrowed = site.serve(&site.infra())?;
        assert_eq!([&narrowed["status"]["addressesIPv6"], &narrowed["status"]["poolIPv6"]], [&Value::Null; 2]);
        wait_until_healthy(home, Site::INFRA)?;
        holder.renew()?;
        assert_eq!(retained(&site.vlan)?, ["leases6"]);

        site.serve(&site.dual_stack_infra())?;
        ensure_ipv6_lease_kept(&lease, &site.vlan)
    }

    /// A link that is too small for IPv6 stands in for a kernel that has none.
    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn adding_ipv6_waits_while_the_pod_can_have_none_and_ipv4_is_served_meanwhile() -> Result<()> {
        let lab = Lab::shared()?;
        let site = Site::new(&lab, "no-ipv6")?;
        let (home, pod, mut small) = (&site.namespace, site.dataplane(0), site.vlan.macvlan());
        small["mtu"] = json!(1200);
        home.attachment(Site::ATTACHMENT, &small)?;
        let with_mtu = |infra| with_network(infra, "mtu", 1280);
        site.serve(&with_mtu(site.infra()))?;
        let uid = pod.uid()?;
        home.apply(with_mtu(site.dual_stack_infra()))?;
        assert_contains(&home.wait_not_ready(Site::INFRA, "IPv6Unavailable")?, &["raise the attachment's MTU"]);
        site.vlan.vm()?.udhcpc()?;
        assert_eq!(pod.uid()?, uid);

        pod.delete()?;
        home.wait_for("its successor to serve IPv4", || site.vlan.vm()?.udhcpc())?;
        home.wait_not_ready(Site::INFRA, "IPv6Unavailable")?;
        home.attachment(Site::ATTACHMENT, &site.vlan.macvlan())?;
        site.serve(&with_mtu(site.infra()))?;
        home.wait_condition(Site::INFRA, "UpToDate", "True", None)?;
        site.serve(&with_mtu(site.dual_stack_infra()))?;
        site.vlan.vm()?.dhclient6().map(drop)
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn two_spellings_of_one_address_conflict() -> Result<()> {
        let lab = Lab::shared()?;
        let (home, vlan) = namespace_with_vlan(&lab, "spelling")?;
        let dns = |name, attachment, cidr, address: &str| {
            ipv6_only(name, attachment, cidr, json!({"dns": {"serverIPv6": address}}))
        };
        home.apply(dns("first", Site::ATTACHMENT, "fd00:100::/64", "fd00:100::a"))?;
        let first = home.wait_ready("first")?;
        let second = |attachment| dns("second", attachment, "FD00:0100:0:0::/64", "FD00:0100:0:0:0:0:0:000A");
        assert_contains(
            &home.applying(second(Site::ATTACHMENT)).refused()?,
            &["dns.serverIPv6", "has this as its DNS address"],
        );

        // The webhook cannot tell where an attachment that does not exist yet will lead.
        home.apply(second("later"))?;
        home.attachment("later", &vlan.bridge())?;
        assert_contains(&home.wait_not_ready("second", "Conflict")?, &["dns.serverIPv6", "fd00:100::a", "/first"]);
        home.kubectl(["delete", "infra", "first", "--wait=false"]).run()?;
        wait_for_cleanup(&home, &first)?;
        assert_eq!(home.wait_ready("second")?["status"]["addressesIPv6"]["dns"], "fd00:100::a");
        Ok(())
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn a_deleted_infras_leases_wait_for_the_next_server_of_their_own_family() -> Result<()> {
        let lab = Lab::shared()?;
        let site = Site::new(&lab, "retained")?;
        let (home, vlan) = (&site.namespace, &site.vlan);
        let old = site.serve(&site.dual_stack_infra())?;
        let (holder, lease) = (LeaseHolder::paused(vlan)?, paused_ipv6_holder(vlan)?);
        wait_for_leases(&site, "poolIPv6", 1)?;
        home.kubectl(["delete", "infra", Site::INFRA, "--wait=false"]).run()?;
        wait_for_cleanup(home, &old)?;
        assert_eq!(retained(vlan)?, ["leases", "leases6"]);

        site.serve(&infra("four", Site::ATTACHMENT, json!({"dhcp": {}})))?;
        assert_eq!(retained(vlan)?, ["leases6"]);
        ensure_leases_kept(&[&holder], vlan)?;
        let heir = site.serve(&ipv6_only("six", Site::ATTACHMENT, Site::IPV6_PREFIX, json!({"dhcp": {}})))?;
        assert_eq!((retained(vlan)?.len(), &heir["status"]["poolIPv6"]["used"]), (0, &json!(1)));
        ensure_ipv6_lease_kept(&lease, vlan)
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn an_infra_that_is_restored_before_the_end_of_its_ipv6_ledger_waits_for_it() -> Result<()> {
        let lab = Lab::with_hypershift()?;
        let site = Site::new(&lab, "restore")?;
        let (home, vlan) = (&site.namespace, &site.vlan);
        // The ledger grows for these, and outlasts them, so the spec no longer tells its length.
        let reserved = |n: u8| json!({"mac": format!("02:00:00:00:00:{n:02x}"), "ip": format!("fd00:100::1:{n}")});
        let dhcp = json!({"reservations": Value::from_iter((0..200).map(reserved))});
        home.apply(ipv6_only("a", Site::ATTACHMENT, Site::IPV6_PREFIX, json!({"dhcp": dhcp})))?;
        home.wait_ready("a")?;
        let old = site.serve(&ipv6_only("a", Site::ATTACHMENT, Site::IPV6_PREFIX, json!({"dhcp": {}})))?;
        let (lease, backup) = (paused_ipv6_holder(vlan)?, back_up(home)?);
        api::delete(&format!("/api/v1/namespaces/{home}"))?;
        home.wait_for_deletion(&format!("/api/v1/namespaces/{home}"))?;
        let claim = claim_config_map(vlan)?.context("the lease was not retained")?;
        api::delete(&format!(
            "/api/v1/namespaces/{}/configmaps/{}",
            text(&claim, "/metadata/namespace"),
            text(&claim, "/metadata/name")
        ))?;
        let _again = Namespace::create(home.name(), "restricted")?;

        let restore = |name| {
            let object = backup.iter().find(|object| text(object, "/metadata/name") == name);
            Tool::Velero.restore(object.with_context(|| format!("the backup has no {name}"))?)
        };
        [Site::ATTACHMENT, "a-dataplane-ledger6-0", "a"].into_iter().try_for_each(restore)?;
        assert_contains(&home.wait_not_ready("a", "LedgerUnavailable")?, &["restored from a backup"]);
        restore("a-dataplane-ledger6-1")?;
        let new = home.wait_ready("a")?;
        assert_eq!([&new["spec"], &new["status"]["poolIPv6"]["used"]], [&old["spec"], &json!(1)]);
        ensure_ipv6_lease_kept(&lease, vlan)
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn the_ipv6_ledger_grows_under_a_rush_and_the_pool_is_never_called_full() -> Result<()> {
        let lab = Lab::shared()?;
        let site = Site::new(&lab, "rush")?;
        site.serve(&ipv6_only(Site::INFRA, Site::ATTACHMENT, PREFIX, json!({"dhcp": {}})))?;
        let (mut relay, started) = (Relay::<Ipv6Addr>::new(&site.vlan)?, Instant::now());
        relay.lease(1200, 100, REPLY_TIMEOUT)?;
        println!("1200 clients had their leases after {:?}", started.elapsed());
        let status = site.namespace.wait_for("the leases to be counted", || {
            relay.drain()?;
            let status = site.namespace.infra(Site::INFRA)?["status"].take();
            ensure!(status["poolIPv6"]["used"] == relay.leases.len(), "{}", status["poolIPv6"]);
            Ok(status)
        })?;
        assert_eq!(status["poolIPv6"]["size"], 10_000);
        assert_eq!(ledgers(&site.namespace)?.split(' ').count(), 8);
        let listed = tombolo(&site.namespace, &format!("leases {}", Site::INFRA)).run()?;
        assert_eq!(listed.lines().count(), relay.leases.len() + 1);
        let events = site.namespace.kubectl(["get", "events"]).run()?;
        assert!(!events.contains("PoolAvailable") && !events.contains("DriftRepaired"), "{events}");

        site.dataplane(0).delete()?;
        site.dataplane(0).wait_ready()?;
        relay.confirm(0)
    }
}
