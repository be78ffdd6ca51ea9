//! The two views of a data plane in a pod.

use anyhow::{Result, ensure};
use serde_json::json;
use tombolo_lab::layout::hosted_name;
use tombolo_lab::{Cmd, Lab, Site, api};

use crate::fixtures::standalone::machine;

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn each_side_has_its_own_view_and_a_vm_cannot_reach_the_other() -> Result<()> {
    let lab = Lab::shared()?;
    let site = Site::new(&lab, "views")?;
    site.serve(&site.infra())?;
    let (vm, name, pod_ip) = (machine(&site.vlan, 50)?, hosted_name("oauth"), site.dataplane(0).ip()?);
    let service = site.namespace.get("service", &format!("{}-dataplane", Site::INFRA))?;
    let service_ip = api::text(&service, "/spec/clusterIP");
    let from_the_pod_network = |server: &str, expected: &str| {
        site.namespace.wait_for(&format!("{server} to answer with {expected}"), || {
            for transport in ["+notcp", "+tcp"] {
                let answer =
                    Cmd::line(&format!("dig -r +short +timeout=1 +tries=1 {transport} @{server} {name}")).run()?;
                ensure!(answer == expected, "it answered {answer}");
            }
            Ok(())
        })
    };
    for transport in ["+notcp", "+tcp"] {
        assert_eq!(vm.dig(["+short", transport, &name])?, "192.168.100.4");
    }
    from_the_pod_network(&pod_ip.to_string(), service_ip)?;
    from_the_pod_network(service_ip, service_ip)?;

    // The pod's other addresses can be reached from the VLAN, but DNS does not listen there.
    vm.ip(&format!("route add {pod_ip} via 192.168.100.3")).run()?;
    for server in [pod_ip.to_string(), "192.168.100.4".into()] {
        for transport in ["+notcp", "+tcp"] {
            let output = vm
                .command("dig")
                .args(["-r", "+tries=1", "+timeout=20", transport, &format!("@{server}"), &name])
                .output()?;
            assert!(!output.success() && output.stdout.contains("connection refused"), "{output}");
        }
    }

    let internal = json!({"spec": {"infraComponents": {"proxy": {"internalProxyService": "192.0.2.7"}}}});
    site.namespace.patch_infra(Site::INFRA, &internal)?;
    from_the_pod_network(service_ip, "192.0.2.7")?;
    assert_eq!(vm.dig(["+short", &name])?, "192.168.100.4");
    Ok(())
}
