//! The cluster, read once before anything is changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::Arc,
};

use anyhow::{Context, Result};
use kube::{Api, Client, api::ListParams};
use serde_json::{Value, json};
use tombolo_api::{
    attachment::{Attachment, NetworkId},
    infra::{API_VERSION, AttachmentsOf, Candidate, Claim, Lookup, Neighbour, readmit},
    value::ObjectKey,
};
use tombolo_controller::oooi::{SELECTOR, Server};
use tombolo_runtime::cluster::{
    Apis, Object, Projection,
    kinds::{self, ResourceKind},
};

pub const DEPLOYMENT: ResourceKind =
    ResourceKind { api_version: "apps/v1", name: "Deployment", plural: "deployments", ..kinds::POD };
pub const DHCP_SERVER: ResourceKind =
    ResourceKind { api_version: API_VERSION, name: "DHCPServer", plural: "dhcpservers", ..kinds::VM };
pub const PROXY_SERVER: ResourceKind = ResourceKind { name: "ProxyServer", plural: "proxyservers", ..DHCP_SERVER };

const OPERATOR: &str = "app.kubernetes.io/name=oooi,control-plane=controller-manager";

#[derive(Default)]
pub struct Scene {
    pub infras: BTreeMap<ObjectKey, Value>,
    pub attachments: BTreeMap<ObjectKey, Arc<Attachment>>,
    /// oooi's servers, in every namespace.
    pub pods: Vec<ServerPod>,
    /// The Deployments of oooi's operator that have or want a pod.
    pub operators: Vec<ObjectKey>,
}

pub struct ServerPod {
    pub key: ObjectKey,
    pub server: Server,
    /// What it asked Multus for.
    pub link: Option<(ObjectKey, Ipv4Addr)>,
}

impl ServerPod {
    pub fn read(key: ObjectKey, pod: &Value) -> Option<Self> {
        let link = || {
            let networks = pod["metadata"]["annotations"]["k8s.v1.cni.cncf.io/networks"].as_str()?;
            let network = &serde_json::from_str::<Value>(networks).ok()?[0];
            let namespace = network["namespace"].as_str().filter(|it| !it.is_empty()).unwrap_or(&key.namespace);
            let address = network["ips"][0].as_str()?.split('/').next()?.parse().ok()?;
            Some((ObjectKey::new(namespace, network["name"].as_str()?), address))
        };
        Some(Self { server: Server::read(&key, pod)?, link: link(), key })
    }
}

impl Scene {
    pub async fn read(client: &Client) -> Result<Self> {
        let all = async |kind: ResourceKind, selector| list(kind, kind.everywhere(client), selector).await;
        let attachment = |(key, object): (ObjectKey, Value)| (key.clone(), Arc::new(Attachment::read(key, &object)));
        let runs = |it: &Value| it["spec"]["replicas"] != 0 || it["status"]["replicas"].as_u64().unwrap_or(0) > 0;
        let operators = all(DEPLOYMENT, OPERATOR).await?.into_iter();
        let pods = all(kinds::POD, SELECTOR).await?.into_iter();
        Ok(Self {
            infras: all(kinds::INFRA, "").await?,
            attachments: all(kinds::ATTACHMENT, "").await?.into_iter().map(attachment).collect(),
            pods: pods.filter_map(|(key, pod)| ServerPod::read(key, &pod)).collect(),
            operators: operators.filter(|(_, it)| runs(it)).map(|(key, _)| key).collect(),
        })
    }

    pub fn attachments_on(&self, network: &NetworkId) -> BTreeSet<ObjectKey> {
        self.attachments.values().filter(|it| it.network() == *network).map(|it| it.key.clone()).collect()
    }
}

impl Lookup for Scene {
    fn attachment(&self, key: &ObjectKey) -> Option<Arc<Attachment>> {
        self.attachments.get(key).cloned()
    }

    fn neighbours(&self, network: &NetworkId) -> Vec<Neighbour> {
        let neighbour = |(key, object): (&ObjectKey, &Value)| {
            let admission = readmit(&Candidate::from_cluster(object, ""), &AttachmentsOf(self));
            let plan =
                admission.plan().filter(|plan| self.network(&plan.attachment.key(&key.namespace)) == *network)?;
            Some(Neighbour { key: key.clone(), claim: Claim::of(plan)? })
        };
        self.infras.iter().filter_map(neighbour).collect()
    }
}

pub async fn list(kind: ResourceKind, api: Api<Object>, selector: &str) -> Result<BTreeMap<ObjectKey, Value>> {
    let listed = api.list(&ListParams::default().labels(selector)).await;
    let objects = listed.map_err(plainly).with_context(|| format!("cannot list {}", kind.plural))?.items;
    let keyed = |object: Object| {
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        (ObjectKey::new(text(&object.metadata.namespace), text(&object.metadata.name)), json!(object))
    };
    Ok(objects.into_iter().map(keyed).collect())
}

/// The API server's own words, where there are any.
pub fn plainly(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow::Error::msg(status.message.trim().to_owned()),
        other => other.into(),
    }
}
