//! Taking a data plane away: pods first, so that they can write their last leases and so that no successor on the
//! network starts beside them; then the other objects; then the claim.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{sleep, timeout};
use tombolo_api::value::ObjectKey;
use tombolo_cluster::kinds::{self, Kind};
use tombolo_reconcile::owner::Owner;

use super::{
    Context,
    running::Running,
    status::{self, Progress},
    stored::Stored,
    trouble::{Reason, Trouble},
};

const SWEEP_PERIOD: Duration = Duration::from_secs(60);
const SWEEP_PAUSE: Duration = Duration::from_secs(2);

/// Returns whether all is gone, but for what `keep` names.
pub async fn retire(
    owner: &Owner,
    running: &Running,
    context: &Context,
    keep: impl Fn(Kind, &ObjectKey) -> bool,
) -> Result<bool, kube::Error> {
    if !running.workload.is_null() || !running.pods.is_empty() {
        running.stop(owner, context).await?;
        return Ok(false);
    }
    context.children.prune(owner, keep).await?;
    context.claims.narrow(owner, None).await?;
    Ok(true)
}

pub async fn finalize(infra: &mut Stored, running: &Running, context: &Context) -> Result<(), kube::Error> {
    if !infra.has_finalizer() {
        return Ok(());
    }
    if retire(&infra.owner, running, context, |_, _| false).await? {
        infra.set_finalizer(false, context).await?;
    } else {
        let waiting =
            "waiting for the data plane's pods to end; a pod on a lost node ends when the node is deleted or fenced";
        let progress = Progress::Blocked(Trouble::new(Reason::Deleting, waiting));
        infra
            .set_status(&status::next(infra, &infra.candidate.spec, &progress, running, Timestamp::now()), context)
            .await?;
    }
    Ok(())
}

/// An Infra whose finalizer was removed by hand leaves its claim and its policies in other namespaces. The garbage
/// collector takes the rest.
pub async fn sweep_forever(context: &Context) {
    loop {
        if let Err(error) = sweep(context).await {
            tracing::warn!(%error, "cannot remove what deleted Infras left");
        }
        sleep(SWEEP_PAUSE).await;
        let _ = timeout(SWEEP_PERIOD, context.departures.notified()).await;
    }
}

async fn sweep(context: &Context) -> Result<(), kube::Error> {
    let mut owners = context.claims.holders();
    owners.extend(context.children.owners(kinds::NETWORK_POLICY));
    owners.retain(|owner| context.networks.infras.get(&owner.key).is_none_or(|infra| infra.uid != owner.uid));
    owners.dedup();
    for owner in owners {
        // The cache may only be behind.
        let live = kinds::INFRA.metadata_within(&context.client, &owner.key.namespace).get_opt(&owner.key.name).await?;
        let has_pods = context.pods.group(&owner.key.to_string()).iter().any(|(_, pod)| pod.owner_uid == owner.uid);
        if live.as_ref().is_some_and(|infra| infra.metadata.uid.as_ref() == Some(&owner.uid)) || has_pods {
            continue;
        }
        context.children.prune(&owner, |kind, _| kind != kinds::NETWORK_POLICY).await?;
        context.claims.narrow(&owner, None).await?;
    }
    Ok(())
}
