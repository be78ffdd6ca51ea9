//! Builds a one-layer OCI archive from programs on this machine, with no container engine.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Cmd;
use crate::layout::{BIN, write};
use crate::oci::{Compression, Layout};

/// Numeric, so that the kubelet can check `runAsNonRoot`.
const USER: &str = "65532:65532";

/// The binary that a data plane's pod runs.
pub const DATAPLANE_BINARY: &str = "tombolo-dataplane";

/// It is built beside `tombolo`. The last release has none, and nor has a program that stands in for `tombolo`.
pub fn dataplane_beside(binary: &Path) -> Option<PathBuf> {
    Some(fs::canonicalize(binary).ok()?.with_file_name(DATAPLANE_BINARY)).filter(|path| path.exists())
}

/// Writes the product's image: `/tombolo`, `/tombolo-dataplane`, their shared libraries, and no shell.
pub fn product(binary: &Path, name: &str, archive: &Path) -> Result<()> {
    let root = Root::for_product()?;
    programs(binary).try_for_each(|(inside, program)| root.add_program(&program, inside))?;
    root.pack(name, product_config(), archive)
}

/// The product's programs, each with its name in the image.
pub fn programs(binary: &Path) -> impl Iterator<Item = (&'static str, PathBuf)> {
    [("tombolo", binary.to_owned())].into_iter().chain(dataplane_beside(binary).map(|it| (DATAPLANE_BINARY, it)))
}

pub fn product_config() -> Value {
    json!({"User": USER, "Entrypoint": ["/tombolo"]})
}

pub(crate) fn toolbox(busybox: &Path, socat: &Path, name: &str, archive: &Path) -> Result<()> {
    let root = Root::new()?;
    root.add_busybox_from(busybox)?;
    root.add_program(socat, "bin/socat")?;
    root.pack(name, json!({"User": USER, "Env": ["PATH=/bin"], "Cmd": ["/bin/sleep", "2147483647"]}), archive)
}

/// Puts the image of an OCI archive on each management node that runs.
pub(crate) fn load(archive: &Path) -> Result<()> {
    let second =
        crate::SecondNode::root().map(|root| format!("--address={}/run/containerd/containerd.sock", root.display()));
    for node in [None].into_iter().chain(second.map(Some)) {
        crate::node::runtime::ctr().args(node).args(["images", "import"]).arg(archive).run()?;
    }
    Ok(())
}

/// The name as a container runtime stores it: `tombolo:1` is `docker.io/library/tombolo:1`.
pub fn qualified(name: &str) -> String {
    let repository = match name.split_once('/') {
        None => format!("docker.io/library/{name}"),
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => name.to_owned(),
        Some(_) => format!("docker.io/{name}"),
    };
    let tagged = repository.rsplit('/').next().is_some_and(|last| last.contains(':'));
    if tagged { repository } else { format!("{repository}:latest") }
}

/// An image's file system, while it is put together.
pub struct Root(TempDir);

impl Root {
    pub fn new() -> Result<Self> {
        Ok(Self(TempDir::with_prefix("tombolo-image-")?))
    }

    /// With all that the product's image has beside programs and libraries.
    pub fn for_product() -> Result<Self> {
        let root = Self::new()?;
        write(root.path("etc/nsswitch.conf"), "hosts: files dns\n").map(|()| root)
    }

    pub fn path(&self, inside: impl AsRef<Path>) -> PathBuf {
        let inside = inside.as_ref();
        self.0.path().join(inside.strip_prefix("/").unwrap_or(inside))
    }

    /// With its shared libraries.
    pub fn add_program(&self, program: &Path, inside: &str) -> Result<()> {
        self.add_file(program, Path::new(inside))?;
        libraries(program, "")?.iter().try_for_each(|library| self.add_file(library, library))
    }

    /// The same for one of the packages that were unpacked into `folder`, where some of its libraries may be too.
    pub(crate) fn add_unpacked(&self, folder: &Path, program: &Path) -> Result<()> {
        let program = folder.join(program);
        let mut files = libraries(&program, &library_path(folder))?.into_iter().chain([program]);
        files.try_for_each(|file| self.add_file(&file, file.strip_prefix(folder).unwrap_or(&file)))
    }

    /// A shell and the usual commands, in `/bin`. For use inside a lab.
    pub fn add_busybox(&self) -> Result<()> {
        self.add_busybox_from(&Path::new(BIN).join("busybox"))
    }

    fn add_busybox_from(&self, busybox: &Path) -> Result<()> {
        self.add_program(busybox, "bin/busybox")?;
        for applet in Cmd::new(busybox).arg("--list").run()?.lines().filter(|applet| *applet != "busybox") {
            symlink("busybox", self.path("bin").join(applet))?;
        }
        Ok(())
    }

    pub fn add_script(&self, script: &str, inside: &str) -> Result<()> {
        write(self.path(inside), format!("#!/bin/sh\n{script}\n"))?;
        Ok(fs::set_permissions(self.path(inside), fs::Permissions::from_mode(0o755))?)
    }

    /// Puts the image on the management nodes. `config` is that of an OCI image, such as `{"Env": ["PATH=/bin"]}`.
    pub fn load(self, name: &str, config: Value) -> Result<()> {
        let folder = TempDir::with_prefix("tombolo-archive-")?;
        let archive = folder.path().join("image.tar");
        self.pack(name, config, &archive)?;
        load(&archive)
    }

    pub fn add_file(&self, source: &Path, inside: &Path) -> Result<()> {
        let target = self.path(inside);
        target.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::copy(source, target).with_context(|| format!("copying {} into the image", source.display()))?;
        Ok(())
    }

    pub(crate) fn pack(self, name: &str, config: Value, archive: &Path) -> Result<()> {
        let mut layout = Layout::new()?;
        let image = layout.add_image(self.0.path(), architecture(), &config, Compression::None)?;
        layout.write(name, image, archive)
    }
}

/// For `LD_LIBRARY_PATH`: where Debian's packages that were unpacked into `folder` have their libraries.
pub(crate) fn library_path(folder: &Path) -> String {
    format!("{0}/usr/lib/{1}-linux-gnu:{0}/lib/{1}-linux-gnu", folder.display(), std::env::consts::ARCH)
}

/// What this machine loads for a program, with `search` as `LD_LIBRARY_PATH`.
pub fn libraries(program: &Path, search: &str) -> Result<Vec<PathBuf>> {
    // ldd fails on a static program, which needs nothing more.
    let listing = Cmd::new("ldd").arg(program).env("LD_LIBRARY_PATH", search).output()?.stdout;
    ensure!(!listing.contains("not found"), "{} lacks a shared library:\n{listing}", program.display());
    Ok(listing.split_whitespace().filter(|word| word.starts_with('/')).map(PathBuf::from).collect())
}

/// This machine's, as images name it.
pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "powerpc64" => "ppc64le",
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_qualified_as_a_runtime_does() {
        assert_eq!(qualified("tombolo:0.1.0"), "docker.io/library/tombolo:0.1.0");
        assert_eq!(qualified("team/tombolo"), "docker.io/team/tombolo:latest");
        assert_eq!(qualified("registry.example:5000/tombolo"), "registry.example:5000/tombolo:latest");
        assert_eq!(qualified("localhost/tombolo:1"), "localhost/tombolo:1");
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn the_same_binary_gives_the_same_archive() {
        let folder = TempDir::new().unwrap();
        let build = |file: &str| {
            product(Path::new("/bin/sh"), "tombolo:1", &folder.path().join(file)).unwrap();
            fs::read(folder.path().join(file)).unwrap()
        };
        assert!(build("first.tar") == build("second.tar"));
    }
}
