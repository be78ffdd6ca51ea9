//! From `-f` arguments to documents.

use std::{
    collections::HashSet,
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use tombolo_api::manifest::{self, Document, MAX_BYTES};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

#[derive(Default)]
pub struct Inputs {
    /// Each with the name of its file.
    pub documents: Vec<(String, Document)>,
    /// One message for each input that could not be read.
    pub failures: Vec<String>,
    /// So that a file given twice does not conflict with itself, and a loop of links ends.
    seen: HashSet<PathBuf>,
}

impl Inputs {
    pub fn read(paths: &[PathBuf]) -> Self {
        let mut inputs = Self::default();
        for path in paths {
            if path == Path::new("-") {
                inputs.add("<stdin>".to_owned(), Ok(io::stdin()));
            } else {
                inputs.visit(path);
            }
        }
        inputs
    }

    pub fn includes(&self, path: &Path) -> bool {
        fs::canonicalize(path).is_ok_and(|path| self.seen.contains(&path))
    }

    fn visit(&mut self, path: &Path) {
        if !self.seen.insert(fs::canonicalize(path).unwrap_or_else(|_| path.to_owned())) {
            return;
        }
        if !path.is_dir() {
            return self.add(path.display().to_string(), fs::File::open(path));
        }
        match fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect()) {
            Ok::<Vec<PathBuf>, _>(mut entries) => {
                entries.sort();
                entries.iter().filter(|entry| belongs(entry)).for_each(|entry| self.visit(entry));
            }
            Err(error) => self.failures.push(format!("{}: error: {error}", path.display())),
        }
    }

    fn add(&mut self, name: String, source: io::Result<impl Read>) {
        let mut bytes = Vec::new();
        if let Err(error) = source.and_then(|source| source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)) {
            return self.failures.push(format!("{name}: error: {error}"));
        }
        match manifest::read(&bytes) {
            Ok(documents) => self.documents.extend(documents.into_iter().map(|document| (name.clone(), document))),
            Err(error) => {
                let line = error.line.map(|line| format!(":{line}")).unwrap_or_default();
                self.failures.push(format!("{name}{line}: error: {}", error.reason));
            }
        }
    }
}

/// Whether an entry of a folder is read: manifests and further folders, but nothing hidden.
fn belongs(path: &Path) -> bool {
    let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let is_manifest =
        path.extension().is_some_and(|found| EXTENSIONS.iter().any(|known| found.eq_ignore_ascii_case(known)));
    !is_hidden && (is_manifest || path.is_dir())
}
