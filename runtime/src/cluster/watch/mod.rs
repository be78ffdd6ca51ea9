mod definition;

use std::{
    collections::{BTreeSet, HashSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, StreamExt};
use kube::{
    Client,
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tombolo_api::{kinds::ResourceKind, meta::Meta, value::ObjectKey};

use self::definition::{Definition, Served};
use crate::cluster::{
    Apis, Cache, Object, Projection,
    cache::{Sink, State},
    object::prefer_version,
};

/// The pause after a failed list or watch. It does not grow: a stale cache means wrong answers.
const RETRY: Duration = Duration::from_secs(1);
/// For a watch that may fail: how long its first list may take, and the pause once it has failed for as long.
const GRACE: Duration = Duration::from_secs(10);
/// Bounds the memory that a list takes. Decoded, a page is some ten times its size as text, and all caches list at once.
const PAGE_SIZE: u32 = 50;

/// Which objects to follow.
#[derive(Clone)]
pub struct Watch {
    client: Client,
    kind: ResourceKind,
    /// With none, all.
    namespaces: BTreeSet<String>,
    config: watcher::Config,
    metadata_only: bool,
    may_fail: bool,
    recovered: Arc<dyn Fn() + Send + Sync>,
    sinks: Vec<Arc<dyn Sink>>,
}

impl Watch {
    pub fn new(client: &Client, kind: ResourceKind) -> Self {
        let config = watcher::Config::default().page_size(PAGE_SIZE);
        Self {
            client: client.clone(),
            kind,
            namespaces: BTreeSet::new(),
            config,
            metadata_only: false,
            may_fail: false,
            recovered: Arc::new(|| {}),
            sinks: Vec::new(),
        }
    }

    pub fn within(self, namespace: &str) -> Self {
        self.within_each(&[namespace.to_owned()])
    }

    /// One watch in each namespace, for a process with no right beyond them. An empty list stands for all.
    pub fn within_each(self, namespaces: &[String]) -> Self {
        Self { namespaces: namespaces.iter().cloned().collect(), ..self }
    }

    pub fn labelled(self, selector: &str) -> Self {
        Self { config: self.config.labels(selector), ..self }
    }

    pub fn named(self, name: &str) -> Self {
        self.selecting(&format!("metadata.name={name}"))
    }

    /// By a field selector.
    pub fn selecting(self, fields: &str) -> Self {
        Self { config: self.config.fields(fields), ..self }
    }

    pub fn kind(&self) -> ResourceKind {
        self.kind
    }

    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// The process starts even if this kind cannot be listed, as when its conversion webhook is down. Whoever reads the
    /// cache must then ask [`Cache::is_unreadable`].
    pub fn may_fail(self) -> Self {
        Self { may_fail: true, ..self }
    }

    /// Calls `recovered` whenever a list has arrived, or the kind has turned out to be absent.
    pub fn on_recovery(self, recovered: impl Fn() + Send + Sync + 'static) -> Self {
        Self { recovered: Arc::new(recovered), ..self }
    }

    pub fn start<T: Projection>(self) -> Cache<T> {
        self.start_with(|_, _| {})
    }

    /// After each change, calls `changed` with the old projection and with the new one, as far as they exist.
    pub fn start_with<T: Projection>(self, changed: impl Fn(&ObjectKey, &T) + Send + Sync + 'static) -> Cache<T> {
        self.start_comparing(move |key, projections| {
            projections.into_iter().flatten().for_each(|projection| changed(key, projection))
        })
    }

    /// The same, but not for the objects of the first list. It suits a cache that every reconcile waits for.
    pub fn start_after_list<T: Projection>(mut self, changed: impl Fn(&T) + Send + Sync + 'static) -> Cache<T> {
        let cache = Cache::<T>::new();
        let filled = cache.clone();
        let changed = move |_: &ObjectKey, projections: [Option<&T>; 2]| {
            projections.into_iter().flatten().filter(|_| filled.is_synced()).for_each(&changed);
        };
        self.sinks.push(Arc::new((cache.clone(), changed)));
        self.spawn();
        cache
    }

    /// After each change, calls `changed` once, with the old projection and the new.
    pub fn start_comparing<T: Projection>(
        mut self,
        changed: impl Fn(&ObjectKey, [Option<&T>; 2]) + Send + Sync + 'static,
    ) -> Cache<T> {
        let cache = self.also_fill(changed);
        self.spawn();
        cache
    }

    /// Another cache of the same objects, which fills once the watch starts.
    pub fn also_fill<T: Projection>(
        &mut self,
        changed: impl Fn(&ObjectKey, [Option<&T>; 2]) + Send + Sync + 'static,
    ) -> Cache<T> {
        let cache = Cache::new();
        self.sinks.push(Arc::new((cache.clone(), changed)));
        cache
    }

    fn spawn(self) {
        let unlisted = Arc::new(Mutex::new(self.namespaces.clone()));
        for namespace in self.namespaces.iter().cloned().map(Some).chain(self.namespaces.is_empty().then_some(None)) {
            let feed = Feed { watch: self.clone(), namespace, unlisted: unlisted.clone() };
            if self.metadata_only {
                tokio::spawn(feed.follow::<true>());
            } else {
                tokio::spawn(feed.follow::<false>());
            }
        }
        if self.may_fail {
            tokio::spawn(sleep(GRACE).map(move |()| self.stop_waiting()));
        }
    }

    fn stop_waiting(&self) {
        self.sinks.iter().filter(|_| self.may_fail).for_each(|sink| sink.set_state(State::Unreadable));
    }
}

/// A watch in one namespace, or in all.
struct Feed {
    watch: Watch,
    namespace: Option<String>,
    /// The caches count as filled once this is empty.
    unlisted: Arc<Mutex<BTreeSet<String>>>,
}

impl Feed {
    async fn follow<const METADATA_ONLY: bool>(self) {
        let Watch { client, kind, may_fail, .. } = &self.watch;
        if !kind.optional {
            return self.read::<METADATA_ONLY>(*kind).await;
        }
        let (mut definition, mut misses) = (Definition::of(client, *kind), 0);
        loop {
            match definition.served(misses).await {
                Ok(Served::As(served)) => {
                    prefer_version(served);
                    let read = async {
                        sleep(RETRY * misses.min(1)).await;
                        self.read::<METADATA_ONLY>(served).await;
                    };
                    misses = tokio::select! {
                        () = read => misses.saturating_add(1),
                        () = definition.changed() => 0,
                    };
                    continue;
                }
                // Its objects are still there, so what is known of them stays.
                Ok(Served::Otherwise) if *may_fail => {
                    tracing::warn!(
                        kind = kind.name,
                        group = kind.group(),
                        "no known version is served; upgrade tombolo"
                    );
                    self.watch.stop_waiting();
                }
                Ok(Served::Otherwise | Served::No) => {
                    self.set_state(State::Absent);
                    self.keep_only(&HashSet::new());
                }
                Err(error) => {
                    tracing::warn!(kind = kind.name, %error, "cannot read its CRD; retrying");
                    sleep(RETRY).await;
                    continue;
                }
            }
            definition.changed().await;
            misses = 0;
        }
    }

    /// Returns only if the kind is optional, and is not served in this version.
    async fn read<const METADATA_ONLY: bool>(&self, kind: ResourceKind) {
        let watch = &self.watch;
        let api = kind.api::<METADATA_ONLY>(&watch.client, self.namespace.as_deref().unwrap_or_default());
        let put = |key: &ObjectKey, object: Option<&_>| watch.sinks.iter().for_each(|sink| sink.put(key, object));
        let store = |object: Object<METADATA_ONLY>| {
            let key = object.metadata.key();
            put(&key, Some(&object.into()));
            key
        };
        let mut events = pin!(watcher::watcher(api, watch.config.clone()));
        let (mut listed, mut failing_since) = (None, None);
        while let Some(event) = events.next().await {
            // Each attempt to list begins with `Init`.
            failing_since = failing_since.filter(|_| matches!(event, Ok(Event::Init) | Err(_)));
            match event {
                // Empty caches have nothing that a list could show to be gone.
                Ok(Event::Init) => listed = watch.sinks.iter().any(|sink| !sink.is_empty()).then(HashSet::new),
                Ok(Event::InitApply(object)) => {
                    let key = store(object);
                    if let Some(listed) = &mut listed {
                        listed.insert(key);
                    }
                }
                Ok(Event::InitDone) => {
                    listed.take().inspect(|listed| self.keep_only(listed));
                    self.set_state(State::Watching);
                }
                Ok(Event::Apply(object)) => drop(store(object)),
                Ok(Event::Delete(object)) => put(&object.metadata.key(), None),
                Err(error) if kind.optional && watch_status(&error) == Some(404) => return,
                Err(error) => {
                    tracing::warn!(kind = kind.name, %error, "watch failed; retrying");
                    watch.stop_waiting();
                    let is_lasting = failing_since.get_or_insert_with(Instant::now).elapsed() > GRACE;
                    // An error that the API server did not send is no fault of the provider's.
                    sleep(if watch.may_fail && is_lasting && watch_status(&error).is_some() { GRACE } else { RETRY })
                        .await;
                }
            }
        }
    }

    fn keep_only(&self, listed: &HashSet<ObjectKey>) {
        self.watch.sinks.iter().for_each(|sink| sink.keep_only(listed, self.namespace.as_deref()));
    }

    fn set_state(&self, state: State) {
        let mut unlisted = self.unlisted.lock();
        unlisted.retain(|other| Some(other) != self.namespace.as_ref());
        self.watch.sinks.iter().filter(|_| unlisted.is_empty()).for_each(|sink| sink.set_state(state));
        (self.watch.recovered)();
    }
}

/// The HTTP status of a failed list or watch, if the API server answered.
pub fn watch_status(error: &watcher::Error) -> Option<u16> {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status))
        | WatchError(status) => Some(status.code),
        _ => None,
    }
}
