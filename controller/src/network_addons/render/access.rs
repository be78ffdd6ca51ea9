//! An add-on's ServiceAccount and rights. The controller must hold each of these itself, so the chart lists them too.

use k8s_openapi::api::rbac::v1::PolicyRule;
use tombolo_api::meta::Meta;
use tombolo_runtime::reconcile::children::Rendered;

use super::scope::Scope;
use crate::objects::rbac::{self, named_rule, rule};

#[derive(Default)]
pub struct Rights {
    pub cluster: Vec<PolicyRule>,
    /// In the add-ons' namespace.
    pub namespaced: Vec<PolicyRule>,
    /// Whether its pods use the node's network or folders, which OpenShift allows only by a further right.
    pub uses_host: bool,
}

/// A marker reads its node, and patches the capacity in its status.
pub fn marker_rights() -> Rights {
    let cluster = vec![rule("", &["nodes"], &["get"]), rule("", &["nodes/status"], &["patch"])];
    Rights { cluster, uses_host: true, ..Rights::default() }
}

impl Scope<'_> {
    pub fn account(&self, name: &str, Rights { cluster, mut namespaced, uses_host }: Rights) -> Vec<Rendered> {
        if uses_host && self.is_openshift() {
            namespaced.push(named_rule(
                "security.openshift.io",
                "securitycontextconstraints",
                &["privileged"],
                &["use"],
            ));
        }
        let account = self.metadata(name);
        let roles = [(self.cluster_metadata(&format!("tombolo-addon-{name}")), cluster), (account.clone(), namespaced)];
        let roles = roles.into_iter().filter(|(_, rules)| !rules.is_empty());
        let grants = roles.flat_map(|(metadata, rules)| rbac::grant(metadata, rules, &account.key()));
        [rbac::service_account(account.clone())].into_iter().chain(grants).collect()
    }
}
