//! New settings reach the data planes one at a time, and bad ones reach none.

use anyhow::Result;
use serde_json::json;
use tombolo_lab::api::text;
use tombolo_lab::{Lab, Pod, Site, Vlan};

use crate::fixtures::assertions::assert_contains;
use crate::fixtures::fleet::{Fleet, rollout, upgrade_with};
use crate::fixtures::infra::{pause, resume};

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn bad_settings_stop_at_the_trial_and_good_ones_go_in_turn_but_for_a_hold_or_a_pause() -> Result<()> {
    let lab = Lab::exclusive()?;
    let mut fleet = Fleet::serve(&lab, 3)?;
    // Other tests may have left Infras, and any of them may go first.
    let typo = json!({"dataplane": {"nodeSelector": {"vlans": "typo"}}, "rollout": {"timeoutSeconds": 5}});
    let failure = upgrade_with(&typo).output()?;
    assert!(!failure.success());
    assert_contains(&failure.to_string(), &["Failed: ", "no node can take pod", "node affinity/selector"]);
    assert_eq!(rollout("").output()?.code, 1);
    assert_eq!(Pod::controller()?.metrics()?.get(r#"tombolo_rollout_data_planes{stage="failed"}"#)?, 1);
    fleet.wait_for(1, "RolloutPending")?;
    fleet.ensure_undisturbed()?;

    // Neither an eviction nor an edit that needs a new pod brings the bad setting.
    fleet.site(0).dataplane(0).delete()?;
    let moved = json!({"spec": {"availability": "ActiveStandby"}});
    fleet.site(1).namespace.patch_infra(Site::INFRA, &moved)?;
    fleet.site(1).namespace.wait_condition(Site::INFRA, "Redundant", "True", None)?;
    fleet.reconnect()?;
    let steady = || [0, 2].map(|number| fleet.site(number).dataplane(0).uid().ok());
    let before = steady();
    fleet.roll_back()?;
    // The new pair now gets a pair's share of CPU.
    fleet.site(1).namespace.kubectl(["rollout", "status", "statefulset/my-cluster-dataplane", "--timeout=2m"]).run()?;
    assert_eq!(steady(), before);
    fleet.reconnect()?;

    let good =
        |hold: bool| upgrade_with(&json!({"dataplane": {"podLabels": {"team": "a"}}, "rollout": {"hold": hold}}));
    good(true).run()?;
    fleet.wait_for_all("RolloutHeld")?;
    assert!(rollout("").run()?.starts_with("Held: "));
    fleet.ensure_undisturbed()?;

    // The template that is held is the one that the controller applied, whatever it has become.
    let (home, set) = (&fleet.site(0).namespace, "statefulset/my-cluster-dataplane");
    let template =
        || Ok::<_, anyhow::Error>(home.get("statefulset", "my-cluster-dataplane")?["spec"]["template"].take());
    let held = template()?;
    home.kubectl(["set", "image", set, "dataplane=edited"]).run()?;
    home.wait_for("the edit to be undone", || {
        let now = template()?;
        anyhow::ensure!(now == held, "{now}");
        Ok(())
    })?;
    home.kubectl(["rollout", "status", set, "--timeout=2m"]).run()?;
    fleet.wait_for_all("RolloutHeld")?;
    fleet.reconnect()?;

    let home = &fleet.site(1).namespace;
    pause(home)?;
    let most_down =
        fleet.most_down(|| good(false).run().and_then(|_| rollout("--wait=all --timeout=3m").run()).map(drop))?;
    assert_eq!(most_down, 1);
    let teams = || -> Result<Vec<String>> {
        let of_members = fleet.pods()?.into_values().map(|pods| {
            let own = pods.iter().filter(|pod| !text(pod, "/metadata/name").contains("trial"));
            own.map(|pod| text(pod, "/metadata/labels/team")).collect()
        });
        Ok(of_members.collect())
    };
    assert_eq!(teams()?, ["a", "", "aa"]);
    resume(home)?;
    fleet.wait_for_all("Current")?;
    assert_eq!(teams()?, ["a", "aa", "aa"]);
    fleet.reconnect()
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn an_edit_of_the_attachment_that_no_pod_can_use_is_undone() -> Result<()> {
        let lab = Lab::exclusive()?;
        upgrade_with(&json!({"rollout": {"trial": false}})).run()?;
        let site = Site::with(&lab, lab.namespace("relinked")?, Vlan::bridge)?;
        let home = &site.namespace;
        site.serve(&site.infra())?;
        let broken = json!({"cniVersion": "0.3.1", "name": "vms", "plugins": [site.vlan.bridge(), {"type": "absent"}]});
        home.attachment(Site::ATTACHMENT, &broken)?;
        let failure = home.wait_condition(Site::INFRA, "UpToDate", "False", Some("RolloutFailed"))?;
        assert_contains(text(&failure, "/message"), &["the previous template is back", "absent"]);
        home.wait_ready(Site::INFRA)?;
        site.vlan.vm()?.udhcpc()?;

        let pod = site.dataplane(0).uid()?;
        home.attachment(Site::ATTACHMENT, &site.vlan.bridge())?;
        home.wait_condition(Site::INFRA, "UpToDate", "True", None)?;
        assert_eq!(site.dataplane(0).uid()?, pod);
        Ok(())
    }
}
