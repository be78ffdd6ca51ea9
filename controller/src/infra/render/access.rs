//! The data plane's rights: its own configuration, status and ledger, each by name.

use tombolo_runtime::reconcile::children::Rendered;

use super::scope::Scope;
use crate::objects::rbac::{self, READ, named_rule};

pub(super) fn objects(scope: &Scope<'_>, shards: u32) -> [Rendered; 3] {
    let names = &scope.names;
    let ledger: Vec<_> = (0..shards).map(|shard| names.ledger(shard)).collect();
    let mut rules = vec![
        named_rule("", "configmaps", &[names.config()], READ),
        named_rule("", "configmaps", &[names.status()], &["get", "list", "watch", "patch"]),
    ];
    // A rule with no names would cover every ConfigMap.
    if !ledger.is_empty() {
        rules.push(named_rule("", "configmaps", &ledger, &["get", "update", "patch"]));
    }
    let [role, binding] = rbac::grant(scope.metadata(&names.base), rules, &scope.key(&names.base));
    [rbac::service_account(scope.metadata(&names.base)), role, binding]
}
