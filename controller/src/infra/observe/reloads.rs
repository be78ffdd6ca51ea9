//! A VM that starts changes the configuration but not the spec. `Ready` should not flicker for the moment that the pod
//! takes to load it, nor stay true if it never does.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// For each Infra's UID, the outdated configuration that its pod reports, and since when it has been outdated.
#[derive(Default)]
pub struct Reloads(Mutex<HashMap<String, (String, Instant)>>);

impl Reloads {
    pub const GRACE: Duration = Duration::from_secs(5);

    /// `outdated` is that configuration's hash, or `None` if no pod is waiting to reload.
    pub fn is_in_time(&self, infra: &str, outdated: Option<&str>) -> bool {
        let mut waiting = self.0.lock();
        let since = waiting.remove(infra).filter(|(hash, _)| Some(hash.as_str()) == outdated).map(|(_, since)| since);
        let Some(hash) = outdated else { return false };
        let since = since.unwrap_or_else(Instant::now);
        waiting.insert(infra.to_owned(), (hash.to_owned(), since));
        since.elapsed() < Self::GRACE
    }
}
