//! The product's processes as the two nodes see them, with no help from the API server: which run, how each ended, what
//! they logged, and how large the long-lived ones are.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use parking_lot::Mutex;
use tombolo_api::value::Family;
use tombolo_lab::{Background, CHART_NAMESPACE, Cmd, Container, Identity};

use crate::checks::footprint::Sample;
use crate::topology::{AddressBlock, HOME, Slot};

const NAMESPACES: [&str; 3] = [HOME, CHART_NAMESPACE, "tombolo-overlay"];

/// The process of one of the product's containers.
#[derive(Clone, Debug)]
pub struct Process {
    pub namespace: String,
    pub pod: String,
    pub pid: Pid,
    pub is_on_second_node: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Controller,
    Webhook,
    /// The controller of an optional kind.
    OptionController,
    Agent,
    DataPlane(Slot),
    /// These two end by themselves, with their verdict as their exit code.
    Trial,
    Witness,
}

#[derive(Default)]
pub struct Node(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    /// By container. Others than the product's have `None`.
    processes: BTreeMap<String, Option<Process>>,
    /// The pod of each of the product's containers, even of one that ran too briefly for its process to be seen.
    pods: BTreeMap<String, String>,
    /// The pod that has, or had, each MAC address on a VLAN.
    macs: BTreeMap<String, String>,
    /// By device and inode, and held open, since the kubelet rotates a log and removes it with its pod.
    open_logs: BTreeMap<(u64, u64), (String, File)>,
    logs: BTreeMap<String, Vec<u8>>,
    long_lived: Vec<(Process, Vec<Sample>)>,
    /// Each prints a line for each container that ends. The first is on the first node.
    exit_watches: Vec<Background>,
}

impl Role {
    pub fn of(pod: &str) -> Self {
        match Slot::of_pod(pod) {
            Some(_) if pod.contains("-trial-") => Self::Trial,
            Some(_) if pod.contains("-witness-") => Self::Witness,
            Some(slot) => Self::DataPlane(slot),
            None if pod.starts_with("tombolo-controller-") => Self::Controller,
            None if pod.starts_with("tombolo-webhook-") => Self::Webhook,
            None if pod.starts_with("tombolo-overlay-agent-") => Self::Agent,
            None => Self::OptionController,
        }
    }
}

impl Process {
    /// An error while the runtime has not written it all.
    fn of(container: &Container) -> Result<Option<Self>> {
        let Identity { kind, namespace, pod } = container.identity()?;
        if kind != "container" || !NAMESPACES.contains(&namespace.as_str()) {
            return Ok(None);
        }
        let pid = container.pid().context("it does not run")?;
        Ok(Some(Self { namespace, pod, pid, is_on_second_node: container.is_on_second_node() }))
    }

    pub fn role(&self) -> Role {
        Role::of(&self.pod)
    }

    /// The Infra that it serves.
    pub fn slot(&self) -> Option<Slot> {
        if let Role::DataPlane(slot) = self.role() { Some(slot) } else { None }
    }

    /// Whether it has the first address of its VLAN's subnet, as the holder of a long-lived pair does.
    pub fn has_addresses(&self) -> bool {
        let address = format!("|-- {}\n", AddressBlock::FIRST.dhcp(Family::Ipv4));
        fs::read_to_string(format!("/proc/{}/net/fib_trie", self.pid)).is_ok_and(|routes| routes.contains(&address))
    }

    pub fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", self.namespace, self.pod)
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
    /// Call it for each boot of a node, with its file system.
    pub fn follow_exits(&self, root: &Path) -> Result<()> {
        let watch =
            Cmd::line("ctr --address").arg(root.join("run/containerd/containerd.sock")).arg("events").spawn()?;
        self.0.lock().exit_watches.push(watch);
        Ok(())
    }

    /// What `ctr events` has printed on both nodes. The watches of the second node's earlier boots have ended with it.
    pub fn exits(&self) -> Result<String> {
        let watches = &mut self.0.lock().exit_watches;
        let last = watches.len().saturating_sub(1);
        for (_, watch) in watches.iter_mut().enumerate().filter(|(index, _)| [0, last].contains(index)) {
            ensure!(watch.is_running(), "a watch on containers ended: {}", watch.printed());
        }
        Ok(watches.iter().map(Background::printed).collect())
    }

    /// In the order of their pods' names.
    pub fn running(&self) -> Vec<Process> {
        let mut seen = self.0.lock();
        let mut running = Vec::new();
        for container in Container::all() {
            if !seen.processes.contains_key(&container.id)
                && let Ok(process) = Process::of(&container)
            {
                seen.processes.insert(container.id.clone(), process);
            }
            running.extend(seen.processes.get(&container.id).cloned().flatten().filter(Process::is_running));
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

    /// The pod of each of the product's containers so far.
    pub fn pods_by_container(&self) -> BTreeMap<String, String> {
        self.0.lock().pods.clone()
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
    /// The kubelet links each container's log as `POD_NAMESPACE_CONTAINER-ID.log`.
    fn read_logs(&mut self) {
        for root in Container::roots() {
            for link in fs::read_dir(root.join("var/log/containers")).into_iter().flatten().flatten() {
                let name = link.file_name().to_string_lossy().into_owned();
                let mut parts = name.trim_end_matches(".log").split('_');
                let (Some(pod), Some(namespace), Some(rest)) = (parts.next(), parts.next(), parts.next()) else {
                    continue;
                };
                let Some((_, container)) = rest.rsplit_once('-').filter(|_| NAMESPACES.contains(&namespace)) else {
                    continue;
                };
                self.pods.entry(container.to_owned()).or_insert_with(|| pod.to_owned());
                let Ok(target) = fs::read_link(link.path()) else { continue };
                let path = root.join(target.strip_prefix("/").unwrap_or(&target));
                if let Ok(key) = fs::metadata(&path).map(|file| (file.dev(), file.ino()))
                    && !self.open_logs.contains_key(&key)
                    && let Ok(file) = File::open(path)
                {
                    self.open_logs.insert(key, (pod.to_owned(), file));
                }
            }
        }
        self.open_logs.retain(|_, (pod, file)| {
            let exists = file.metadata().is_ok_and(|it| it.nlink() > 0);
            file.read_to_end(self.logs.entry(pod.clone()).or_default()).is_ok() && exists
        });
    }
}
