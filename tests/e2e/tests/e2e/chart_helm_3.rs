//! The manual's commands, as they are written, with Helm 3.

mod slow {
    use std::{env, fs};

    use anyhow::{Context, Result};
    use serde_json::json;
    use tombolo_lab::api::text;
    use tombolo_lab::host::release::helm_3;
    use tombolo_lab::layout::repository;
    use tombolo_lab::{
        CHART_NAMESPACE, Cmd, INFRA_API, Lab, RELEASE, Site, api, chart_path, helm, kubectl, manual,
        refresh_garbage_collector,
    };

    use crate::fixtures::assertions::assert_contains;
    use crate::fixtures::clients::infra_with_echo;
    use crate::fixtures::next_release::{VERSION, commands, ensure_served};
    use crate::fixtures::release::{bundles, under_steady_applies, upgrade};

    const CRD: &str = "infras.hostedcluster.densityops.com";
    const CRD_TITLE: &str = "/spec/versions/0/schema/openAPIV3Schema/title";

    /// Every name for the chart stands for `chart`, and the registry's image for the lab's.
    fn shell(script: &str, chart: &str) -> Result<Cmd> {
        let names =
            ["CHART", "charts/tombolo", &format!("target/dist/tombolo-{VERSION}.tgz")].map(|it| format!(" {it}"));
        let script = names
            .iter()
            .fold(script.replace("registry.example.com/", ""), |script, name| script.replace(name, " $chart"));
        let path = format!("{}:{}", helm_3()?.display(), env::var("PATH")?);
        Ok(Cmd::line("bash -euo pipefail -c").arg(script).env("PATH", path).env("chart", chart))
    }

    /// The calls of helm in a page's blocks and in its text.
    fn helm_commands(page: &str) -> Result<Vec<String>> {
        let blocks: String = manual::blocks(page)?.into_iter().map(|block| block.text.replace("\\\n", "")).collect();
        let prose: String = fs::read_to_string(repository(page))?.split("```").step_by(2).collect();
        let all = blocks.lines().map(|line| line.trim_start_matches("$ ")).chain(prose.split('`').skip(1).step_by(2));
        let calls = all.filter(|it| it.starts_with("helm ")).filter_map(|it| it.split(['|', '#']).next());
        Ok(calls.map(|it| it.trim_end_matches([' ', '\\']).to_owned()).collect())
    }

    fn command(page: &str, start: &str) -> Result<String> {
        helm_commands(page)?
            .into_iter()
            .find(|it| it.starts_with(start))
            .with_context(|| format!("{page} lacks {start}"))
    }

    fn crd_title() -> Result<String> {
        Ok(text(&kubectl(["get", "crd", CRD, "--output=json"]).json()?, CRD_TITLE).to_owned())
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn helm_3_knows_every_flag_of_the_manuals_commands() -> Result<()> {
        let _lab = Lab::without_chart()?;
        assert!(shell("helm version --short", "")?.run()?.starts_with("v3."));
        let mut pages = Vec::from(["README.md", "CHANGELOG.md", "charts/tombolo/README.md"].map(str::to_owned));
        for file in repository("docs").read_dir()? {
            pages.extend(file?.file_name().to_str().filter(|it| it.ends_with(".md")).map(|it| format!("docs/{it}")));
        }
        let mut checked = 0;
        for page in pages {
            for command in
                helm_commands(&page)?.iter().filter(|command| command.contains(" -") && !command.starts_with("helm -"))
            {
                // The flags are read before the help is printed.
                let words = command.split_whitespace().skip(1);
                Cmd::new(helm_3()?.join("helm"))
                    .args(words)
                    .args(["ARGUMENT", "--help"])
                    .run()
                    .context(page.clone())?;
                checked += 1;
            }
        }
        assert!(checked > 15, "only {checked} commands were found");
        Ok(())
    }

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn helm_3_installs_upgrades_fails_rolls_back_and_uninstalls() -> Result<()> {
        let (lab, folder, chart) = (Lab::exclusive()?, tempfile::tempdir()?, chart_path());
        let run = |script: &str| shell(script, &chart)?.run();
        let uninstall = || {
            run(&commands("docs/upgrade.md", "Uninstall")?)?;
            assert_eq!(api::find(&format!("/api/v1/namespaces/{CHART_NAMESPACE}"))?, None);
            lab.wait_for("the kind to go", || api::find(INFRA_API)?.is_none().then_some(()).context("it is served"))
        };
        uninstall()?;
        run(&command("README.md", "helm install")?)?;

        // A CRD that another tool wrote is taken over, schema and all.
        run(&format!("helm uninstall {RELEASE} --namespace {CHART_NAMESPACE}"))?;
        let foreign = json!([
            {"op": "add", "path": CRD_TITLE, "value": "foreign"},
            {"op": "remove", "path": "/metadata/annotations"},
            {"op": "remove", "path": "/metadata/labels"},
        ]);
        kubectl(["patch", "crd", CRD, "--type=json", &format!("--patch={foreign}")]).run()?;
        let install = commands("docs/install.md", "Install with Helm")?;
        assert_contains(&shell(&install, &chart)?.refused()?, &["CustomResourceDefinition", "ownership"]);
        run(&(commands("docs/upgrade.md", "Take over a CRD")? + &install))?;
        assert_eq!(crd_title()?, "Infra");
        refresh_garbage_collector()?;
        let site = Site::new(&lab, "helm-3")?;
        site.serve(&infra_with_echo(&site)?)?;
        ensure_served(&site.vlan)?;

        // The next chart has another CRD, and replaces the webhook's pods and the data plane's.
        let next = folder.path().join("tombolo");
        Cmd::line("cp --recursive").arg(&chart).arg(&next).run()?;
        let crds = next.join("files/infras.yaml");
        fs::write(&crds, fs::read_to_string(&crds)?.replace("title: Infra\n", "title: Next\n"))?;
        let upgrade_to = |values: &str| {
            let command = command("docs/upgrade.md", "helm upgrade tombolo")?;
            shell(&format!("{command} --set {values}"), &next.to_string_lossy())
        };
        let (trusted, tenant) = (bundles(RELEASE)?, lab.namespace("steady")?);
        let values = "dataplane.resources.limits.memory=200Mi,webhook.shutdownDelaySeconds=6";
        under_steady_applies(&tenant, || upgrade_to(values)?.run())?;
        drop(tenant);
        let settle = || Cmd::line("tombolo rollout --wait all --timeout 3m").run();
        settle()?;
        let upgraded = site.dataplane(0).wait_ready()?;
        assert_eq!(text(&upgraded, "/spec/containers/0/resources/limits/memory"), "200Mi");
        assert_eq!((crd_title()?.as_str(), bundles(RELEASE)?), ("Next", trusted));

        let rollback = command("docs/rollout.md", "helm rollback")?;
        for (values, said) in
            [("image.tag=absent", "tombolo-image-check"), ("dataplane.nodeSelector.vlans=typo", "affinity/selector")]
        {
            let failure = upgrade_to(&format!("rollout.timeoutSeconds=20,{values}"))?.output()?;
            assert!(!failure.success(), "{failure}");
            assert_contains(&failure.to_string(), &[said]);
            run(&rollback)?;
            lab.wait_for("the rollback to clear the failure", settle)?;
            assert_eq!(site.dataplane(0).uid()?, upgraded["metadata"]["uid"]);
            ensure_served(&site.vlan)?;
        }

        // Helm 4 goes on from Helm 3's release, with no flag for that.
        upgrade().run()?;
        assert_eq!(crd_title()?, "Infra");
        assert_eq!(
            helm(["status", RELEASE, "--namespace", CHART_NAMESPACE, "--output=json"]).json()?["info"]["status"],
            "deployed"
        );
        uninstall()
    }
}
