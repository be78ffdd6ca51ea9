//! The standalone form's spec in force, kept in the state directory so that a restart carries its defaults as an edit does.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow};
use tombolo_api::standalone::Applied;

const FILE: &str = "applied-spec.json";

pub struct AppliedFile {
    dir: PathBuf,
    stored: Option<Applied>,
}

impl AppliedFile {
    /// Writes nothing, since another process may hold the directory.
    pub fn open(dir: &Path) -> anyhow::Result<Self> {
        let path = dir.join(FILE);
        let damaged = |why| {
            anyhow!(
                "{} is damaged: {why}\nRestore it. Or write each serverIP and the DHCP range that VMs use into the Infra, \
                and then delete it",
                path.display()
            )
        };
        let stored = match fs::read(&path) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => None,
            read => {
                let bytes = read.with_context(|| format!("cannot read {}", path.display()))?;
                Some(Applied::decode(&bytes).map_err(damaged)?)
            }
        };
        Ok(Self { dir: dir.into(), stored })
    }

    pub fn stored(&self) -> Option<&Applied> {
        self.stored.as_ref()
    }

    /// Writes only what differs, so that a restart works on a full disk.
    pub fn store(&mut self, applied: &Applied) -> Result<(), String> {
        if self.stored() == Some(applied) {
            return Ok(());
        }
        let path = self.dir.join(FILE);
        let draft = path.with_extension("new");
        let write = || {
            let mut file = File::create(&draft)?;
            file.write_all(applied.encode().as_bytes())?;
            file.sync_all()?;
            fs::rename(&draft, &path)?;
            File::open(&self.dir)?.sync_all()
        };
        write().map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        self.stored = Some(applied.clone());
        Ok(())
    }
}
