//! The management cluster is dual-stack.

use anyhow::{Result, ensure};
use serde_json::json;
use tombolo_lab::api::{self, items};
use tombolo_lab::{Families, Lab, Site};

use crate::fixtures::management_cluster::{admission_defaults_and_denies, infra_serves, operator_runs};

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn the_operator_installs_upgrades_passes_helm_test_and_is_scraped() -> Result<()> {
    operator_runs(&Lab::shared()?)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn admission_defaults_and_denies_an_overlap_with_the_clusters_ipv6_ranges() -> Result<()> {
    admission_defaults_and_denies(&Lab::shared()?)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_ipv4_vlan_is_served_and_kept_out() -> Result<()> {
    infra_serves(&Lab::shared()?, Families::Ipv4)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn an_ipv6_vlan_is_served_and_kept_out() -> Result<()> {
    infra_serves(&Lab::shared()?, Families::Ipv6)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_dual_stack_vlan_is_served_and_kept_out() -> Result<()> {
    infra_serves(&Lab::shared()?, Families::Dual)
}

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn a_way_in_that_becomes_a_load_balancer_has_one_family_until_an_admin_widens_it() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "way-in")?;
    let (home, mut infra) = (&site.namespace, site.infra());
    let mut families_as = |kind: &str, lease_time: &str| {
        let components = &mut infra["spec"]["infraComponents"];
        components["proxy"]["expose"] = json!([{"name": "apps", "cluster": "a", "type": kind}]);
        components["dhcp"]["leaseTime"] = json!(lease_time);
        site.serve(&infra)?;
        let service = home.get("service", "apps")?;
        ensure!(service["spec"]["type"] == kind, "{service}");
        Ok(items(&service, "/spec/clusterIPs").len())
    };
    assert_eq!([families_as("ClusterIP", "1h")?, families_as("LoadBalancer", "1h")?], [2, 1]);
    let both = json!({"spec": {"ipFamilyPolicy": "PreferDualStack"}});
    api::merge_patch(&format!("/api/v1/namespaces/{home}/services/apps"), &both)?;
    assert_eq!(families_as("LoadBalancer", "2h")?, 2);
    Ok(())
}
