//! What the API server itself says was asked of it.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::unistd::Pid;
use tombolo_lab::{Metrics, api_server_pid, kubectl, poll_within};

use crate::usage;

/// What the controller makes for an Infra, in an order in which they can be made: an API group's path, and a resource.
pub const CHILDREN: [(&str, &str); 8] = [
    ("/api/v1", "services"),
    ("/api/v1", "serviceaccounts"),
    ("/apis/rbac.authorization.k8s.io/v1", "roles"),
    ("/apis/networking.k8s.io/v1", "networkpolicies"),
    ("/api/v1", "configmaps"),
    ("/apis/rbac.authorization.k8s.io/v1", "rolebindings"),
    ("/apis/k8s.cni.cncf.io/v1", "network-attachment-definitions"),
    ("/apis/apps/v1", "statefulsets"),
];

/// Counts since the API server started, whether it granted the requests or not.
pub struct Requests(Metrics);

impl Requests {
    pub fn so_far() -> Result<Self> {
        kubectl(["get", "--raw", "/metrics"]).run().map(Metrics::parse).map(Self)
    }

    pub fn writes(&self) -> f64 {
        self.count(&["POST", "PUT", "PATCH", "APPLY", "DELETE"])
    }

    pub fn reads(&self) -> f64 {
        self.count(&["GET", "LIST"])
    }

    pub fn access_reviews(&self) -> f64 {
        self.0.find(r#"apiserver_request_total{resource="subjectaccessreviews"}"#).unwrap_or_default()
    }

    /// Of the resources that the controller has a right to write. The API server writes others itself.
    fn count(&self, verbs: &[&str]) -> f64 {
        let resources = CHILDREN.iter().map(|(_, resource)| *resource).chain(["infras", "pods", "secrets", "events"]);
        let series = |resource| {
            verbs.iter().map(move |verb| format!(r#"apiserver_request_total{{resource="{resource}",verb="{verb}"}}"#))
        };
        resources.flat_map(series).filter_map(|series| self.0.find(&series)).sum()
    }
}

/// After a start it goes on for a while, filling its caches and building its OpenAPI documents.
pub fn wait_until_quiet() -> Result<()> {
    wait_until_idle(api_server_pid()?)
}

pub fn wait_until_idle(pid: Pid) -> Result<()> {
    const WINDOW: Duration = Duration::from_millis(500);
    poll_within(super::TIMEOUT, &format!("process {pid} to be idle"), || {
        let before = usage::cpu(pid)?;
        sleep(WINDOW);
        let used = usage::cpu(pid)? - before;
        ensure!(used < WINDOW / 25, "it used {used:?} in {WINDOW:?}");
        Ok(())
    })
}
