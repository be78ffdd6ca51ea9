//! Finds an Infra by the name that a user typed.

use anyhow::{Result, anyhow, bail};
use serde_json::Value;
use tombolo_api::{
    kinds::INFRA,
    value::{ObjectKey, parse_object_name},
};

use crate::reader::{ReadError, Reader};

const MAX_SUGGESTIONS: usize = 5;
const NOT_INSTALLED: &str = "this cluster has no Infra kind: install tombolo, or choose another --context";

/// An empty namespace stands for all.
pub async fn infras(reader: &Reader, namespace: &str) -> Result<Vec<Value>> {
    match reader.list(INFRA, namespace, "").await {
        Err(ReadError::NotFound(_)) => bail!(NOT_INSTALLED),
        result => Ok(result?),
    }
}

/// The names of the namespace's Infras.
pub async fn names(reader: &Reader) -> Result<Vec<String>> {
    Ok(infras(reader, reader.namespace()).await?.iter().map(|infra| ObjectKey::of(infra, "").name).collect())
}

/// Takes `NAME`, or `infra/NAME` as `kubectl get -o name` prints it.
pub async fn infra(reader: &Reader, name: &str) -> Result<Value> {
    let is_kind = |kind: &str| matches!(kind.split('.').next(), Some("infra" | "infras"));
    let name = match name.split_once('/') {
        Some((kind, name)) if is_kind(kind) => name,
        Some((namespace, name)) => bail!("a name has no slash; for that namespace write: {name} -n {namespace}"),
        None => name,
    };
    let key = ObjectKey::new(reader.namespace(), parse_object_name(name).map_err(|why| anyhow!("{name:?} is {why}"))?);
    if let Some(infra) = reader.get(INFRA, &key).await? {
        return Ok(infra);
    }
    let others = match reader.list(INFRA, "", "").await {
        Ok(everywhere) => everywhere,
        Err(ReadError::NotFound(_)) => bail!(NOT_INSTALLED),
        Err(_) => infras(reader, &key.namespace).await.unwrap_or_default(),
    };
    let others: Vec<_> = others.iter().map(|infra| ObjectKey::of(infra, "")).collect();
    bail!("no Infra {} in namespace {}{}", key.name, key.namespace, suggest(&key, &others))
}

/// The likeliest first. With no near name, the namespace's own.
fn suggest(wanted: &ObjectKey, known: &[ObjectKey]) -> String {
    let distance = |key: &ObjectKey| strsim::damerau_levenshtein(&key.name, &wanted.name);
    let is_here = |key: &ObjectKey| key.namespace == wanted.namespace;
    let is_near = |key: &&ObjectKey| distance(key) <= wanted.name.len() / 3 || key.name.contains(&wanted.name);
    let mut near: Vec<_> = known.iter().filter(is_near).collect();
    near.sort_by_key(|key| (distance(key), !is_here(key)));
    let list = |keys: &[&ObjectKey]| {
        let spell = |key: &&ObjectKey| match is_here(key) {
            true => key.name.clone(),
            false => format!("{} -n {}", key.name, key.namespace),
        };
        let more = keys.len().checked_sub(MAX_SUGGESTIONS + 1).map(|more| format!("one of {} more", more + 1));
        keys.iter().take(MAX_SUGGESTIONS).map(spell).chain(more).collect::<Vec<_>>().join(", ")
    };
    let here: Vec<_> = known.iter().filter(|key| is_here(key)).collect();
    match (near.is_empty(), here.is_empty()) {
        (false, _) => format!("; did you mean {}?", list(&near)),
        (true, false) => format!("; it has {}", list(&here)),
        (true, true) => "; `status -A` lists those of all namespaces".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_near_names_here_and_elsewhere_or_else_what_is_here() {
        let known = [("b", "prod-east"), ("a", "prod-west"), ("a", "lab")].map(|(at, name)| ObjectKey::new(at, name));
        let suggest = |namespace, name| suggest(&ObjectKey::new(namespace, name), &known);
        assert_eq!(suggest("a", "prod-east"), "; did you mean prod-east -n b, prod-west?");
        assert_eq!(suggest("a", "lba"), "; did you mean lab?");
        assert_eq!(suggest("a", "west"), "; did you mean prod-west?");
        assert_eq!(suggest("a", "other"), "; it has prod-west, lab");
        assert_eq!(suggest("c", "other"), "; `status -A` lists those of all namespaces");
    }
}
