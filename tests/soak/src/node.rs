//! The product's processes as the node sees them, with no help from the API server: which run, how each ended, what
//! they logged, and how large the long-lived ones are.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use nix::unistd::Pid;
use parking_lot::Mutex;
use serde_json::Value;
use tombolo_lab::api::text;
use tombolo_lab::{Background, CHART_NAMESPACE, Cmd};

use crate::checks::footprint::Sample;
use crate::topology::{HOME, Slot};

const BUNDLES: &str = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";
const POD_LOGS: &str = "/var/log/pods";

/// The process of one of the product's containers.
#[derive(Clone, Debug)]
pub struct Process {
    pub pod: String,
    pub pid: Pid,
}

#[derive(Default)]
pub struct Node(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    /// By container. Others than the product's have `None`.
    processes: BTreeMap<String, Option<Process>>,
    /// The pod that has, or had, each MAC address on a VLAN.
    macs: BTreeMap<String, String>,
    /// Held open, since the kubelet removes a log with its pod.
    open_logs: BTreeMap<PathBuf, (String, File)>,
    logs: BTreeMap<String, Vec<u8>>,
    long_lived: Vec<(Process, Vec<Sample>)>,
}

impl Process {
    pub fn slot(&self) -> Option<Slot> {
        Slot::of_pod(&self.pod)
    }

    pub fn namespace(&self) -> &'static str {
        if self.slot().is_some() { HOME } else { CHART_NAMESPACE }
    }

    /// Until then the runtime is still setting the container up.
    fn is_running(&self) -> bool {
        let is_ours = |program: PathBuf| program.ends_with("tombolo") || program.ends_with("tombolo-dataplane");
        fs::read_link(format!("/proc/{}/exe", self.pid)).is_ok_and(is_ours)
    }

    fn sample(&self, at: Duration) -> Option<Sample> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).ok()?;
        let field = |name| {
            status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<u64>().ok())
        };
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid)).ok()?.count() as u64;
        Some(Sample { at, memory_kib: field("RssAnon:")? + field("VmSwap:")?, descriptors })
    }
}

impl Node {
    /// Prints a line for each container that ends.
    pub fn follow_exits() -> Result<Background> {
        Cmd::line("ctr events").spawn()
    }

    /// In the order of their pods' names.
    pub fn running(&self) -> Vec<Process> {
        let mut seen = self.0.lock();
        let mut running = Vec::new();
        for bundle in entries(BUNDLES) {
            let container = name_of(&bundle);
            if !seen.processes.contains_key(&container)
                && let Ok(process) = read_bundle(&bundle)
            {
                seen.processes.insert(container.clone(), process);
            }
            running.extend(seen.processes.get(&container).cloned().flatten().filter(Process::is_running));
        }
        running.sort_by(|a, b| a.pod.cmp(&b.pod));
        running
    }

    /// Reads the logs, notes the pods' MAC addresses, and measures the long-lived processes.
    pub fn look(&self, now: Duration) {
        let running = self.running();
        let mut seen = self.0.lock();
        for process in running {
            if let Ok(mac) = fs::read_to_string(format!("/proc/{}/root/sys/class/net/vlan0/address", process.pid)) {
                seen.macs.insert(mac.trim().to_owned(), process.pod);
            }
        }
        for (process, samples) in &mut seen.long_lived {
            samples.extend(process.sample(now));
        }
        seen.read_logs();
    }

    /// From now on, no step may end this process.
    pub fn spare(&self, process: Process) {
        self.0.lock().long_lived.push((process, Vec::new()));
    }

    pub fn is_spared(&self, process: &Process) -> bool {
        self.0.lock().long_lived.iter().any(|(spared, _)| spared.pid == process.pid)
    }

    /// Ends their watch. Each comes with whether it still runs.
    pub fn release_long_lived(&self) -> Vec<(String, bool, Vec<Sample>)> {
        let long_lived = std::mem::take(&mut self.0.lock().long_lived);
        long_lived.into_iter().map(|(process, samples)| (process.pod.clone(), process.is_running(), samples)).collect()
    }

    pub fn pod_of_container(&self, container: &str) -> Option<String> {
        Some(self.0.lock().processes.get(container)?.as_ref()?.pod.clone())
    }

    pub fn pod_of_mac(&self, mac: &str) -> Option<String> {
        self.0.lock().macs.get(mac).cloned()
    }

    /// By the pod's name, with all its namesakes and restarts.
    pub fn logs(&self) -> BTreeMap<String, String> {
        self.0.lock().logs.iter().map(|(pod, log)| (pod.clone(), String::from_utf8_lossy(log).into_owned())).collect()
    }
}

impl Seen {
    fn read_logs(&mut self) {
        for folder in entries(POD_LOGS) {
            let name = name_of(&folder);
            let Some(pod) = name.split('_').nth(1) else { continue };
            for path in entries(&folder).flat_map(entries) {
                if !self.open_logs.contains_key(&path)
                    && let Ok(file) = File::open(&path)
                {
                    self.open_logs.insert(path, (pod.to_owned(), file));
                }
            }
        }
        self.open_logs.retain(|path, (pod, file)| {
            let exists = path.exists();
            file.read_to_end(self.logs.entry(pod.clone()).or_default()).is_ok() && exists
        });
    }
}

/// An error while the runtime has not written it all.
fn read_bundle(bundle: &Path) -> Result<Option<Process>> {
    let pid = Pid::from_raw(fs::read_to_string(bundle.join("init.pid"))?.trim().parse()?);
    let config: Value = serde_json::from_slice(&fs::read(bundle.join("config.json"))?)?;
    let annotation = |key| text(&config, &format!("/annotations/io.kubernetes.cri.{key}"));
    let is_ours = annotation("container-type") == "container"
        && [HOME, CHART_NAMESPACE].contains(&annotation("sandbox-namespace"));
    Ok(is_ours.then(|| Process { pod: annotation("sandbox-name").to_owned(), pid }))
}

fn entries<P: AsRef<Path>>(folder: P) -> impl Iterator<Item = PathBuf> + use<P> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
