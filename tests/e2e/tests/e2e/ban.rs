//! A policy of the cluster that stands in a controller's way.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tombolo_lab::{kubectl, poll};

/// Has the API server refuse some writes in a namespace, until it is dropped.
pub struct Ban(String);

impl Ban {
    /// `allowed` is an expression of a ValidatingAdmissionPolicy, and `probe` a write of kubectl's that it refuses.
    pub fn new(namespace: &str, name: &str, allowed: &str, probe: &[&str]) -> Result<Self> {
        let ban = Self(format!("{namespace}-{name}"));
        let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": ban.0}, "spec": spec});
        let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*/*"], "scope": "Namespaced"});
        let here = json!({"matchLabels": {"kubernetes.io/metadata.name": namespace}});
        let constraints = json!({"resourceRules": [rule], "namespaceSelector": here});
        let policy = json!({"matchConstraints": constraints, "validations": [{"expression": allowed, "message": "banned here"}]});
        let binding = json!({"policyName": ban.0, "validationActions": ["Deny"]});
        let items = [object("ValidatingAdmissionPolicy", policy), object("ValidatingAdmissionPolicyBinding", binding)];
        kubectl(["create", "--filename=-", "--validate=false"])
            .stdin(json!({"apiVersion": "v1", "kind": "List", "items": items}))
            .run()?;
        poll("the ban to hold", || {
            let refusal = kubectl(["--namespace", namespace]).args(probe).arg("--dry-run=server").refused()?;
            ensure!(refusal.contains("banned here"), refusal);
            Ok(())
        })?;
        Ok(ban)
    }
}

impl Drop for Ban {
    fn drop(&mut self) {
        let _ = kubectl(["delete", "validatingadmissionpolicybinding,validatingadmissionpolicy", &self.0]).run();
    }
}
