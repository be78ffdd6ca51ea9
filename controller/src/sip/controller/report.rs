//! The status and the Events. Each Event follows a write, so there is none at rest.

use jiff::Timestamp;
use kube::runtime::events::EventType;
use serde_json::json;
use tombolo_runtime::reconcile::events::event;

use super::Pass;
use crate::sip::status::{Reason, Status};

impl Pass<'_> {
    pub(super) async fn report(mut self, before: &Status, mut status: Status) -> kube::Result<()> {
        let reason = self.obstacles.reason();
        status.set_ready(std::mem::take(&mut self.obstacles), self.cluster.generation, Timestamp::now());
        if status == *before
            || !self.shell.writer.set_status(&self.cluster.owner, &mut self.cluster.revision, json!(status)).await?
        {
            return Ok(());
        }
        let news = status.ready().filter(|now| before.ready().is_none_or(|then| then.reason != now.reason));
        match (news, reason) {
            (None, _) | (_, Reason::Progressing) => {}
            (Some(ready), Reason::ReconciliationSucceeded) => self.announce(&ready.reason, &ready.message).await,
            (Some(ready), _) => self.warn(&ready.reason, &ready.message).await,
        }
        Ok(())
    }

    pub(super) async fn announce(&self, reason: &str, message: &str) {
        self.record(EventType::Normal, reason, message).await;
    }

    pub(super) async fn warn(&self, reason: &str, message: &str) {
        self.record(EventType::Warning, reason, message).await;
    }

    async fn record(&self, type_: EventType, reason: &str, message: &str) {
        self.shell.publish(&self.cluster.owner, event(type_, "Reconcile", reason, message)).await;
    }
}
