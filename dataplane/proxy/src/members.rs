use std::{
    collections::{BTreeSet, HashMap},
    net::{IpAddr, Ipv4Addr},
};

use tombolo_api::value::ObjectKey;

/// Which cluster each VM address belongs to.
#[derive(Debug, Default)]
pub struct Members {
    current: HashMap<Ipv4Addr, ObjectKey>,
    /// Addresses that are not known to be a member's now, but were last, of a VM that is still in its cluster.
    former: HashMap<Ipv4Addr, ObjectKey>,
}

impl Members {
    pub fn with_former(self, former: impl IntoIterator<Item = (Ipv4Addr, ObjectKey)>) -> Self {
        Self { former: former.into_iter().collect(), ..self }
    }

    pub fn cluster_of(&self, source: IpAddr) -> Option<&ObjectKey> {
        match source {
            IpAddr::V4(address) => self.current.get(&address),
            IpAddr::V6(_) => None,
        }
    }

    /// Enough to keep a connection, though not to open one.
    pub fn last_cluster_of(&self, source: IpAddr) -> Option<&ObjectKey> {
        match source {
            IpAddr::V4(address) => self.current.get(&address).or_else(|| self.former.get(&address)),
            IpAddr::V6(_) => None,
        }
    }

    pub fn of(&self, cluster: &ObjectKey) -> BTreeSet<Ipv4Addr> {
        self.current.iter().filter(|(_, its)| *its == cluster).map(|(address, _)| *address).collect()
    }
}

/// An address that two clusters claim belongs to neither, since a wrong guess would give one the other's traffic.
impl FromIterator<(Ipv4Addr, ObjectKey)> for Members {
    fn from_iter<I: IntoIterator<Item = (Ipv4Addr, ObjectKey)>>(claims: I) -> Self {
        let (mut clusters, mut disputed) = (HashMap::new(), BTreeSet::new());
        for (address, cluster) in claims {
            if *clusters.entry(address).or_insert_with(|| cluster.clone()) != cluster {
                disputed.insert(address);
            }
        }
        for address in disputed {
            tracing::warn!(%address, "VMs of two clusters have this address, so it counts for neither");
            clusters.remove(&address);
        }
        Self { current: clusters, former: HashMap::new() }
    }
}
