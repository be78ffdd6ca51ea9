//! Writes an OCI image layout as an archive. The same files always give the same bytes.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Cmd;
use crate::api::text;
use crate::image::qualified;
use crate::layout::write;

/// The annotation that holds an archive's full name.
pub const NAME: &str = "io.containerd.image.name";

const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";

#[derive(Clone, Copy)]
pub enum Compression {
    None,
    /// A push would compress the layer otherwise, and so change the image's digest.
    Gzip,
}

/// Each `add_` method returns the descriptor of what it added.
pub struct Layout {
    folder: TempDir,
    /// The paths of the first image's configuration and layer.
    first: Option<[String; 2]>,
}

impl Layout {
    pub fn new() -> Result<Self> {
        Ok(Self { folder: TempDir::with_prefix("tombolo-layout-")?, first: None })
    }

    /// An image whose one layer is the folder `root`.
    pub fn add_image(&mut self, root: &Path, architecture: &str, config: &Value, how: Compression) -> Result<Value> {
        let draft = self.path("blob");
        tar(root, &draft)?;
        let (layer, plain) = match how {
            Compression::None => {
                let layer = self.seal(&draft, LAYER)?;
                let plain = text(&layer, "/digest").to_owned();
                (layer, plain)
            }
            Compression::Gzip => {
                let plain = format!("sha256:{}", hash("sha256sum", &draft)?);
                (self.seal(&gzip(&draft)?, &format!("{LAYER}+gzip"))?, plain)
            }
        };
        let rootfs = json!({"type": "layers", "diff_ids": [plain]});
        let config = json!({"architecture": architecture, "os": "linux", "config": config, "rootfs": rootfs});
        let config = self.add_json("application/vnd.oci.image.config.v1+json", &config)?;
        self.first.get_or_insert([&config, &layer].map(blob_path));

        let media_type = "application/vnd.oci.image.manifest.v1+json";
        let manifest = json!({"schemaVersion": 2, "mediaType": media_type, "config": config, "layers": [layer]});
        with(self.add_json(media_type, &manifest)?, "platform", json!({"architecture": architecture, "os": "linux"}))
    }

    pub fn add_index(&self, images: &[Value]) -> Result<Value> {
        let media_type = "application/vnd.oci.image.index.v1+json";
        self.add_json(media_type, &json!({"schemaVersion": 2, "mediaType": media_type, "manifests": images}))
    }

    /// Gives `name` to an image or an index.
    pub fn write(self, name: &str, descriptor: Value, archive: &Path) -> Result<()> {
        let (name, [config, layer]) = (qualified(name), self.first.as_ref().context("the layout has no image")?);
        // Older versions of `docker load` read only this file.
        let docker = json!([{"Config": config, "RepoTags": [name], "Layers": [layer]}]);
        write(self.path("manifest.json"), docker.to_string())?;
        let names = json!({NAME: name, "org.opencontainers.image.ref.name": name.rsplit(':').next()});
        let index = json!({"schemaVersion": 2, "manifests": [with(descriptor, "annotations", names)?]});
        write(self.path("index.json"), index.to_string())?;
        write(self.path("oci-layout"), json!({"imageLayoutVersion": "1.0.0"}).to_string())?;
        tar(self.folder.path(), archive)
    }

    fn path(&self, inside: &str) -> PathBuf {
        self.folder.path().join(inside)
    }

    fn add_json(&self, media_type: &str, content: &Value) -> Result<Value> {
        write(self.path("blob"), content.to_string())?;
        self.seal(&self.path("blob"), media_type)
    }

    /// Moves a file to its content address.
    fn seal(&self, file: &Path, media_type: &str) -> Result<Value> {
        let digest = format!("sha256:{}", hash("sha256sum", file)?);
        let descriptor = json!({"mediaType": media_type, "digest": digest, "size": file.metadata()?.len()});
        fs::create_dir_all(self.path("blobs/sha256"))?;
        fs::rename(file, self.path(&blob_path(&descriptor)))?;
        Ok(descriptor)
    }
}

/// Where a layout has what a descriptor stands for.
pub fn blob_path(descriptor: &Value) -> String {
    format!("blobs/{}", text(descriptor, "/digest").replace(':', "/"))
}

fn with(mut descriptor: Value, field: &str, value: Value) -> Result<Value> {
    descriptor.as_object_mut().context("a descriptor is an object")?.insert(field.into(), value);
    Ok(descriptor)
}

/// By a program such as `sha256sum`. A hash in Rust would be built without optimisation here, and take seconds.
pub fn hash(program: &str, file: &Path) -> Result<String> {
    let printed = Cmd::new(program).arg("--zero").arg(file).run()?;
    Ok(printed.split(' ').next().unwrap_or_default().to_owned())
}

/// The same files give the same bytes, whoever packs them and when.
pub fn tar(folder: &Path, archive: &Path) -> Result<()> {
    let mut entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
    entries.sort();
    Cmd::line(
        "tar --create --force-local --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX",
    )
    .arg("--file")
    .arg(archive)
    .arg("--directory")
    .arg(folder)
    .args(entries)
    .run()
    .map(drop)
}

/// Replaces a file with `FILE.gz`, and returns that.
pub fn gzip(file: &Path) -> Result<PathBuf> {
    Cmd::line("gzip --no-name").arg(file).run().map(|_| file.with_added_extension("gz"))
}

pub fn untar(archive: &Path, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    Cmd::line("tar --extract --force-local --file").arg(archive).arg("--directory").arg(folder).run().map(drop)
}
