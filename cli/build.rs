//! Links a release so that less of it becomes resident in a data plane.

use std::{env, process::Command};

/// The first glibc whose loader reads packed relocations.
const GLIBC: [u32; 2] = [2, 36];
/// `layout.ld` needs this. `.cargo/config.toml` sets it, but any other source of flags replaces that.
const MANGLING: &str = "symbol-mangling-version=v0";

fn main() {
    println!("cargo::rerun-if-changed=layout.ld");
    let variable = |name| env::var(name).unwrap_or_default();
    // Neither mold nor gold reads such a script, so a linker that the user chose gets no options.
    let is_usual_linker = variable("RUSTC_LINKER").is_empty() && !variable("CARGO_ENCODED_RUSTFLAGS").contains("link");
    if variable("PROFILE") != "release" || variable("CARGO_CFG_TARGET_OS") != "linux" || !is_usual_linker {
        return;
    }
    if !variable("CARGO_ENCODED_RUSTFLAGS").contains(MANGLING) {
        println!("cargo::warning=RUSTFLAGS lacks `-C {MANGLING}`, so a data plane will take more memory");
    }
    println!("cargo::rustc-link-arg-bins=-T{}/layout.ld", variable("CARGO_MANIFEST_DIR"));
    // The loader reads every relocation. Unpacked, they take 0.7 MiB.
    if variable("HOST") == variable("TARGET") && glibc().is_some_and(|version| version.as_slice() >= GLIBC.as_slice()) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc() -> Option<Vec<u32>> {
    let printed = String::from_utf8(Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout).ok()?;
    printed.trim().strip_prefix("glibc ")?.split('.').map(|number| number.parse().ok()).collect()
}
