//! Creating, annotating and deleting HostedClusters.

use anyhow::Result;
use serde_json::json;
use tombolo_api::hosted::check_departure;
use tombolo_api::value::{Family, ObjectKey};
use tombolo_lab::{api, token_in};

use super::{Executor, permit, retry, with_token};
use crate::checks::convergence::request_of;
use crate::checks::coverage::Counter;
use crate::plan::Request;
use crate::topology::{CLIENT, HOME, Slot, cidr, host};

impl Executor<'_, '_> {
    pub(super) fn annotate(&mut self, slot: Slot, request: Request) -> Result<()> {
        let cluster = self.fixture.cluster(slot)?;
        let live = api::find(&cluster.path())?;
        if live.as_ref().is_some_and(|live| request_of(live) == request) {
            return Ok(());
        }
        let annotations = match request {
            Request::Provision => json!({
                "cidr": cidr(Family::Ipv4, 0),
                "gateway": host(Family::Ipv4, self.new_ledger(slot).0),
                "network-attachment": slot.name,
                "dns-servers": host(Family::Ipv4, CLIENT),
            }),
            Request::Join(infra) => json!({"infra": infra.name}),
            Request::Nothing => json!({}),
        };
        retry(&format!("the API server to take HostedCluster {slot}"), || {
            with_token(&cluster.path(), || cluster.create(&annotations))?;
            // The controller asks for the token too, whether or not the webhook was there to.
            let own = api::find(&slot.path())?.filter(|_| request != Request::Provision);
            let key = ObjectKey::new(HOME, slot.name);
            let refusal = own.and_then(|own| check_departure(&key, api::text(&own, "/metadata/uid"), None));
            refusal.and_then(|it| token_in(&it.message()).ok()).map_or(Ok(()), |token| permit(&cluster.path(), &token))
        })?;
        let what = match request {
            Request::Provision => "asks for an Infra".to_owned(),
            Request::Join(infra) => format!("joins {infra}"),
            Request::Nothing => "asks for nothing".to_owned(),
        };
        self.fixture.record.did(Counter::ClusterWritten, format!("HostedCluster {slot} {what}"));
        Ok(())
    }

    pub(super) fn delete_cluster(&self, slot: Slot) -> Result<()> {
        api::delete(&self.fixture.cluster(slot)?.path())?;
        self.fixture.record.did(Counter::ClusterDeleted, format!("delete HostedCluster {slot}"));
        Ok(())
    }
}
