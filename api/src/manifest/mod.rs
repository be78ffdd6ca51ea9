//! Reads Kubernetes manifests as kubectl does, and remembers the line of every field.

mod batch;
mod envelope;
mod node;
mod text;

use std::collections::HashMap;

pub use batch::{Batch, Checked, Input};
use node::Node;
use serde_json::Value;

use crate::field::FieldPath;

/// The most that one input may hold.
pub const MAX_BYTES: usize = 64 << 20;

/// Why an input cannot be read at all.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{reason}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct Unreadable {
    pub line: Option<u64>,
    pub reason: String,
}

/// One object of an input.
#[derive(Clone, Debug)]
pub struct Document {
    pub object: Value,
    first_line: u64,
    lines: HashMap<FieldPath, u64>,
}

impl Document {
    pub fn kind(&self) -> &str {
        self.object["kind"].as_str().unwrap_or_default()
    }

    /// The line of a field or, if it is not there, of the nearest block around it.
    pub fn line(&self, path: &FieldPath) -> u64 {
        let mut paths = std::iter::successors(Some(path.clone()), FieldPath::parent);
        paths.find_map(|path| self.lines.get(&path).copied()).unwrap_or(self.first_line)
    }
}

/// Every object in YAML or JSON, with `List`s opened. Empty documents, and ones that are no object, are passed over.
pub fn read(bytes: &[u8]) -> Result<Vec<Document>, Unreadable> {
    if bytes.len() > MAX_BYTES {
        return Err(Unreadable { line: None, reason: format!("larger than the limit of {} MiB", MAX_BYTES >> 20) });
    }
    let mut documents = Vec::new();
    // Files that were joined keep their byte order marks.
    for node in node::parse(&text::decode(bytes)?.replace("\n\u{feff}", "\n"))? {
        open(node, &mut documents);
    }
    Ok(documents)
}

fn open(node: Node, documents: &mut Vec<Document>) {
    match node.into_items() {
        Ok(items) => items.into_iter().for_each(|item| open(item, documents)),
        Err(node) => {
            let (first_line, mut lines) = (node.line, HashMap::new());
            let object = node.into_value(&FieldPath::ROOT, &mut lines);
            if object.is_object() {
                documents.push(Document { object, first_line, lines });
            }
        }
    }
}
