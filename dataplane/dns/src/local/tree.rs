use std::collections::BTreeSet;

use tombolo_net::WireName;

/// Names and all their ancestors, which exist even with no records of their own (RFC 8020 §2).
#[derive(Debug)]
pub struct Tree(BTreeSet<Vec<u8>>);

impl Tree {
    pub fn new(names: impl IntoIterator<Item = WireName>) -> Self {
        Self(names.into_iter().map(|name| from_root(&name)).collect())
    }

    pub fn contains(&self, name: &WireName) -> bool {
        let key = from_root(name);
        self.0.range::<Vec<u8>, _>(&key..).next().is_some_and(|next| next.starts_with(&key))
    }
}

/// The labels in reverse order, so that a name sorts just before its descendants.
fn from_root(name: &WireName) -> Vec<u8> {
    let labels: Vec<_> = name.labels().map(|(label, _)| label).collect();
    labels.iter().rev().flat_map(|label| [label.len() as u8].into_iter().chain(label.iter().copied())).collect()
}
