//! Probes whether the nodes take packets from the VLAN. A node answers ARP for its own address on any link that passes
//! its check of the source, and one that does also takes and routes what VMs send it there.

use std::{collections::BTreeMap, io, net::Ipv4Addr, time::Duration};

use tokio::{sync::watch, time::sleep};
use tombolo_api::value::Mac;
use tombolo_net::neighbours::{Neighbour, resolve};

use crate::desired::Desired;

const ROUND: Duration = Duration::from_secs(5);
/// A later answer counts in the next round.
const WAIT: Duration = Duration::from_millis(150);
/// How many other nodes are asked in the first round, and in each after it. An unanswered question takes an entry
/// in the node's neighbour table.
const FIRST_BATCH: usize = 16;
const BATCH: usize = 2;
const MAX_LEAKS: usize = 8;
/// An address for documentation (RFC 5737), for which only proxy ARP answers.
const NOBODY: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 254);

/// The nodes that answer, and from which card.
pub type Leaks = BTreeMap<Ipv4Addr, Mac>;

/// `found` is `None` until a probe has worked.
pub async fn watch(
    interface: String,
    own_node: Option<Ipv4Addr>,
    mut desired: watch::Receiver<Desired>,
    found: watch::Sender<Option<Leaks>>,
) {
    let mut asked = 0;
    loop {
        let Ok(Some(revision)) = desired.wait_for(|it| it.revision.is_some()).await.map(|it| it.revision.clone())
        else {
            return;
        };
        let (config, before) = (&revision.config, found.borrow().clone().unwrap_or_default());
        let batch = config.nodes.len().min(if asked == 0 { FIRST_BATCH } else { BATCH });
        let next = config.nodes.iter().cycle().skip(asked % config.nodes.len().max(1)).take(batch);
        let targets: Vec<_> = next.chain(&own_node).chain(before.keys()).copied().collect();
        let nodes: Vec<_> = own_node.iter().chain(&config.nodes).copied().collect();
        match probe(&interface, &targets, &nodes, config.gateway, &before).await {
            Ok(leaks) => {
                asked += batch;
                found.send_if_modified(|known| known.replace(leaks.clone()) != Some(leaks));
                sleep(ROUND).await;
            }
            Err(error) => {
                tracing::debug!(%error, "cannot probe the VLAN");
                sleep(ROUND / 5).await;
            }
        }
    }
}

async fn probe(
    interface: &str,
    targets: &[Ipv4Addr],
    nodes: &[Ipv4Addr],
    gateway: Option<Ipv4Addr>,
    before: &Leaks,
) -> io::Result<Leaks> {
    let table = resolve(interface, None, targets, WAIT).await?;
    let answer = |node: &Ipv4Addr| {
        let entry = table.get(node).filter(|entry| entry.has_answered() || before.contains_key(node))?;
        Some((*node, entry.mac()?))
    };
    let mut leaks: Leaks = nodes.iter().filter_map(answer).collect();
    // A gateway that does proxy ARP answers for every address, and what it lets through is its admin's choice.
    if let Some(gateway) = gateway.filter(|_| !leaks.is_empty()) {
        let table = resolve(interface, None, &[gateway, NOBODY], WAIT).await?;
        let card = |address| table.get(&address).and_then(Neighbour::mac);
        leaks.retain(|_, mac| [card(gateway), card(NOBODY)] != [Some(*mac); 2]);
    }
    Ok(leaks.into_iter().take(MAX_LEAKS).collect())
}
