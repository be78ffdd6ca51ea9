//! Reading from the API server, with failures worded for an admin.

use std::time::Duration;

use anyhow::{anyhow, bail};
use kube::{Client, api::ListParams};
use serde_json::Value;
use tombolo_api::value::{ObjectKey, parse_object_name};
use tombolo_runtime::cluster::{
    Apis,
    kinds::{INFRA, ResourceKind},
};

const PATIENCE: Duration = Duration::from_secs(15);
const DENIED: &str = "you lack the right to";
const MAX_SUGGESTIONS: usize = 5;

/// The error says why something could not be read, such as which right is lacking.
pub type Seen<T> = Result<T, String>;

pub struct Reader(pub Client);

impl Reader {
    pub fn namespace(&self) -> &str {
        self.0.default_namespace()
    }

    /// `None` if there is no such object, or no such kind.
    pub(crate) async fn get(&self, kind: ResourceKind, key: &ObjectKey) -> Seen<Option<Value>> {
        let api = kind.within(&self.0, &key.namespace);
        Ok(attempt("get", kind, Some(&key.namespace), api.get(&key.name)).await?.map(Value::from))
    }

    /// `None` if there is no such kind.
    pub(crate) async fn list(
        &self,
        kind: ResourceKind,
        namespace: Option<&str>,
        labels: &str,
    ) -> Seen<Option<Vec<Value>>> {
        let api = namespace.map_or_else(|| kind.everywhere(&self.0), |namespace| kind.within(&self.0, namespace));
        let list = attempt("list", kind, namespace, api.list(&ListParams::default().labels(labels))).await?;
        Ok(list.map(|list| list.items.into_iter().map(Value::from).collect()))
    }

    pub(crate) async fn infras(&self, namespace: Option<&str>) -> anyhow::Result<Vec<Value>> {
        let listed = self.list(INFRA, namespace, "").await.map_err(anyhow::Error::msg)?;
        listed.ok_or_else(|| anyhow!("this cluster has no Infra kind: install tombolo, or choose another --context"))
    }

    /// The names of the namespace's Infras.
    pub async fn names(&self) -> anyhow::Result<Vec<String>> {
        Ok(self.infras(Some(self.namespace())).await?.iter().map(|infra| key_of(infra).name).collect())
    }

    /// Takes `NAME`, or `infra/NAME` as `kubectl get -o name` prints it.
    pub(crate) async fn infra(&self, name: &str) -> anyhow::Result<Value> {
        let is_kind = |kind: &str| matches!(kind.split('.').next(), Some("infra" | "infras"));
        let name = match name.split_once('/') {
            Some((kind, name)) if is_kind(kind) => name,
            Some((namespace, name)) => bail!("a name has no slash; for that namespace write: {name} -n {namespace}"),
            None => name,
        };
        let key =
            ObjectKey::new(self.namespace(), parse_object_name(name).map_err(|why| anyhow!("{name:?} is {why}"))?);
        if let Some(infra) = self.get(INFRA, &key).await.map_err(anyhow::Error::msg)? {
            return Ok(infra);
        }
        let others = match self.list(INFRA, None, "").await {
            Ok(Some(everywhere)) => Ok(everywhere),
            Ok(None) => Ok(self.infras(None).await?),
            Err(_) => self.infras(Some(&key.namespace)).await,
        };
        let others: Vec<_> = others.unwrap_or_default().iter().map(key_of).collect();
        bail!("no Infra {} in namespace {}{}", key.name, key.namespace, suggest(&key, &others))
    }
}

/// Whether a [`Seen`] failed for want of a right, and not for a fault.
pub fn is_denied(why: &str) -> bool {
    why.starts_with(DENIED)
}

pub fn key_of(object: &Value) -> ObjectKey {
    let text = |name: &str| object["metadata"][name].as_str().unwrap_or_default();
    ObjectKey::new(text("namespace"), text("name"))
}

async fn attempt<T>(
    verb: &str,
    kind: ResourceKind,
    namespace: Option<&str>,
    request: impl Future<Output = kube::Result<T>>,
) -> Seen<Option<T>> {
    let place = namespace.map_or_else(|| "in all namespaces".to_owned(), |name| format!("in namespace {name}"));
    let what = format!("{verb} {} {place}", kind.plural);
    match tokio::time::timeout(PATIENCE, request).await {
        Ok(Ok(found)) => Ok(Some(found)),
        Ok(Err(kube::Error::Api(status))) => match status.code {
            401 => Err("the API server refuses your credentials; log in again".to_owned()),
            403 => Err(format!("{DENIED} {what}")),
            404 => Ok(None),
            _ => Err(format!("cannot {what}: {}", status.message)),
        },
        Ok(Err(error)) => Err(format!("cannot {what}: {}", anyhow::Error::new(error).root_cause())),
        Err(_) => Err(format!("cannot {what}: the API server gave no answer in {PATIENCE:?}")),
    }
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
