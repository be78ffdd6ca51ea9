//! A group of measurements that share a lab.

use std::path::PathBuf;

use anyhow::{Context, Result};
use tombolo_lab::Cmd;
use tombolo_lab::host::Form;

use crate::{PARTS, Row};

/// The first argument of this program when it runs inside a lab.
pub const MARKER: &str = "--measure";

pub struct Part {
    /// Selects this part alone, and names its table in the manual.
    pub name: &'static str,
    /// Selects it together with others.
    pub suite: &'static str,
    pub form: Form,
    /// The Debian packages of its peers and generators.
    pub packages: &'static [&'static str],
    /// Runs inside the lab. Progress goes to standard error, since standard output carries the rows.
    pub measure: fn(&Setting) -> Result<Vec<Row>>,
}

/// What a part is told, inside its lab.
#[derive(clap::Parser)]
pub struct Setting {
    part: String,
    /// Where the part's packages are unpacked.
    #[arg(long)]
    pub peers: PathBuf,
    #[arg(long)]
    pub quick: bool,
}

impl Setting {
    /// One value for a full run, and another for `--quick`.
    pub fn pick<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }

    /// A program from the part's packages.
    pub fn program(&self, name: &str) -> Cmd {
        self.with_libraries(Cmd::new(self.path_of(name)))
    }

    pub fn path_of(&self, program: &str) -> PathBuf {
        let [system, user] = ["usr/sbin", "usr/bin"].map(|folder| self.peers.join(folder).join(program));
        if user.exists() { user } else { system }
    }

    pub fn with_libraries(&self, command: Cmd) -> Cmd {
        let folder = |top| format!("{}/{top}/{}-linux-gnu", self.peers.display(), std::env::consts::ARCH);
        command.env("LD_LIBRARY_PATH", ["usr/lib", "lib"].map(folder).join(":"))
    }

    /// Measures, and prints the rows for the process that launched the lab.
    pub fn measure(&self) -> Result<()> {
        let part = PARTS.iter().find(|part| part.name == self.part);
        let part = part.with_context(|| format!("no benchmark is called {}", self.part))?;
        println!("{}", serde_json::to_string(&(part.measure)(self)?)?);
        Ok(())
    }
}
