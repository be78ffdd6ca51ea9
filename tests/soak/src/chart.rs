//! The chart's values for a run.

use anyhow::Result;
use serde_json::json;
use tombolo_lab::{ClusterNetwork, Cmd, install_chart, refresh_garbage_collector};

/// The values that a run changes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Values {
    /// What a data plane requests. A change is rolled out.
    pub memory_mib: u32,
    pub hold: bool,
}

impl Values {
    pub const FIRST: Self = Self { memory_mib: 33, hold: false };

    /// Switches every optional kind on, and waits for their controllers.
    pub fn install() -> Result<()> {
        Self::FIRST.command().run()?;
        refresh_garbage_collector()
    }

    /// It waits for nothing, so that the rollout goes on among the plan's faults.
    pub fn upgrade(self) -> Result<()> {
        self.command().arg("--wait=hookOnly").run().map(drop)
    }

    fn command(self) -> Cmd {
        // One node of two cores must have room for every pod. On a busy machine, these are also their shares.
        let requests = |cpu| json!({"resources": {"requests": {"cpu": cpu}}});
        let on = json!({"enabled": true});
        install_chart().arg("--values=-").stdin(json!({
            "clusterRanges": Vec::from_iter(ClusterNetwork::all().iter().map(|network| network.all_pods)),
            "webhook": requests("100m"),
            "controller": requests("180m"),
            "dataplane": {"resources": {"requests": {"cpu": "35m", "memory": format!("{}Mi", self.memory_mib)}}},
            "rollout": {"maxUnavailable": 3, "hold": self.hold, "wait": false},
            "options": {"networkAddons": on, "overlayNetwork": on, "placementApi": on, "sipCluster": on},
        }))
    }
}
