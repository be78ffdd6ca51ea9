//! The OLM bundle, in the format `registry+v1`.

#![allow(clippy::indexing_slicing, reason = "a missing key of a `serde_json::Value` reads as null")]

use std::path::Path;

use anyhow::Result;
use serde_json::{Map, Value, json};
use tombolo_lab::CHART_NAMESPACE;
use tombolo_lab::api::text;
use tombolo_lab::oci::{Compression, Layout};

use super::{Chart, csv, yaml};

/// Besides a ClusterServiceVersion, of the kinds that OLM takes in a bundle.
const KINDS: [&str; 5] = ["ClusterRole", "ConfigMap", "CustomResourceDefinition", "PodDisruptionBudget", "Service"];

const ANNOTATIONS: [(&str, &str); 6] = [
    ("mediatype", "registry+v1"),
    ("manifests", "manifests/"),
    ("metadata", "metadata/"),
    ("package", "tombolo"),
    ("channels", "alpha"),
    ("channel.default", "alpha"),
];

/// Returns the objects that OLM cannot make, and that an admin must apply: those of other kinds or other namespaces.
pub fn write(chart: &Chart, options: &Value, folder: &Path) -> Result<Vec<Value>> {
    // A mode in which the webhook reads its certificate from files, as it must under OLM.
    let values = json!({"certificates": {"mode": "serviceCA"}, "options": options});
    let mut objects = chart.render(csv::NAMESPACE, &values)?;
    let csv = csv::absorb(&chart.about, &mut objects)?;
    super::write(&folder.join("manifests/tombolo.clusterserviceversion.yaml"), &yaml(&[csv])?)?;
    let mut beside = Vec::new();
    for original in objects {
        let mut object = original.clone();
        let is_at_home = csv::is_at_home(&object);
        object["metadata"].as_object_mut().and_then(|metadata| metadata.shift_remove("namespace"));
        let (kind, name) = (text(&object, "/kind"), text(&object, "/metadata/name"));
        if is_at_home && KINDS.contains(&kind) && !object.to_string().contains(csv::NAMESPACE) {
            let file = format!("manifests/{name}.{}.yaml", kind.to_lowercase());
            super::write(&folder.join(file), &yaml(&[object])?)?;
        } else {
            beside.push(serde_json::from_str(&original.to_string().replace(csv::NAMESPACE, CHART_NAMESPACE))?);
        }
    }

    let annotations = annotations();
    let labels: String =
        annotations.iter().map(|(name, value)| format!("LABEL {name}={}\n", text(value, ""))).collect();
    super::write(&folder.join("metadata/annotations.yaml"), &yaml(&[json!({"annotations": annotations})])?)?;
    let recipe = format!("FROM scratch\n{labels}COPY manifests /manifests/\nCOPY metadata /metadata/\n");
    super::write(&folder.join("Containerfile"), &recipe).map(|()| beside)
}

/// The image that the folder's `Containerfile` describes. OLM only copies its files, on any architecture.
pub fn pack(folder: &Path, name: &str, archive: &Path) -> Result<()> {
    let (root, mut layout) = (tempfile::tempdir()?, Layout::new()?);
    for file in super::files(folder)?.iter().filter(|file| *file != Path::new("Containerfile")) {
        super::copy(&folder.join(file), &root.path().join(file))?;
    }
    let image = layout.add_image(root.path(), "amd64", &json!({"Labels": annotations()}), Compression::Gzip)?;
    layout.write(name, image, archive)
}

fn annotations() -> Map<String, Value> {
    let qualified =
        |(name, value): (_, &str)| (format!("operators.operatorframework.io.bundle.{name}.v1"), value.into());
    ANNOTATIONS.into_iter().map(qualified).collect()
}
