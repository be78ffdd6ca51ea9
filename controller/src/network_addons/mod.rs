//! The controller of `NetworkAddonsConfig`. Rendering is pure.

mod controller;
mod render;
mod settings;
mod status;

use clap::Parser;
pub use controller::Addons;
use serde_json::Value;
pub use settings::Settings;
use tombolo_api::{
    kinds,
    network_addons::{AdmissionContext, NetworkAddonsKind, Platform, admit, key},
};
use tombolo_runtime::reconcile::owner::Owner;

use crate::preview::{Around, Preview, Render};

impl Render for NetworkAddonsKind {
    /// With the settings that the controller's variables give.
    fn render(&self, config: &Value, around: &Around<'_>) -> Result<Preview, String> {
        let settings = Settings::try_parse_from(["network-addons"]).map_err(|error| error.to_string())?;
        let admission = admit(config, &AdmissionContext::default());
        let plan = admission.plan().ok_or_else(|| admission.findings.summary(1))?;
        let owner = Owner::offline(kinds::NETWORK_ADDONS_CONFIG, key(), config);
        let inputs =
            render::RenderInputs { platform: Platform::among(&around.manifests.objects), ..Default::default() };
        let mut objects = Vec::new();
        for part in render::render(&owner, plan, &inputs, &settings) {
            objects.extend(part.crds.iter().flat_map(serde_json::to_value));
            objects.extend(part.children.into_iter().map(|child| child.object));
        }
        Ok(objects.into())
    }
}
