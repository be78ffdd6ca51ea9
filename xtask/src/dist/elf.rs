//! What a program asks of the machine that runs it, for any architecture.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::ValueEnum;
use tombolo_lab::Cmd;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Architecture {
    Amd64,
    Arm64,
}

impl Architecture {
    /// As images and Debian call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// As compilers call it.
    pub fn machine(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    pub fn rust_target(self) -> String {
        format!("{}-unknown-linux-gnu", self.machine())
    }

    pub fn is_native(self) -> bool {
        self.machine() == std::env::consts::ARCH
    }
}

#[derive(Debug, PartialEq)]
pub struct Elf {
    pub architecture: Architecture,
    pub interpreter: Option<PathBuf>,
    /// The file names of its shared libraries.
    pub needed: Vec<String>,
    /// The oldest glibc that loads it.
    pub glibc: Option<(u32, u32)>,
}

impl Elf {
    pub fn read(file: &Path) -> Result<Self> {
        let readelf = Cmd::line("readelf --wide --file-header --program-headers --dynamic --version-info");
        let printed = readelf.arg(file).env("LC_ALL", "C").run()?;
        Self::parse(&printed).with_context(|| format!("{} is for neither amd64 nor arm64", file.display()))
    }

    fn parse(printed: &str) -> Option<Self> {
        let after =
            |label: &'static str| printed.lines().filter_map(move |line| Some(line.split_once(label)?.1.trim()));
        let architecture = match after("Machine:").next()? {
            "Advanced Micro Devices X86-64" => Architecture::Amd64,
            "AArch64" => Architecture::Arm64,
            _ => return None,
        };
        let version = |text: &str| {
            let mut numbers = text.split(['.', ' ']).map(str::parse);
            Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
        };
        Some(Self {
            architecture,
            interpreter: after("program interpreter:").next().map(|path| path.trim_end_matches(']').into()),
            needed: after("Shared library: [").map(|name| name.trim_end_matches(']').to_owned()).collect(),
            glibc: after("Name: GLIBC_").filter_map(version).max(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_of_glibc_compare_as_numbers() {
        let printed = "Machine: AArch64\n0x10: Name: GLIBC_2.9  Flags: none\n0x20: Name: GLIBC_2.28  Flags: none\n\
                       0x30: Name: GLIBC_PRIVATE  Flags: none\n0x40: Name: GLIBC_2.3.4  Flags: none";
        assert_eq!(Elf::parse(printed).unwrap().glibc, Some((2, 28)));
        assert_eq!(Elf::parse("Machine: IBM S/390"), None);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn reads_a_real_program_and_names_a_file_that_is_none() {
        let elf = Elf::read(&std::env::current_exe().unwrap()).unwrap();
        assert!(elf.architecture.is_native() && elf.interpreter.unwrap().exists() && elf.glibc.is_some());
        assert!(elf.needed.contains(&"libc.so.6".to_owned()));
        assert!(Elf::read("Cargo.toml".as_ref()).unwrap_err().to_string().contains("Cargo.toml"));
    }
}
