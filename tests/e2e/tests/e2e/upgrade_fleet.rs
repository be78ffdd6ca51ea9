//! Ten Infras on two nodes go from the last release to this one.

mod slow {
    use std::time::Instant;

    use anyhow::{Result, ensure};
    use serde_json::json;
    use tombolo_lab::api::text;
    use tombolo_lab::{Lab, Site, chart_path};

    use crate::fixtures::fleet::{Fleet, rollout};
    use crate::fixtures::last_release::{helm_to, install_last_release};

    /// The release cannot read such a configuration, so its image must not get the new addresses.
    fn gain_ipv6(site: &Site) -> Result<()> {
        let edit = json!({"spec": {"networkConfig": {"ipv6": {"cidr": Site::IPV6_PREFIX}}}});
        site.namespace.patch_infra(Site::INFRA, &edit)?;
        let template = site.namespace.wait_for("a template with IPv6", || {
            let set = site.namespace.get("statefulset", &format!("{}-dataplane", Site::INFRA))?;
            ensure!(set["spec"]["template"]["metadata"].to_string().contains("fd00:100::"));
            Ok(set["spec"]["template"].clone())
        })?;
        assert_eq!(template["spec"]["containers"][0]["image"], "tombolo:0.2.0");
        site.vlan.vm()?.dhclient6().map(drop)
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn no_more_data_planes_are_down_than_the_setting_allows() -> Result<()> {
        let lab = Lab::without_chart()?;
        install_last_release(&lab)?;
        let mut fleet = Fleet::serve(&lab, 10)?;
        let upgrade = |values: &str| helm_to(chart_path().as_ref()).args(["--reset-values", "--set", values]).run();
        upgrade("rollout.hold=true")?;
        fleet.wait_for_all("RolloutHeld")?;
        fleet.0.iter().try_for_each(|member| member.site.namespace.wait_ready(Site::INFRA).map(drop))?;
        fleet.ensure_undisturbed()?;

        // A pod that waits comes back as it was. It cannot say that it reads an edit, so an edit has it replaced.
        let image = |number| {
            anyhow::Ok(text(&fleet.site(number).dataplane(0).wait_ready()?, "/spec/containers/0/image").to_owned())
        };
        fleet.site(3).dataplane(0).delete()?;
        assert_eq!(image(3)?, "tombolo:released");
        let edit = json!({"spec": {"infraComponents": {"dhcp": {"leaseTime": "7h"}}}});
        fleet.site(5).namespace.patch_infra(Site::INFRA, &edit)?;
        fleet.wait_for(5, "Current")?;
        assert_eq!([image(4)?, image(5)?], ["tombolo:released", "tombolo:0.2.0"]);
        gain_ipv6(fleet.site(6))?;
        fleet.wait_for(6, "Current")?;

        let began = Instant::now();
        let most_down = fleet.most_down(|| {
            upgrade("rollout.maxUnavailable=2")?;
            rollout("--wait=all --timeout=5m").run().map(|said| println!("{said}"))
        })?;
        println!("measured: 8 data planes upgraded in {:.0?}, at most {most_down} down, of 2 allowed", began.elapsed());
        let failovers =
            fleet.site(9).namespace.kubectl(["get", "events", "--field-selector=reason=Failover", "--output=name"]);
        assert_ne!(failovers.run()?, "", "the pair did not hand over");
        assert!((1..=2).contains(&most_down));
        fleet.wait_for_all("Current")?;
        assert!(fleet.pods()?.values().flatten().all(|pod| pod["spec"]["containers"][0]["image"] == "tombolo:0.2.0"));
        fleet.reconnect()
    }
}
