//! The licences and copyright notices that must go with the programs and libraries.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use tombolo_lab::layout::repository;

use super::crates::Crate;
use super::libraries::{Libraries, packages};
use super::{copy, files, write};
use crate::cargo::rustc;

/// Where Debian's copyright files send the reader for a licence's text.
const COMMON: &str = "/usr/share/common-licenses";

/// Our own licence, and those of the crates and of Rust's standard library.
pub fn write_for_programs(crates: &[Crate], folder: &Path) -> Result<()> {
    copy(&repository("LICENSE"), &folder.join("LICENSE"))?;
    write(&folder.join("crates.txt"), &of_crates(crates)?)?;
    let standard = Path::new(&rustc("--print sysroot")?).join("share/doc/rust/COPYRIGHT-library.html");
    if standard.exists() {
        return copy(&standard, &folder.join("rust-std.html"));
    }
    write(&folder.join("rust-std.txt"), "Rust's standard library is used under Apache-2.0, whose text is in LICENSE.\n")
}

pub fn write_for_libraries(libraries: &Libraries, folder: &Path) -> Result<()> {
    for package in packages(libraries) {
        let ([system, release], source, version) = (&package.system, &package.source, &package.source_version);
        let origin =
            format!("The unchanged files of {system} {release}. Their source is its package {source} {version}.");
        write(&folder.join(format!("{}.txt", package.name)), &format!("{origin}\n\n{}", package.copyright))?;
        for name in files(COMMON.as_ref())? {
            let licence = Path::new(COMMON).join(&name);
            if package.copyright.contains(&*licence.to_string_lossy()) {
                copy(&licence, &folder.join("common-licenses").join(name))?;
            }
        }
    }
    Ok(())
}

/// Each text once, under the crates that have it.
fn of_crates(crates: &[Crate]) -> Result<String> {
    let mut texts = BTreeMap::<String, Vec<String>>::new();
    for Crate { name, version, licence, folder, .. } in crates {
        let mut found = Vec::new();
        for file in files(folder)?.iter().filter(|file| is_notice(file)) {
            found.push(String::from_utf8_lossy(&fs::read(folder.join(file))?).trim_end().to_owned());
        }
        if found.is_empty() {
            // The one licence that asks for no notice of the crate's own.
            let is_apache = !licence.contains(" AND ") && licence.split(" OR ").any(|choice| choice == "Apache-2.0");
            ensure!(is_apache, "{name} {version} has no licence file, and {licence:?} asks for its notice");
            found.push("Used under Apache-2.0, whose text is in LICENSE.".to_owned());
        }
        found.into_iter().for_each(|text| texts.entry(text).or_default().push(format!("{name} {version} ({licence})")));
    }
    let rule = "=".repeat(79);
    Ok(texts.iter().map(|(text, users)| format!("{rule}\n{}\n{rule}\n\n{text}\n\n", users.join("\n"))).collect())
}

fn is_notice(file: &Path) -> bool {
    let starts = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"];
    let is_named_so =
        |part: &std::ffi::OsStr| starts.iter().any(|it| part.to_string_lossy().to_uppercase().starts_with(it));
    file.iter().any(is_named_so) && file.extension().is_none_or(|extension| extension != "rs")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nested_notice_is_found_and_a_missing_one_stops_the_release() {
        let folder = tempfile::tempdir().unwrap();
        let under = |licence: &str| {
            let (name, version, folder) = ("a".into(), "1.0.0".into(), folder.path().into());
            of_crates(&[Crate { name, version, licence: licence.into(), sha256: String::new(), folder }])
        };
        write(&folder.path().join("src/license.rs"), "fn code() {}").unwrap();
        assert!(under("MIT OR Apache-2.0").unwrap().contains("Used under Apache-2.0"));
        for licence in ["MIT", "Apache-2.0 AND ISC", ""] {
            assert!(under(licence).unwrap_err().to_string().starts_with("a 1.0.0 has no licence file"));
        }
        write(&folder.path().join("third_party/b/LICENSE"), "Copyright B").unwrap();
        let notices = under("MIT").unwrap();
        assert!(notices.contains("a 1.0.0 (MIT)") && notices.contains("Copyright B") && !notices.contains("fn code"));
    }
}
