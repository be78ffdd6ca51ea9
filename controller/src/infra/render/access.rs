//! The data plane's rights: its own configuration, status and ledger, each by name.

use serde_json::json;
use tombolo_runtime::{cluster::kinds, reconcile::children::Rendered};

use super::Scope;

pub(super) fn objects(scope: &Scope<'_>, shards: u32) -> [Rendered; 3] {
    let names = &scope.names;
    let ledger = (0..shards).map(|shard| names.ledger(shard)).collect();
    let grants: [(Vec<String>, &[&str]); 3] = [
        (vec![names.config()], &["get", "list", "watch"]),
        (vec![names.status()], &["get", "list", "watch", "patch"]),
        (ledger, &["get", "update", "patch"]),
    ];
    // A rule with no names would cover every ConfigMap.
    let rules: Vec<_> = grants
        .into_iter()
        .filter(|(names, _)| !names.is_empty())
        .map(|(names, verbs)| json!({"apiGroups": [""], "resources": ["configmaps"], "resourceNames": names, "verbs": verbs}))
        .collect();
    let binding = json!({
        "roleRef": {"apiGroup": kinds::ROLE.group(), "kind": "Role", "name": names.base},
        "subjects": [{"kind": "ServiceAccount", "name": names.base, "namespace": scope.owner.key.namespace}],
    });
    [
        scope.object(kinds::SERVICE_ACCOUNT, &json!({})),
        scope.object(kinds::ROLE, &json!({"rules": rules})),
        scope.object(kinds::ROLE_BINDING, &binding),
    ]
}
