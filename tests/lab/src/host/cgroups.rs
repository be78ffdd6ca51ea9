//! The cgroups that hold a lab: the only thing that it makes outside its own namespaces.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::layout::{read, write};
use crate::poll_within;

const PREFIX: &str = "tombolo-lab-";
const V2_CONTROLLERS: [&str; 3] = ["cpu", "memory", "pids"];

/// A cgroup in one hierarchy.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cgroup {
    /// As in `/proc/self/cgroup`: `cpu,cpuacct` or `name=systemd`, and empty for cgroup v2.
    pub controllers: String,
    pub mount: PathBuf,
    pub path: PathBuf,
}

/// A lab's cgroups, removed on drop. Each is locked, so one that nobody locks was left by a lab that was killed.
pub(super) struct Claim(Vec<(Cgroup, File)>);

impl Claim {
    pub fn new() -> Result<Self> {
        let name =
            format!("{PREFIX}{}-{}", std::process::id(), SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs());
        let mut claim = Self(Vec::new());
        for own in Cgroup::own()? {
            // Another lab's sweep must not find ours between its creation and its lock.
            let hierarchy = File::open(&own.mount)?;
            hierarchy.lock()?;
            sweep(&own.mount);

            let cgroup = own.create_child(&name)?;
            let lock = File::open(&cgroup.path)?;
            lock.lock()?;
            claim.0.push((cgroup, lock));
        }
        Ok(claim)
    }

    pub fn cgroups(&self) -> Vec<Cgroup> {
        self.0.iter().map(|(cgroup, _)| cgroup.clone()).collect()
    }

    pub fn thaw(&self) {
        self.0.iter().for_each(|(cgroup, _)| thaw(&cgroup.path));
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        for (Cgroup { path, .. }, _) in &self.0 {
            if let Err(error) = poll_within(Duration::from_secs(10), "a cgroup to empty", || remove(path)) {
                eprintln!("lab: {error:#}; the next lab will remove it");
            }
        }
    }
}

impl Cgroup {
    /// The caller's, in each hierarchy that a kubelet would use.
    pub fn own() -> Result<Vec<Self>> {
        let own = own_cgroups(&read("/proc/self/cgroup")?, &read("/proc/self/mountinfo")?);
        ensure!(!own.is_empty(), "no cgroup hierarchy is mounted");
        Ok(own)
    }

    pub fn create_child(self, name: &str) -> Result<Self> {
        let parent = if self.is_v2() { self.v2_parent()? } else { self.path.clone() };
        let path = parent.join(name);
        fs::create_dir(&path).with_context(|| format!("creating {}", path.display()))?;
        // A v1 cpuset starts with no CPU and no memory, and takes no process until it has some.
        if self.controllers.split(',').any(|controller| controller == "cpuset") {
            for file in ["cpuset.cpus", "cpuset.mems"] {
                write(path.join(file), read(parent.join(file))?)?;
            }
        }
        Ok(Self { path, ..self })
    }

    pub fn is_v2(&self) -> bool {
        self.controllers.is_empty()
    }

    /// In v2 a cgroup that holds processes cannot hand controllers down, so the lab goes under the nearest that does.
    fn v2_parent(&self) -> Result<PathBuf> {
        let hands_down = |folder: &&Path| {
            let enabled = read(folder.join("cgroup.subtree_control")).unwrap_or_default();
            V2_CONTROLLERS.iter().all(|wanted| enabled.split_whitespace().any(|name| name == *wanted))
        };
        let mut ancestors = self.path.ancestors().take_while(|folder| folder.starts_with(&self.mount));
        ancestors.find(hands_down).map(Path::to_owned).with_context(|| {
            let control = self.mount.join("cgroup.subtree_control");
            format!("no cgroup hands down the controllers; write \"+cpu +memory +pids\" to {}", control.display())
        })
    }
}

/// The caller's cgroup in each v1 hierarchy; or, on a machine whose controllers are all in v2, in that one.
fn own_cgroups(membership: &str, mountinfo: &str) -> Vec<Cgroup> {
    let locate = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        mountinfo.lines().find_map(|mount| {
            let (place, kind) = mount.split_once(" - ")?;
            let (mut place, mut kind) = (place.split(' ').skip(3), kind.split(' '));
            let (root, mount) = (place.next()?, Path::new(place.next()?));
            let matches = match (kind.next()?, kind.nth(1)?) {
                ("cgroup2", _) => controllers.is_empty(),
                ("cgroup", options) => controllers.split(',').all(|name| options.split(',').any(|o| o == name)),
                _ => false,
            };
            let path = mount.join(Path::new(path).strip_prefix(root).ok()?);
            matches.then(|| Cgroup { controllers: controllers.to_owned(), mount: mount.to_owned(), path })
        })
    };
    let (v2, v1): (Vec<_>, Vec<_>) = membership.lines().filter_map(locate).partition(Cgroup::is_v2);
    if v1.iter().any(|cgroup| cgroup.controllers.contains("memory")) { v1 } else { v2 }
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

/// Removes the cgroups of labs whose supervisor was killed.
fn sweep(folder: &Path) {
    for child in children(folder) {
        if !child.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX)) {
            sweep(&child);
        } else if File::open(&child).is_ok_and(|cgroup| cgroup.try_lock().is_ok()) {
            thaw(&child);
            // One whose processes are still dying is left for the next time.
            let _ = remove(&child);
        }
    }
}

/// A process in a frozen v1 cgroup outlives SIGKILL.
fn thaw(cgroup: &Path) {
    let state = cgroup.join("freezer.state");
    if state.exists() {
        let _ = fs::write(state, "THAWED");
        children(cgroup).for_each(|child| thaw(&child));
    }
}

fn remove(cgroup: &Path) -> Result<()> {
    children(cgroup).try_for_each(|child| remove(&child))?;
    fs::remove_dir(cgroup).with_context(|| format!("removing {}", cgroup.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(membership: &str, mountinfo: &str) -> Vec<PathBuf> {
        own_cgroups(membership, mountinfo).into_iter().map(|cgroup| cgroup.path).collect()
    }

    #[test]
    fn a_hybrid_machine_uses_its_v1_hierarchies() {
        let mounts = "1 0 0:1 / /cg/unified rw - cgroup2 cgroup2 rw\n\
                      2 0 0:2 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n\
                      3 0 0:3 / /cg/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n\
                      4 0 0:4 /outer /cg/memory rw - cgroup cgroup rw,memory";
        let found = paths("3:memory:/outer/inner\n2:cpu,cpuacct:/job\n0::/job", mounts);
        assert_eq!(found, [Path::new("/cg/memory/inner"), Path::new("/cg/cpu,cpuacct/job")]);
    }

    #[test]
    fn a_named_v1_hierarchy_does_not_hide_v2() {
        let mounts = "1 0 0:1 / /cg rw - cgroup2 cgroup2 rw,nsdelegate\n2 0 0:2 / /old rw - cgroup none rw,name=x";
        assert_eq!(paths("1:name=x:/\n0::/user.slice/a.scope", mounts), [Path::new("/cg/user.slice/a.scope")]);
    }

    #[test]
    fn in_v2_the_lab_goes_under_the_nearest_cgroup_that_hands_down_controllers() {
        let mount = tempfile::tempdir().unwrap();
        let mount = mount.path();
        for (folder, enabled) in [("", "cpu memory pids"), ("a", "cpu io memory pids"), ("a/b", "cpuset memory pids")] {
            write(mount.join(folder).join("cgroup.subtree_control"), enabled).unwrap();
        }
        let own = Cgroup { controllers: String::new(), mount: mount.to_owned(), path: mount.join("a/b/c") };
        assert_eq!(own.v2_parent().unwrap(), mount.join("a"));
    }
}
