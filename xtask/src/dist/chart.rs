//! The packaged chart, and what it renders.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::api::text;
use tombolo_lab::host::Tools;
use tombolo_lab::{Cmd, RELEASE, chart_path};

use super::{CHART, ImageName, VERSION, files, tarball, write};
use crate::values;

/// Marks that would be untrue of an object which Helm did not install.
const HELMS_MARKS: [&str; 5] = [
    "app.kubernetes.io/managed-by",
    "helm.sh/chart",
    "helm.sh/resource-policy",
    "meta.helm.sh/release-name",
    "meta.helm.sh/release-namespace",
];

pub struct Chart {
    helm: PathBuf,
    package: PathBuf,
    /// `Chart.yaml`.
    pub about: Value,
    /// The keys under `options` in `values.yaml`.
    options: Vec<String>,
}

impl Chart {
    /// Not `helm package`, whose archive holds times and modes that differ between checkouts.
    pub fn package(image: &ImageName, folder: &Path) -> Result<Self> {
        let (source, staging) = (PathBuf::from(chart_path()), tempfile::tempdir()?);
        let read = |name: &Path| fs::read_to_string(source.join(name)).with_context(|| format!("reading {name:?}"));
        let copy = staging.path().join("tombolo");
        files(&source)?.iter().try_for_each(|name| write(&copy.join(name), &read(name)?))?;
        let values = with_image(&read("values.yaml".as_ref())?, image)?;
        write(&copy.join("README.md"), &values::readme(&read("README.md".as_ref())?, &values)?)?;
        write(&copy.join("values.yaml"), &values)?;

        let about: Value = serde_saphyr::from_str(&read("Chart.yaml".as_ref())?)?;
        for field in ["version", "appVersion"] {
            let stated = text(&about, &format!("/{field}"));
            ensure!(stated == VERSION, "Chart.yaml's {field} is {stated}, but Cargo.toml's version is {VERSION}");
        }
        let package = folder.join(CHART);
        tarball(staging.path(), &package)?;
        let defaults: Value = serde_saphyr::from_str(&values)?;
        let options = defaults.get("options").and_then(Value::as_object).context("values.yaml has no options")?;
        Ok(Self { helm: Tools::only("helm")?, package, about, options: options.keys().cloned().collect() })
    }

    /// The value of `options` that switches these on. Their names are those of `tombolo option`.
    pub fn switches(&self, names: &[String]) -> Result<Value> {
        let switch = |name: &String| {
            let key = self.options.iter().find(|key| kebab_case(key) == *name).with_context(|| {
                let known: Vec<_> = self.options.iter().map(|key| kebab_case(key)).collect();
                format!("--option: the chart has no option {name:?}; it has {}", known.join(", "))
            })?;
            Ok((key.clone(), json!({"enabled": true})))
        };
        names.iter().map(switch).collect()
    }

    /// The objects of an install, in the order to apply them.
    pub fn render(&self, namespace: &str, values: &Value) -> Result<Vec<Value>> {
        let template = Cmd::new(&self.helm).args(["template", RELEASE]).arg(&self.package);
        let printed = template.args(["--namespace", namespace, "--no-hooks", "--values=-"]).stdin(values).run();
        let printed = printed.context("the chart does not render; is --image a valid name?")?;
        let mut objects: Vec<Value> = serde_saphyr::from_multiple(&printed)?;
        for object in &mut objects {
            for place in ["/metadata/labels", "/metadata/annotations", "/spec/template/metadata/labels"] {
                if let Some(Value::Object(marks)) = object.pointer_mut(place) {
                    marks.retain(|name, _| !HELMS_MARKS.contains(&name.as_str()));
                }
            }
        }
        Ok(objects)
    }
}

fn kebab_case(key: &str) -> String {
    key.chars().flat_map(|c| c.is_ascii_uppercase().then_some('-').into_iter().chain(c.to_lowercase())).collect()
}

/// Edits the text, to keep the comments that `helm show values` prints.
fn with_image(values: &str, image: &ImageName) -> Result<String> {
    let (before, block) = values.split_once("\nimage:\n").context("values.yaml has no image")?;
    let mut block = block.to_owned();
    for (key, value) in [("repository", &image.repository), ("tag", &image.tag), ("digest", &image.digest)] {
        let start = format!("  {key}: ");
        let line = block.lines().find(|line| line.starts_with(&start)).with_context(|| format!("no image.{key}"))?;
        block = block.replacen(line, &format!("{start}{}", json!(value)), 1);
    }
    Ok(format!("{before}\nimage:\n{block}"))
}
