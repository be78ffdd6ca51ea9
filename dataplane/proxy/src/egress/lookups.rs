//! Looks up the names that clients ask for. Under a wildcard they can invent any number, so all of it is bounded.

use std::{collections::HashMap, net::IpAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::watch, task::spawn_blocking, time::Instant};
use tombolo_api::value::DnsName;
use tombolo_net::{Quota, QuotaTracker, Source};

use super::nat64::Nat64;
use crate::{
    Limits, Lookup,
    metrics::{Dropped, Metrics, Resolution},
    resolver::one_of_each_family_first,
};

const MAX_NAMES: usize = 1024;
/// Each takes a thread.
const AT_ONCE: Quota = Quota { total: 64, per_source: 16 };

/// The addresses, and until when they count. `None` while the lookup runs.
type Answer = watch::Receiver<Option<(Arc<[IpAddr]>, Instant)>>;

pub struct Lookups {
    pub(super) nat64: Nat64,
    lookup: Lookup,
    /// How long addresses are kept, and how long their absence is.
    lifetimes: (Duration, Duration),
    metrics: Arc<Metrics>,
    threads: QuotaTracker,
    names: Mutex<HashMap<DnsName, Answer>>,
}

impl Lookups {
    pub fn new(lookup: Lookup, limits: Limits, metrics: Arc<Metrics>) -> Self {
        let (lifetimes, nat64) = ((limits.refresh, limits.retry), Nat64::new(lookup.clone(), limits));
        Self { nat64, lookup, lifetimes, metrics, threads: QuotaTracker::new(AT_ONCE), names: Mutex::default() }
    }

    /// Empty if it has none. Clients that ask for one name share one lookup.
    pub async fn addresses(&self, host: &DnsName, holder: Source) -> Result<Arc<[IpAddr]>, Dropped> {
        let mut answer = self.answer(host, holder)?;
        let found = answer.wait_for(Option::is_some).await.ok().and_then(|found| found.clone());
        Ok(found.map(|(addresses, _)| addresses).unwrap_or_default())
    }

    fn answer(&self, host: &DnsName, holder: Source) -> Result<Answer, Dropped> {
        let (mut names, now) = (self.names.lock(), Instant::now());
        let is_fresh = |answer: &Answer| answer.borrow().as_ref().is_none_or(|(_, until)| now < *until);
        if let Some(answer) = names.get(host).filter(|answer| is_fresh(answer)) {
            return Ok(answer.clone());
        }
        let thread = self.threads.take(holder).map_err(|_| Dropped::LookupLimit)?;
        if names.len() >= MAX_NAMES {
            names.retain(|_, answer| answer.borrow().is_none());
        }
        let (publish, answer) = watch::channel(None);
        names.insert(host.clone(), answer.clone());
        let (lookup, host, metrics, (kept, retry)) =
            (self.lookup.clone(), host.clone(), self.metrics.clone(), self.lifetimes);
        spawn_blocking(move || {
            let found = one_of_each_family_first(lookup(&host).unwrap_or_default());
            drop(thread);
            let (outcome, lifetime) =
                if found.is_empty() { (Resolution::Failed, retry) } else { (Resolution::Found, kept) };
            metrics.lookups.count(outcome);
            publish.send_replace(Some((found, Instant::now() + lifetime)));
        });
        Ok(answer)
    }
}
