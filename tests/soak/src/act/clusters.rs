//! Creating, annotating and deleting HostedClusters.

use anyhow::Result;
use serde_json::json;
use tombolo_api::{hosted::check_departure, value::ObjectKey};
use tombolo_lab::api;

use super::{Actor, insist, permit, token_in, with_token};
use crate::cast::{CLIENT, HOME, Slot};
use crate::checks::convergence::wish_of;
use crate::checks::coverage::Tally;
use crate::plan::Wish;

impl Actor<'_, '_> {
    pub(super) fn annotate(&mut self, slot: Slot, wish: Wish) -> Result<()> {
        let cluster = self.scene.cluster(slot)?;
        let live = api::find(&cluster.path())?;
        if live.as_ref().is_some_and(|live| wish_of(live) == wish) {
            return Ok(());
        }
        let annotations = match wish {
            Wish::Provision => json!({
                "cidr": "192.168.100.0/24",
                "gateway": self.new_ledger(slot).0,
                "network-attachment": slot.name,
                "dns-servers": CLIENT,
            }),
            Wish::Join(infra) => json!({"infra": infra.name}),
            Wish::Nothing => json!({}),
        };
        insist(&format!("the API server to take HostedCluster {slot}"), || {
            with_token(&cluster.path(), || cluster.create(&annotations))?;
            // The controller asks for the token too, whether or not the webhook was there to.
            let own = api::find(&slot.path())?.filter(|_| wish != Wish::Provision);
            let key = ObjectKey::new(HOME, slot.name);
            let refusal = own.and_then(|own| check_departure(&key, api::text(&own, "/metadata/uid"), None));
            refusal.and_then(|it| token_in(&it.message())).map_or(Ok(()), |token| permit(&cluster.path(), &token))
        })?;
        let what = match wish {
            Wish::Provision => "asks for an Infra".to_owned(),
            Wish::Join(infra) => format!("joins {infra}"),
            Wish::Nothing => "asks for nothing".to_owned(),
        };
        self.scene.record.did(Tally::ClusterWritten, format!("HostedCluster {slot} {what}"));
        Ok(())
    }

    pub(super) fn delete_cluster(&self, slot: Slot) -> Result<()> {
        api::delete(&self.scene.cluster(slot)?.path())?;
        self.scene.record.did(Tally::ClusterDeleted, format!("delete HostedCluster {slot}"));
        Ok(())
    }
}
