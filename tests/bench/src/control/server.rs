//! What the API server and etcd say of their own work.

use std::collections::BTreeMap;
use std::fmt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::unistd::Pid;
use tombolo_lab::layout::ETCD;
use tombolo_lab::{Metrics, api_server_pid, kubectl};

use crate::usage;

/// What the controller makes for an Infra: an API group's path, and a resource. A binding is refused until its Role
/// exists, so the two are far apart.
pub const CHILDREN: [(&str, &str); 8] = [
    ("/apis/rbac.authorization.k8s.io/v1", "roles"),
    ("/api/v1", "services"),
    ("/api/v1", "serviceaccounts"),
    ("/apis/networking.k8s.io/v1", "networkpolicies"),
    ("/api/v1", "configmaps"),
    ("/apis/k8s.cni.cncf.io/v1", "network-attachment-definitions"),
    ("/apis/apps/v1", "statefulsets"),
    ("/apis/rbac.authorization.k8s.io/v1", "rolebindings"),
];

/// By verb and resource, whether they were granted or not. The benchmark's own requests for tokens are left out.
#[derive(Default)]
pub struct Requests(BTreeMap<(String, String), f64>);

impl Requests {
    /// Since the API server started.
    pub fn so_far() -> Result<Self> {
        let mut all = Self::default();
        let text = kubectl(["get", "--raw", "/metrics"]).run()?;
        let is_counted = |line: &&str| line.starts_with("apiserver_request_total{") && !line.contains(r#""token""#);
        for series in text.lines().filter(is_counted) {
            let label = |name| series.split(name).nth(1).and_then(|rest| rest.split('"').nth(1)).unwrap_or_default();
            let count: f64 = series.rsplit(' ').next().unwrap_or_default().parse()?;
            *all.0.entry((label(",verb=").to_owned(), label(",resource=").to_owned())).or_default() += count;
        }
        ensure!(!all.0.is_empty(), "the API server counts no requests");
        Ok(all)
    }

    /// Those that came after these.
    pub fn since(&self) -> Result<Self> {
        let mut later = Self::so_far()?;
        later.0.iter_mut().for_each(|(key, count)| *count -= self.0.get(key).unwrap_or(&0.0));
        Ok(later)
    }

    /// Of the resources that the controller has a right to write. The API server writes others itself.
    pub fn writes(&self) -> f64 {
        let resources = CHILDREN.iter().map(|(_, resource)| *resource);
        let resources =
            Vec::from_iter(resources.chain(["infras", "pods", "secrets", "events", "poddisruptionbudgets"]));
        self.count(|verb, resource| !["GET", "LIST", "WATCH"].contains(&verb) && resources.contains(&resource))
    }

    pub fn reads(&self) -> f64 {
        self.count(|verb, _| ["GET", "LIST"].contains(&verb))
    }

    pub fn access_reviews(&self) -> f64 {
        self.count(|_, resource| resource == "subjectaccessreviews")
    }

    fn count(&self, counts: impl Fn(&str, &str) -> bool) -> f64 {
        self.0.iter().filter(|((verb, resource), _)| counts(verb, resource)).fold(0.0, |sum, (_, count)| sum + count)
    }
}

/// Those that make up a hundredth or more.
impl fmt::Display for Requests {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let least = self.count(|_, _| true) / 100.0;
        let mut frequent = self.0.iter().filter(|(_, count)| **count >= least);
        frequent.try_for_each(|((verb, resource), count)| write!(f, "\n  {count} {verb} {resource}"))
    }
}

/// The size of etcd's file in MiB, which is what its quota counts.
pub fn etcd_size() -> Result<f64> {
    let metrics = Metrics::at(ETCD.trim_start_matches("http://"))?;
    Ok(metrics.value("etcd_mvcc_db_total_size_in_bytes")? / f64::from(1 << 20))
}

/// After a start it goes on for a while, filling its caches and building its OpenAPI documents.
pub fn wait_until_quiet() -> Result<()> {
    wait_until_below(api_server_pid()?, 0.1).map(drop)
}

/// Returns when it fell idle.
pub fn wait_until_idle(pid: Pid) -> Result<Instant> {
    wait_until_below(pid, 0.02)
}

fn wait_until_below(pid: Pid, cores: f64) -> Result<Instant> {
    const WINDOW: Duration = Duration::from_millis(500);
    let started = Instant::now();
    loop {
        let (before, since) = (usage::cpu(pid)?, Instant::now());
        sleep(WINDOW);
        if usage::cpu(pid)? - before < WINDOW.mul_f64(cores) {
            return Ok(since);
        }
        ensure!(started.elapsed() < super::TIMEOUT, "process {pid} is still busy");
    }
}
