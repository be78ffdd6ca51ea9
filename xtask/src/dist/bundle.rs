//! The OLM bundle, in the format `registry+v1`.

#![allow(clippy::indexing_slicing, reason = "a missing key of a `serde_json::Value` reads as null")]

use std::path::Path;

use anyhow::{Result, bail};
use serde_json::{Map, Value, json};
use tombolo_lab::api::text;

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

pub fn write(chart: &Chart, folder: &Path) -> Result<()> {
    // A mode in which the webhook reads its certificate from files, as it must under OLM.
    let mut objects = chart.render(csv::NAMESPACE, &json!({"certificates": {"mode": "serviceCA"}}))?;
    let csv = csv::absorb(&chart.about, &mut objects)?;
    super::write(&folder.join("manifests/tombolo.clusterserviceversion.yaml"), &yaml(&[csv])?)?;
    for mut object in objects {
        object["metadata"].as_object_mut().and_then(|metadata| metadata.shift_remove("namespace"));
        let (kind, name) = (text(&object, "/kind"), text(&object, "/metadata/name"));
        if !KINDS.contains(&kind) || object.to_string().contains(csv::NAMESPACE) {
            bail!(
                "a bundle cannot hold the chart's {kind} {name}: OLM does not take the kind, or it names a namespace"
            );
        }
        let file = format!("manifests/{name}.{}.yaml", kind.to_lowercase());
        super::write(&folder.join(file), &yaml(&[object])?)?;
    }

    let annotations =
        ANNOTATIONS.map(|(name, value)| (format!("operators.operatorframework.io.bundle.{name}.v1"), value));
    let labels: String = annotations.iter().map(|(name, value)| format!("LABEL {name}={value}\n")).collect();
    let annotations: Map<_, Value> = annotations.into_iter().map(|(name, value)| (name, value.into())).collect();
    super::write(&folder.join("metadata/annotations.yaml"), &yaml(&[json!({"annotations": annotations})])?)?;
    let recipe = format!("FROM scratch\n{labels}COPY manifests /manifests/\nCOPY metadata /metadata/\n");
    super::write(&folder.join("Containerfile"), &recipe)
}
