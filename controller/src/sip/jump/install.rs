//! Copies this program into a volume, with the loader and libraries that it needs: the jump image may have others.

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::sip::jump::layout::{LAUNCHER, PASSWD, TOOLS};

pub fn install() -> Result<()> {
    let (program, lib) = (env::current_exe()?, Path::new(TOOLS).join("lib"));
    let copy = |from: &Path, name: &str| {
        fs::create_dir_all(&lib)?;
        // A copy keeps its mode, so one from an earlier try may be read-only.
        let _ = fs::remove_file(lib.join(name));
        fs::copy(from, lib.join(name)).with_context(|| format!("cannot copy {} to {}", from.display(), lib.display()))
    };
    copy(&program, "tombolo")?;
    // glibc's loader then lists the libraries and exits, as it does for ldd.
    let listing = Command::new(&program).arg("--version").env("LD_TRACE_LOADED_OBJECTS", "1").output()?.stdout;
    let mut start = String::new();
    for (name, path) in libraries(&String::from_utf8_lossy(&listing)) {
        copy(&path, name.unwrap_or("loader"))?;
        if name.is_none() {
            start = format!("{TOOLS}/lib/loader --library-path {TOOLS}/lib ");
        }
    }
    script(Path::new(LAUNCHER), &format!("{start}{TOOLS}/lib/tombolo jump"))?;
    script(&Path::new(TOOLS).join("bin/host"), &format!("{LAUNCHER} host"))?;
    Ok(fs::write(Path::new(TOOLS).join(PASSWD), "")?)
}

/// The name by which each is looked for, and its file. The loader has no such name.
fn libraries(listing: &str) -> impl Iterator<Item = (Option<&str>, PathBuf)> {
    listing.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, "=>", path, _] if path.starts_with('/') => Some(((!name.starts_with('/')).then_some(name), path.into())),
        [path, _] if path.starts_with('/') => Some((None, path.into())),
        _ => None,
    })
}

fn script(path: &Path, command: &str) -> Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, format!("#!/bin/sh\nexec {command} \"$@\"\n"))?;
    Ok(fs::set_permissions(path, fs::Permissions::from_mode(0o755))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loader_is_told_from_the_libraries_and_a_static_program_has_neither() {
        let listing = "\tlinux-vdso.so.1 (0x1)\n\tlibc.so.6 => /lib/libc-2.31.so (0x2)\n\t/lib64/ld-linux.so.2 (0x3)\n";
        let found: Vec<_> = libraries(listing).collect();
        assert_eq!(found, [(Some("libc.so.6"), "/lib/libc-2.31.so".into()), (None, "/lib64/ld-linux.so.2".into())]);
        assert_eq!(libraries("tombolo 0.1.0\n").count(), 0);
    }
}
