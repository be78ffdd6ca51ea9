//! Tells the proxy which addresses belong to which cluster.

use std::{
    collections::{BTreeMap, HashSet},
    net::Ipv4Addr,
    time::Duration,
};

use tokio::{sync::watch, time::sleep};
use tombolo_api::{
    dataplane::{Config, Machine},
    value::ObjectKey,
};
use tombolo_dhcp::Hosts;

use crate::desired::Desired;

type Members = BTreeMap<Ipv4Addr, ObjectKey>;
/// Each address with the VM that has it, and that VM's cluster.
type Holders = BTreeMap<Ipv4Addr, (ObjectKey, ObjectKey)>;

/// Lets a burst of leases share an update. It is far less than a guest needs between its ACK and its first connection.
const PAUSE: Duration = Duration::from_millis(2);

/// `tell` gets the members, and the former ones whose open connections must stay.
pub async fn share(leased: Hosts, mut desired: watch::Receiver<Desired>, tell: impl Fn(Members, Members)) {
    let (mut changes, mut told) = (leased.changes(), (Holders::new(), Holders::new()));
    loop {
        changes.mark_unchanged();
        let revision = desired.borrow_and_update().revision.clone();
        if let Some(config) = revision.as_ref().map(|revision| &revision.config) {
            let current = of(config, &leased);
            let former = former(&config.machines, &current, told.0.iter().chain(&told.1));
            if (&current, &former) != (&told.0, &told.1) {
                tell(clusters(&current), clusters(&former));
                told = (current, former);
            }
        }
        sleep(PAUSE).await;
        tokio::select! {
            Ok(()) = changes.changed() => {}
            Ok(()) = desired.changed() => {}
            else => return,
        }
    }
}

fn of(config: &Config, leased: &Hosts) -> Holders {
    // With DHCP off, the leases that it kept say nothing of who has an address now.
    let leases = leased.leases_of(config.machines.iter().filter(|it| config.dhcp.is_some() && is_worker(it)));
    merge(&config.machines, &leases)
}

fn is_worker(machine: &Machine) -> bool {
    machine.mac.is_some() && machine.cluster.is_some()
}

/// A lease beats a guest's word. An address that guests of two clusters say they have belongs to neither.
fn merge(machines: &[Machine], leases: &[(Ipv4Addr, &Machine)]) -> Holders {
    let mut holders = BTreeMap::new();
    for machine in machines.iter().filter(|machine| is_worker(machine)) {
        if let Some(address) = machine.address.filter(|_| leases.iter().all(|(_, holder)| *holder != machine)) {
            holders.entry(address).or_insert(Some(machine)).take_if(|first| first.cluster != machine.cluster);
        }
    }
    holders.extend(leases.iter().map(|(address, machine)| (*address, Some(*machine))));
    let holder = |machine: &Machine| Some((machine.vm.clone(), machine.cluster.clone()?));
    holders.into_iter().filter_map(|(address, machine)| Some((address, holder(machine?)?))).collect()
}

/// The list lags, and guests can lie: a VM may lose its card or its address there while it runs on, as in a migration.
/// So an address stays with its last VM until that leaves its cluster, or another member has it.
fn former<'a>(
    machines: &[Machine],
    current: &Holders,
    before: impl Iterator<Item = (&'a Ipv4Addr, &'a (ObjectKey, ObjectKey))>,
) -> Holders {
    let listed: HashSet<_> = machines.iter().filter_map(|it| Some((&it.vm, it.cluster.as_ref()?))).collect();
    let stays =
        before.filter(|(address, (vm, cluster))| !current.contains_key(address) && listed.contains(&(vm, cluster)));
    stays.map(|(address, holder)| (*address, holder.clone())).collect()
}

fn clusters(holders: &Holders) -> Members {
    holders.iter().map(|(address, (_, cluster))| (*address, cluster.clone())).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::{sync::mpsc, time::timeout};
    use tombolo_api::value::Mac;

    use super::*;
    use crate::desired::{Revision, tests::EMPTY};

    fn merge(machines: &[Machine], leases: &[(Ipv4Addr, &Machine)]) -> Members {
        clusters(&super::merge(machines, leases))
    }

    fn ip(last: u8) -> Ipv4Addr {
        Ipv4Addr::new(192, 0, 2, last)
    }

    fn cluster(name: &str) -> ObjectKey {
        ObjectKey::new("clusters", name)
    }

    fn worker(card: u8, of: &str, address: u8) -> Machine {
        Machine {
            vm: ObjectKey::new(of, format!("vm-{card}")),
            interface: "vlan".into(),
            mac: Some(Mac([2, 0, 0, 0, 0, card])),
            hostname: None,
            cluster: Some(cluster(of)),
            address: Some(ip(address)),
        }
    }

    #[test]
    fn only_running_machines_of_a_cluster_are_members() {
        let (stopped, plain) =
            (Machine { mac: None, ..worker(2, "a", 2) }, Machine { cluster: None, ..worker(3, "a", 3) });
        assert_eq!(merge(&[worker(1, "a", 1), stopped, plain], &[]), [(ip(1), cluster("a"))].into());
    }

    #[test]
    fn a_lease_beats_what_any_guest_says() {
        let machines = [worker(1, "a", 1), worker(2, "b", 9)];
        assert_eq!(merge(&machines, &[(ip(9), &machines[0])]), [(ip(9), cluster("a"))].into());
    }

    #[test]
    fn an_address_that_two_clusters_claim_belongs_to_neither() {
        let machines = [worker(1, "a", 1), worker(2, "b", 1), worker(3, "a", 1), worker(4, "b", 2), worker(5, "b", 2)];
        assert_eq!(merge(&machines, &[]), [(ip(2), cluster("b"))].into());
    }

    #[tokio::test]
    async fn the_proxy_hears_of_each_change_and_an_address_stays_with_its_vm_until_that_leaves_its_cluster() {
        let (set_desired, desired) = watch::channel(Desired::default());
        let (tell, mut told) = mpsc::unbounded_channel();
        tokio::spawn(share(Hosts::default(), desired, move |members, former| tell.send((members, former)).unwrap()));
        let (vm, of) = (|| worker(1, "a", 1), |name| Members::from([(ip(1), cluster(name))]));
        let (member, former, neither) = ((of("a"), Members::new()), (Members::new(), of("a")), Default::default);
        for (machines, members) in [
            (vec![vm()], member.clone()),
            (vec![Machine { mac: None, address: None, ..vm() }], former.clone()),
            (vec![vm()], member.clone()),
            (vec![vm(), worker(2, "b", 1)], former.clone()),
            (vec![Machine { address: None, ..vm() }, worker(2, "b", 1)], (of("b"), Members::new())),
            (vec![vm()], member.clone()),
            (vec![Machine { cluster: None, ..vm() }], neither()),
            (vec![vm()], member),
            (vec![Machine { address: None, ..vm() }], former),
            (vec![], neither()),
        ] {
            let mut revision = Revision::decode(EMPTY).unwrap();
            revision.config.machines = machines;
            set_desired.send_replace(Desired { revision: Some(Arc::new(revision)), rejection: None });
            assert_eq!(timeout(Duration::from_secs(30), told.recv()).await.unwrap(), Some(members));
        }
    }
}
