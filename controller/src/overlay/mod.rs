//! The controller of `OverlayNetwork`.
//!
//! A reconcile admits a spec, gives it its VNI and records it in `status.applied`. The publisher turns all those into
//! the one config that the node agents follow, and their reports become the status.

mod attachment;
mod cilium;
mod controller;
mod metric;
mod observe;
mod publish;
mod status;
#[cfg(test)]
mod tests;

use serde_json::Value;
use tombolo_api::{
    kinds,
    overlay::{DEFAULT_PORT, OverlayKind, stated_mtu},
    value::{ObjectKey, parse_label},
};
use tombolo_runtime::{
    process::Shutdown,
    reconcile::{leader::Ended, owner::Owner},
};

use self::controller::Overlays;
use crate::{
    optional::{self, Options},
    preview::{Around, Preview, Render},
};

#[derive(clap::Args)]
pub struct Settings {
    /// Where the node agents run and report.
    #[arg(long, env = "TOMBOLO_AGENT_NAMESPACE", value_name = "NAME", value_parser = parse_label, default_value = "tombolo-overlay")]
    agent_namespace: String,
    /// The port of an OverlayNetwork that names none.
    #[arg(long, env = "TOMBOLO_VXLAN_PORT", value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..), default_value_t = DEFAULT_PORT)]
    vxlan_port: u16,
}

pub async fn run(options: Options, shutdown: &Shutdown, settings: Settings) -> anyhow::Result<Ended> {
    let start = |scope, registry: &mut _| Overlays::watch(scope, settings, registry);
    optional::run_beside(options, shutdown, start, async |overlays: &Overlays| overlays.follow_fleet().await).await
}

impl Render for OverlayKind {
    fn render(&self, overlay: &Value, _: &Around<'_>) -> Result<Preview, String> {
        let owner = Owner::offline(kinds::OVERLAY_NETWORK, ObjectKey::of(overlay, ""), overlay);
        let mtu = stated_mtu(overlay);
        let warning = mtu.is_none().then(|| "the MTU is measured on the nodes, and so is left out".to_owned());
        Ok(Preview { warnings: Vec::from_iter(warning), ..vec![attachment::render(&owner, mtu).object].into() })
    }
}
