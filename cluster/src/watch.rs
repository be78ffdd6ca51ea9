use std::{
    collections::{BTreeSet, HashSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use kube::{
    Api, Client, Resource,
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;
use tombolo_api::value::ObjectKey;

use crate::{
    Cache, Digest, Object,
    cache::{Sink, State},
    kinds::Kind,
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
    kind: Kind,
    /// With none, all.
    namespaces: BTreeSet<String>,
    config: watcher::Config,
    metadata_only: bool,
    sinks: Vec<Arc<dyn Sink>>,
}

impl Watch {
    pub fn new(client: &Client, kind: Kind) -> Self {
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

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    pub fn start<T: Digest>(self) -> Cache<T> {
        self.start_with(|_, _| {})
    }

    /// After each change, calls `changed` with the old digest and with the new one, as far as they exist.
    pub fn start_with<T: Digest>(self, changed: impl Fn(&ObjectKey, &T) + Send + Sync + 'static) -> Cache<T> {
        self.start_comparing(move |key, digests| digests.into_iter().flatten().for_each(|digest| changed(key, digest)))
    }

    /// After each change, calls `changed` once, with the old digest and the new.
    pub fn start_comparing<T: Digest>(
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
    pub fn also_fill<T: Digest>(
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
        let api: Api<Object<METADATA_ONLY>> = match &namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &self.kind.resource()),
            None => Api::all_with(self.client.clone(), &self.kind.resource()),
        };
        let put = |key: &ObjectKey, object: Option<&_>| self.sinks.iter().for_each(|sink| sink.put(key, object));
        let store = |object: Object<METADATA_ONLY>| {
            let key = key_of(&object);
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
                    Ok(Event::Delete(object)) => put(&key_of(&object), None),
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

fn key_of(object: &impl Resource) -> ObjectKey {
    let meta = object.meta();
    ObjectKey::new(meta.namespace.clone().unwrap_or_default(), meta.name.clone().unwrap_or_default())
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
