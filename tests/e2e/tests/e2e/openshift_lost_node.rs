//! The witness under OpenShift's rules and on OVN, which runs on one node. So the lost node is only an object, and
//! another pod holds the addresses.

mod slow {
    use anyhow::{Result, ensure};
    use serde_json::json;
    use tombolo_lab::layout::NODE_NAME;
    use tombolo_lab::{Lab, Site, api};

    use crate::fixtures::network::create_attached_pod;
    use crate::fixtures::nodes::{mark_not_ready, node_of};

    const NODE: &str = "absent";

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn a_pod_on_a_localnet_is_replaced_only_once_its_addresses_are_silent() -> Result<()> {
        let lab = Lab::shared()?;
        let (site, localnet) = (Site::new(&lab, "openshift-lost")?, lab.localnet()?);
        let (home, pod, gateway) = (&site.namespace, site.dataplane(0), localnet.host()?);
        home.attachment(Site::ATTACHMENT, &localnet.config(&format!("{home}/{}", Site::ATTACHMENT)))?;
        gateway.add_address("192.168.100.1/24")?;
        let node = json!({
            "metadata": {"name": NODE, "labels": {"kubernetes.io/os": "linux", NODE: "true"}},
            "spec": {"taints": [{"key": NODE, "effect": "NoSchedule"}]},
            "status": {
                "capacity": {"cpu": "8", "memory": "8Gi", "pods": "9"},
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        });
        api::create("/api/v1/nodes", &node)?;
        api::merge_patch(&format!("/api/v1/nodes/{NODE}"), &json!({"spec": node["spec"]}))?;
        let mut infra = site.infra();
        let there = json!({"weight": 100, "preference": {"matchExpressions": [{"key": NODE, "operator": "Exists"}]}});
        infra["spec"]["pod"] = json!({
            "tolerations": [{"key": NODE, "operator": "Exists"}],
            "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [there]}},
        });
        home.apply(infra)?;
        let uid = home.wait_for("the pod to be on that node", || {
            ensure!(node_of(&pod)? == NODE);
            pod.uid()
        })?;

        let holder = create_attached_pod(home, &json!([{"name": Site::ATTACHMENT, "ips": ["192.168.100.3/24"]}]))?;
        home.pod(&holder).wait_ready()?;
        mark_not_ready(NODE)?;
        home.wait_not_ready(Site::INFRA, "NodeCutOff")?;
        assert_eq!(pod.uid()?, uid);

        // The successor would get a field that someone has added, so the witness needs it too.
        let added = json!({"spec": {"template": {"spec": {"imagePullSecrets": [{"name": "added"}]}}}});
        api::merge_patch(&format!("/apis/apps/v1/namespaces/{home}/statefulsets/{}-dataplane", Site::INFRA), &added)?;
        home.wait_for("a witness with that pull secret", || {
            let pods = api::list(&format!("/api/v1/namespaces/{home}/pods"))?;
            let witnesses = pods.iter().filter(|it| api::text(it, "/metadata/name").contains("witness"));
            let secrets = Vec::from_iter(witnesses.map(|it| api::text(it, "/spec/imagePullSecrets/0/name")));
            ensure!(secrets == ["added"], "{secrets:?}");
            Ok(())
        })?;
        home.pod(&holder).delete()?;
        home.wait_ready(Site::INFRA)?;
        assert_eq!(node_of(&pod)?, NODE_NAME);
        localnet.host()?.udhcpc()?;
        api::delete(&format!("/api/v1/nodes/{NODE}"))
    }
}
