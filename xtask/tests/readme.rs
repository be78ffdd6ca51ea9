//! The README's commands and manifests, as they are written, and every example, on a fresh cluster.
#![cfg(test)]

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use tombolo_lab::api::text;
use tombolo_lab::layout::{BIN, KUBECONFIG, repository};
use tombolo_lab::{Cmd, ControlPlane, Lab, Namespace, Registry, Vlan, image, kubectl, manual};

const NAME: &str = "the_readme_and_the_examples_work_as_written";
/// `lifecycle.rs` runs the first. The second is what runs this one.
const RUN_AROUND_THIS: [&str; 2] = ["cargo xtask demo", "cargo xtask test"];
/// The one departure from the text: a release build would take minutes, so the binary under test stands in for it.
const CARGO: &str = r#"cargo() {
  [ "$*" = "xtask image" ]
  mkdir -p target/release && cp "$LAB_BIN/tombolo" "$LAB_BIN/tombolo-dataplane" target/release/
  xtask image --binary target/release/tombolo --output target/tombolo.oci.tar
}"#;

#[test]
#[ignore = "needs the lab: run cargo xtask test"]
fn the_readme_and_the_examples_work_as_written() -> Result<()> {
    if env::var("KUBECONFIG").is_ok_and(|path| path == KUBECONFIG) {
        return in_the_lab();
    }
    let binary = env::var("LAB_BINARY").context("LAB_BINARY must name a tombolo binary")?;
    let lab = Cmd::new(env!("CARGO_BIN_EXE_xtask")).args(["lab", "--binary", &binary, "--"]).arg(env::current_exe()?);
    let printed = lab.args(["--include-ignored", "--exact", NAME]).timeout(Duration::from_secs(600)).run()?;
    assert!(printed.contains("1 passed"), "{printed}");
    Ok(())
}

fn in_the_lab() -> Result<()> {
    let _lab = Lab::without_chart()?;
    let (_registry, _vlans) = (Registry::start()?, [Vlan::create("vlan100")?, Vlan::create("vlan200")?]);
    let busybox = image::Root::new()?;
    busybox.add_busybox()?;
    busybox.load("busybox:1.37", json!({"Env": ["PATH=/bin"]}))?;
    let _control_plane = ControlPlane::create(Namespace::create("clusters-my-cluster", "restricted")?)?;
    let checkout = TempDir::new()?;
    for folder in ["charts", "examples"] {
        symlink(repository(folder), checkout.path().join(folder))?;
    }

    let blocks = manual::blocks("README.md")?;
    let unknown = blocks.iter().find(|block| !["sh", "yaml", "text"].contains(&block.language.as_str()));
    ensure!(unknown.is_none(), "this test cannot run {unknown:?}");
    let of = |language: &'static str| blocks.iter().filter(move |block| block.language == language);
    let commands = of("sh").flat_map(|block| block.text.lines());
    let commands: Vec<_> = commands.filter(|line| RUN_AROUND_THIS.iter().all(|it| !line.starts_with(it))).collect();
    let script = format!("{CARGO}\ncd \"$CHECKOUT\"\n{}", commands.join("\n"));
    let shell = Cmd::line("bash -euxo pipefail -c").arg(script).env("CHECKOUT", checkout.path()).env("LAB_BIN", BIN);
    shell.timeout(Duration::from_secs(400)).run()?;
    let images =
        kubectl(["get", "pods", "--namespace=clusters", "--output=jsonpath={.items[*].spec.containers[0].image}"]);
    assert_eq!(images.run()?, concat!("registry.example.com/tombolo:", env!("CARGO_PKG_VERSION")));

    kubectl(["delete", "infras", "--all", "--namespace=clusters"]).run()?;
    assert_ne!(of("yaml").count(), 0);
    of("yaml").try_for_each(|block| serve(&block.text))?;
    examples(&repository("examples"))?.iter().try_for_each(|path| try_example(path))
}

fn try_example(path: &Path) -> Result<()> {
    let manifest = fs::read_to_string(path)?;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&manifest)?;
    let has = |kind| objects.iter().any(|object| text(object, "/kind") == kind);
    if path.starts_with(repository("examples/refused")) {
        let refusal = kubectl(["apply", "--filename=-"]).stdin(&manifest).refused()?;
        ensure!(refusal.contains("is invalid: spec."), "{}: {refusal}", path.display());
        Ok(())
    } else if has("Infra") {
        serve(&manifest)
    } else if has("NetworkAttachmentDefinition") || has("DaemonSet") {
        kubectl(["apply", "--dry-run=server", "--filename=-"]).stdin(&manifest).run().map(drop)
    } else {
        // Its kind is not in this cluster.
        let name = path.strip_prefix(repository(""))?;
        let search = Cmd::line("grep --recursive --fixed-strings --quiet").arg(name).arg(repository("tests/e2e/tests"));
        search.run().map(drop).with_context(|| format!("no end-to-end test applies {}", name.display()))
    }
}

fn serve(manifest: &str) -> Result<()> {
    for step in [&["apply"][..], &["wait", "--for=condition=Ready", "--timeout=2m"], &["delete"]] {
        kubectl(step).arg("--filename=-").stdin(manifest).timeout(Duration::from_secs(150)).run()?;
    }
    Ok(())
}

fn examples(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        found.extend(if path.is_dir() { examples(&path)? } else { vec![path] });
    }
    found.sort();
    Ok(found)
}
