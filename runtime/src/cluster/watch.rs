use std::{
    collections::{BTreeSet, HashSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use kube::{
    Client,
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;
use tombolo_api::{kinds::ResourceKind, meta::Meta, value::ObjectKey};

use crate::cluster::{
    Apis, Cache, Object, Projection,
    cache::{Sink, State},
};

/// The pause after a failed list or watch. It does not grow: a stale cache means wrong answers.
const RETRY: Duration = Duration::from_secs(1);
/// The pause before looking again for a kind that the cluster lacks.
const ABSENT_RETRY: Duration = Duration::from_secs(5);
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

    pub fn start<T: Projection>(self) -> Cache<T> {
        self.start_with(|_, _| {})
    }

    /// After each change, calls `changed` with the old projection and with the new one, as far as they exist.
    pub fn start_with<T: Projection>(self, changed: impl Fn(&ObjectKey, &T) + Send + Sync + 'static) -> Cache<T> {
        self.start_comparing(move |key, projections| {
            projections.into_iter().flatten().for_each(|projection| changed(key, projection))
        })
    }

    /// After each change, calls `changed` once, with the old projection and the new.
    pub fn start_comparing<T: Projection>(
        mut self,
        changed: impl Fn(&ObjectKey, [Option<&T>; 2]) + Send + Sync + 'static,
    ) -> Cache<T> {
        let cache = self.also_fill(changed);
        let unlisted = Arc::new(Mutex::new(self.namespaces.clone()));
        for namespace in self.namespaces.iter().cloned().map(Some).chain(self.namespaces.is_empty().then_some(None)) {
            if self.metadata_only {
                tokio::spawn(self.clone().follow::<true>(namespace, unlisted.clone()));
            } else {
                tokio::spawn(self.clone().follow::<false>(namespace, unlisted.clone()));
            }
        }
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

    /// The caches count as filled once `unlisted` is empty.
    async fn follow<const METADATA_ONLY: bool>(
        self,
        namespace: Option<String>,
        unlisted: Arc<Mutex<BTreeSet<String>>>,
    ) {
        let api = self.kind.api::<METADATA_ONLY>(&self.client, namespace.as_deref().unwrap_or_default());
        let put = |key: &ObjectKey, object: Option<&_>| self.sinks.iter().for_each(|sink| sink.put(key, object));
        let store = |object: Object<METADATA_ONLY>| {
            let key = object.metadata.key();
            put(&key, Some(&object.into()));
            key
        };
        let keep_only = |listed: HashSet<ObjectKey>| {
            self.sinks.iter().for_each(|sink| sink.keep_only(&listed, namespace.as_deref()))
        };
        let set_state = |state| {
            let mut unlisted = unlisted.lock();
            unlisted.retain(|other| Some(other) != namespace.as_ref());
            self.sinks.iter().filter(|_| unlisted.is_empty()).for_each(|sink| sink.set_state(state));
        };
        loop {
            let mut events = pin!(watcher::watcher(api.clone(), self.config.clone()));
            let mut listed = HashSet::new();
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Init) => listed.clear(),
                    Ok(Event::InitApply(object)) => drop(listed.insert(store(object))),
                    Ok(Event::InitDone) => {
                        keep_only(std::mem::take(&mut listed));
                        set_state(State::Watching);
                    }
                    Ok(Event::Apply(object)) => drop(store(object)),
                    Ok(Event::Delete(object)) => put(&object.metadata.key(), None),
                    Err(error) if self.kind.optional && is_not_found(&error) => break,
                    Err(error) => {
                        tracing::warn!(kind = self.kind.name, %error, "watch failed; retrying");
                        tokio::time::sleep(RETRY).await;
                    }
                }
            }
            set_state(State::Absent);
            keep_only(HashSet::new());
            tokio::time::sleep(ABSENT_RETRY).await;
        }
    }
}

fn is_not_found(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status)) | WatchStartFailed(kube::Error::Api(status)) => status.code == 404,
        watcher::Error::WatchFailed(kube::Error::Api(status)) | watcher::Error::WatchError(status) => {
            status.code == 404
        }
        _ => false,
    }
}
