//! The shared libraries of an image, and the packages that they come from.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tombolo_lab::host::debian;
use tombolo_lab::{Cmd, image};

use super::elf::{Architecture, Elf};

/// Where those of another architecture come from, with its security updates.
const SUITE: &str = "bookworm";
const SUITES_SYSTEM: [&str; 2] = ["debian", "12"];
const SUITES_GLIBC: (u32, u32) = (2, 36);

const FIELDS: &str = "--showformat=${Package} ${Version} ${source:Package} ${source:Version}";

pub struct Library {
    pub file: PathBuf,
    /// None on a machine without dpkg.
    pub package: Option<Package>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Package {
    pub name: String,
    pub version: String,
    pub source: String,
    pub source_version: String,
    /// `ID` and `VERSION_ID` of its distribution's `os-release`.
    pub system: [String; 2],
    pub copyright: String,
}

/// By their paths in the image.
pub type Libraries = BTreeMap<PathBuf, Library>;

/// This machine's own; for another architecture, Debian's, which are fetched into `scratch`.
pub fn find(architecture: Architecture, programs: &[PathBuf], scratch: &Path) -> Result<Libraries> {
    if architecture.is_native() { installed(programs) } else { fetched(architecture, programs, scratch) }
}

fn installed(programs: &[PathBuf]) -> Result<Libraries> {
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let field = |name| release.lines().find_map(|line| line.strip_prefix(name)).unwrap_or("").trim_matches('"');
    let mut files = BTreeSet::new();
    for program in programs {
        files.extend(image::libraries(program, "")?);
    }
    let describe = |file: PathBuf| {
        // dpkg knows a file either under /usr/lib or under /lib, which is a link to it.
        let real = fs::canonicalize(&file)?;
        let mut paths = [real.clone(), Path::new("/").join(real.strip_prefix("/usr").unwrap_or(&real))].into_iter();
        let owner = paths.find_map(|path| Cmd::line("dpkg-query --search").arg(path).run().ok());
        let package = owner.as_deref().and_then(|printed| printed.lines().last()?.split_once(": ")).map(|(name, _)| {
            let fields = Cmd::line("dpkg-query --show").args([FIELDS, name]).run()?;
            Package::new(&fields, [field("ID="), field("VERSION_ID=")], Path::new("/"))
        });
        if package.is_none() {
            eprintln!(
                "warning: no Debian package owns {}, so the SBOM and the notices name only the file",
                file.display()
            );
        }
        Ok((file.clone(), Library { file, package: package.transpose()? }))
    };
    files.into_iter().map(describe).collect()
}

fn fetched(architecture: Architecture, programs: &[PathBuf], scratch: &Path) -> Result<Libraries> {
    let root = scratch.join("root");
    let debs = debian::unpack(SUITE, architecture.name(), &["libc6", "libgcc-s1"], &scratch.join("debs"), &root)?;
    let listing = |deb: &PathBuf| Ok((Cmd::line("dpkg-deb --contents").arg(deb).run()?, deb.clone()));
    let listings = debs.iter().map(listing).collect::<Result<Vec<_>>>()?;
    let folder = PathBuf::from(format!("lib/{}-linux-gnu", architecture.machine()));

    let (mut libraries, mut waiting) = (Libraries::new(), programs.to_vec());
    while let Some(user) = waiting.pop() {
        let elf = Elf::read(&user)?;
        ensure!(elf.glibc <= Some(SUITES_GLIBC), "{} needs a later glibc than Debian {SUITE} has", user.display());
        for inside in
            elf.interpreter.into_iter().chain(elf.needed.iter().map(|name| Path::new("/").join(&folder).join(name)))
        {
            let name = inside.file_name().context("a library has no name")?;
            if libraries.keys().any(|known| known.file_name() == Some(name)) {
                continue;
            }
            let packaged = folder.join(name);
            let line_end = format!(" ./{}", packaged.display());
            let owner = listings.iter().find(|(listing, _)| listing.lines().any(|line| line.ends_with(&line_end)));
            let (_, deb) =
                owner.with_context(|| format!("{} needs {name:?}, which the image lacks", user.display()))?;
            let package =
                Package::new(&Cmd::line("dpkg-deb --show").arg(FIELDS).arg(deb).run()?, SUITES_SYSTEM, &root)?;
            waiting.push(root.join(&packaged));
            libraries.insert(inside, Library { file: root.join(packaged), package: Some(package) });
        }
    }
    Ok(libraries)
}

impl Package {
    fn new(fields: &str, system: [&str; 2], root: &Path) -> Result<Self> {
        let words = <[String; 4]>::try_from(Vec::from_iter(fields.split(' ').map(str::to_owned))).ok();
        let [name, version, source, source_version] = words.with_context(|| format!("dpkg printed {fields:?}"))?;
        let file = root.join(format!("usr/share/doc/{name}/copyright"));
        let copyright = fs::read_to_string(&file).with_context(|| format!("reading {}", file.display()))?;
        Ok(Self { name, version, source, source_version, system: system.map(str::to_owned), copyright })
    }
}

/// Each package once, in order.
pub fn packages(libraries: &Libraries) -> BTreeSet<&Package> {
    libraries.values().filter_map(|library| library.package.as_ref()).collect()
}
