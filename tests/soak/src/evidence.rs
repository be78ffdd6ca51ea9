//! What `--logs` keeps, since the lab is gone once a run ends.

use std::{fs, path::Path};

use anyhow::Result;
use tombolo_lab::{Cmd, layout::LOGS};

use crate::fixture::Fixture;

pub fn save(fixture: &Fixture, footprints: &str, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    fixture.node.logs().iter().try_for_each(|(pod, log)| fs::write(folder.join(format!("{pod}.log")), log))?;
    fs::write(folder.join("footprints.tsv"), footprints)?;
    // These tell a fault of Kubernetes' own from one of tombolo's.
    for (file, command) in [
        ("objects.yaml", "kubectl get infras,statefulsets,pods,services,endpointslices --all-namespaces --output=yaml"),
        ("rules.nft", "nft list ruleset"),
    ] {
        fs::write(folder.join(file), Cmd::line(command).run().unwrap_or_else(|error| format!("{error:#}")))?;
    }
    for log in ["kube-controller-manager.log", "kube-proxy.log", "kubelet.log"] {
        fs::copy(Path::new(LOGS).join(log), folder.join(log))?;
    }
    Ok(())
}
