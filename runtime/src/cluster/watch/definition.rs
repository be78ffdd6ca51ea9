//! Whether the cluster has an optional kind, and in which version. All kinds share one watch of the CRDs' metadata, so
//! one that is absent costs no request.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinitionStatus;
use kube::{Client, api::ListParams, core::Request};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch::{Receiver, Sender};
use tombolo_api::{
    kinds::{self, ResourceKind},
    value::ObjectKey,
};

use super::Watch;
use crate::cluster::cache::{Sink, State};

const API_SERVICE: ResourceKind = kinds::kind("apiregistration.k8s.io/v1", "APIService", "apiservices");
/// An APIService is stored a moment before its group is served.
const AGGREGATED_ATTEMPTS: u32 = 5;

#[derive(Debug, PartialEq)]
pub enum Served {
    As(ResourceKind),
    /// Only in versions that we cannot read.
    Otherwise,
    No,
}

#[derive(PartialEq)]
enum Source {
    Crd,
    /// Its APIService tells. The API server makes one for a CRD too, as which MicroShift has Routes.
    Aggregated,
    /// It can come only with a new API server, after which the CRDs are listed again.
    BuiltIn,
}

/// What defines one kind.
pub struct Definition {
    client: Client,
    kind: ResourceKind,
    source: Source,
    name: String,
    listing: Receiver<Listing>,
    seen: Option<String>,
}

impl Definition {
    pub fn of(client: &Client, kind: ResourceKind) -> Self {
        static CRDS: OnceLock<Receiver<Listing>> = OnceLock::new();
        let source = match kind {
            kinds::ROUTE => Source::Aggregated,
            kinds::SERVICE_CIDR => Source::BuiltIn,
            _ => Source::Crd,
        };
        let (name, listing) = if source == Source::Aggregated {
            let name = format!("{}.{}", kind.version(), kind.group());
            (name.clone(), Listing::watch(Watch::new(client, API_SERVICE).named(&name)))
        } else {
            let crds = CRDS.get_or_init(|| Listing::watch(Watch::new(client, kinds::CRD)));
            (format!("{}.{}", kind.plural, kind.group()), crds.clone())
        };
        Self { client: client.clone(), kind, source, name, listing, seen: None }
    }

    /// `misses` is how many times in a row the API server has just said that it lacks the kind.
    pub async fn served(&mut self, misses: u32) -> kube::Result<Served> {
        let _ = self.listing.wait_for(|listing| listing.lists > 0).await;
        self.seen = self.revision();
        Ok(match self.source {
            _ if self.seen.is_none() => Served::No,
            Source::BuiltIn if misses > 0 => Served::No,
            Source::Aggregated if misses >= AGGREGATED_ATTEMPTS => Served::No,
            // A CRD can take a megabyte, so it is read only when there is a doubt.
            Source::Crd if misses > 0 || self.kind.versions().len() > 1 => {
                self.read_crd().await?.map_or(Served::No, |crd| crd.serves(self.kind))
            }
            _ => Served::As(self.kind),
        })
    }

    /// Returns when the last answer of [`Self::served`] may be out of date.
    pub async fn changed(&mut self) {
        while self.revision() == self.seen {
            if self.listing.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    fn revision(&self) -> Option<String> {
        let listing = self.listing.borrow();
        match self.source {
            Source::BuiltIn => Some(listing.lists.to_string()),
            _ => listing.revisions.get(&self.name).cloned(),
        }
    }

    async fn read_crd(&self) -> kube::Result<Option<Crd>> {
        #[derive(Deserialize)]
        struct List {
            items: Vec<Crd>,
        }
        let crds = Request::new(format!("/apis/{}/{}", kinds::CRD.api_version, kinds::CRD.plural));
        let request = crds.list(&ListParams::default().fields(&format!("metadata.name={}", self.name)));
        Ok(self.client.request::<List>(request.map_err(kube::Error::BuildRequest)?).await?.items.pop())
    }
}

/// Without its schemas.
#[derive(Deserialize)]
struct Crd {
    spec: CrdSpec,
    #[serde(default)]
    status: CustomResourceDefinitionStatus,
}

#[derive(Deserialize)]
struct CrdSpec {
    versions: Vec<Version>,
}

#[derive(Deserialize)]
struct Version {
    name: String,
    served: bool,
    storage: bool,
}

impl Crd {
    /// The storage version comes first, since it can be read while the provider's conversion webhook is down.
    fn serves(&self, kind: ResourceKind) -> Served {
        if !self.status.conditions.iter().flatten().any(|it| it.type_ == "Established" && it.status == "True") {
            return Served::No;
        }
        let served = kind.versions().into_iter().filter_map(|kind| {
            Some((kind, self.spec.versions.iter().find(|it| it.served && it.name == kind.version())?))
        });
        served.min_by_key(|(_, version)| !version.storage).map_or(Served::Otherwise, |(kind, _)| Served::As(kind))
    }
}

#[derive(Default)]
struct Listing {
    /// How many lists have arrived.
    lists: u64,
    /// Each object's resource version, by its name.
    revisions: HashMap<String, String>,
}

impl Listing {
    fn watch(mut watch: Watch) -> Receiver<Self> {
        let (sender, receiver) = tokio::sync::watch::channel(Self::default());
        watch.sinks.push(Arc::new(sender));
        watch.metadata_only().spawn();
        receiver
    }
}

impl Sink for Sender<Listing> {
    fn put(&self, key: &ObjectKey, object: Option<&Value>) {
        self.send_modify(|listing| match object.and_then(|object| object["metadata"]["resourceVersion"].as_str()) {
            Some(revision) => drop(listing.revisions.insert(key.name.clone(), revision.to_owned())),
            None => drop(listing.revisions.remove(&key.name)),
        });
    }

    fn is_empty(&self) -> bool {
        self.borrow().revisions.is_empty()
    }

    fn keep_only(&self, kept: &HashSet<ObjectKey>, _: Option<&str>) {
        self.send_modify(|listing| listing.revisions.retain(|name, _| kept.contains(&ObjectKey::new("", name))));
    }

    fn set_state(&self, _: State) {
        self.send_modify(|listing| listing.lists += 1);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_storage_version_is_read_if_it_is_served_and_known_and_else_the_newest_that_is() {
        let serves = |established: &str, versions: &[(&str, bool, bool)]| {
            let versions = versions.iter().map(|it| json!({"name": it.0, "served": it.1, "storage": it.2}));
            let status = json!({"conditions": [{"type": "Established", "status": established}]});
            let crd = json!({"spec": {"versions": Vec::from_iter(versions)}, "status": status});
            Crd::deserialize(crd).unwrap().serves(kinds::CAPI_MACHINE)
        };
        let [new, old] = [0, 1].map(|place| Served::As(kinds::CAPI_MACHINE.versions()[place]));
        assert_eq!(serves("True", &[("v1beta1", true, true), ("v1beta2", true, false)]), old);
        assert_eq!(serves("True", &[("v1beta1", false, true), ("v1beta2", true, false)]), new);
        assert_eq!(serves("True", &[("v1beta1", true, false), ("v1beta2", true, false), ("v1", true, true)]), new);
        assert_eq!(serves("True", &[("v1beta2", false, false), ("v1", true, true)]), Served::Otherwise);
        assert_eq!(serves("False", &[("v1beta2", true, true)]), Served::No);
    }
}
