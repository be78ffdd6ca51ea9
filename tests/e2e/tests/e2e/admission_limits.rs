//! The largest spec, and more uploads than the webhook has memory for.

mod slow {
    use std::fs::write;

    use anyhow::{Context, Result};
    use serde_json::json;
    use tombolo_lab::{CHART_NAMESPACE, Cmd, Lab, Pod, Site, api};

    use crate::fixtures::assertions::assert_contains;
    use crate::fixtures::clients::resolves;
    use crate::fixtures::infra::infra;

    /// On a busy machine, a debug build takes most of the ten seconds that a review of this size may.
    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn the_largest_spec_is_served_and_guarded_and_one_more_byte_is_denied() -> Result<()> {
        let lab = Lab::shared()?;
        let site = Site::new(&lab, "largest")?;
        let name = |index: usize, length: usize| {
            format!("{}{}.r{index:04}", "a.".repeat(length / 2), "b".repeat(1 + length % 2))
        };
        let padded = |bytes: usize| {
            let record = |index| json!({"name": name(index, (bytes + index) / 4096), "ip": "192.168.100.100"});
            let mut infra = site.infra();
            infra["spec"]["infraComponents"]["dns"]["records"] = (0..4096).map(record).collect();
            infra["metadata"]["annotations"] = json!({"note": "a".repeat(255 << 10)});
            site.namespace.applying(infra).arg("--server-side")
        };
        let too_many = 4096 * 180;
        let refusal = padded(too_many).refused()?;
        let number = |after| refusal.split_once(after)?.1.split(' ').next()?.parse::<usize>().ok();
        let excess =
            number("takes ").zip(number("at most ")).map(|(size, limit)| size - limit).context(refusal.clone())?;
        assert_contains(&padded(too_many - excess + 1).refused()?, &["spec: Too many", "at most"]);

        padded(too_many - excess).run()?;
        site.namespace.wait_ready(Site::INFRA)?;
        let vm = site.vlan.vm()?;
        vm.udhcpc()?;
        resolves(&vm, &name(0, (too_many - excess) / 4096), "192.168.100.100")?;
        let change = json!({"spec": {"networkConfig": {"gateway": "192.168.100.9"}}});
        assert_contains(&site.namespace.patch_infra(Site::INFRA, &change).unwrap_err().to_string(), &["is unsafe"]);
        Ok(())
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn a_hundred_unfinished_uploads_to_each_webhook_pod_kill_none_and_block_no_apply() -> Result<()> {
        let lab = Lab::exclusive()?;
        let (home, folder) = (lab.namespace("uploads")?, tempfile::tempdir()?);
        let (request, length) = (folder.path().join("request"), 7 << 20);
        write(
            &request,
            format!("POST /validate HTTP/1.1\r\nHost: x\r\nContent-Length: {length}\r\n\r\n{}", " ".repeat(length - 1)),
        )?;
        let pods = Pod::matching(CHART_NAMESPACE, "app.kubernetes.io/component=webhook")?;
        let processes = || pods.iter().map(Pod::pid).collect::<Result<Vec<_>>>();
        let before = processes()?;

        let mut floods = Vec::new();
        for pod in &pods {
            let target = format!("OPENSSL:{}:9443,verify=0,shut-none", api::text(&pod.get()?, "/status/podIP"));
            let script = r#"for _ in $(seq 100); do socat -b 262144 -t 30 - "$1" < "$2" 2>/dev/null & done; wait"#;
            let flood = Cmd::new("sh").args(["-c", script, "sh", &target]).arg(&request);
            floods.push(std::thread::spawn(move || flood.run()));
        }
        let mut applies = 0;
        while floods.iter().any(|flood| !flood.is_finished()) {
            applies += 1;
            home.apply(infra("a", "absent", json!({"dhcp": {"leaseTime": format!("{applies}h")}})))?;
        }
        let answers = floods.into_iter().map(|flood| flood.join().unwrap()).collect::<Result<String>>()?;
        assert_eq!(processes()?, before);
        assert!(applies > 1 && answers.contains("too many bodies are in flight"), "{applies} applies; {answers}");
        Ok(())
    }
}
