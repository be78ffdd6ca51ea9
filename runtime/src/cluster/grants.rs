//! How grants get from the webhook to a controller: in ConfigMaps of the operator's namespace, which no tenant can write.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{ListParams, ObjectMeta, PostParams},
};
use tombolo_api::{
    dataplane::short_hash,
    grant::{GrantRecord, Grants, Proofs},
    kinds::CONFIG_MAP,
    meta::Meta,
    value::ObjectKey,
};

use crate::cluster::{PART_LABEL, Projection, Watch};

const PART: &str = "grant";
const KEY: &str = "grant.json";
/// Its value is [`GrantRecord::uid`].
const HOLDER_LABEL: &str = "hostedcluster.densityops.com/granted-to";

impl Projection for GrantRecord {
    type Source = ConfigMap;

    fn project(_: &ObjectKey, map: &ConfigMap) -> Option<Self> {
        serde_json::from_str(map.data.as_ref()?.get(KEY)?).ok()
    }

    fn index_keys(&self, _: &ObjectKey) -> Vec<String> {
        vec![self.uid.clone()]
    }
}

#[derive(Clone)]
pub struct GrantStore {
    client: Client,
    namespace: String,
}

impl GrantStore {
    /// `namespace` is the operator's.
    pub fn new(client: &Client, namespace: &str) -> Self {
        Self { client: client.clone(), namespace: namespace.to_owned() }
    }

    pub fn watch(&self) -> Watch {
        Watch::new(&self.client, CONFIG_MAP).within(&self.namespace).labelled(&format!("{PART_LABEL}={PART}"))
    }

    pub async fn write(&self, record: &GrantRecord) -> kube::Result<()> {
        let text = serde_json::to_string(record).map_err(kube::Error::SerdeError)?;
        let labels = [(PART_LABEL, PART), (HOLDER_LABEL, &record.uid)];
        let map = ConfigMap {
            metadata: ObjectMeta {
                name: Some(format!("tombolo-grant-{}-{}", record.uid, short_hash(text.as_bytes()))),
                labels: Some(labels.map(|(name, value)| (name.to_owned(), value.to_owned())).into()),
                ..ObjectMeta::default()
            },
            data: Some(BTreeMap::from([(KEY.to_owned(), text)])),
            immutable: Some(true),
            ..ConfigMap::default()
        };
        match self.api().create(&PostParams::default(), &map).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            result => result.map(drop),
        }
    }

    /// Asks the API server. An object can reach its cache before all of its records reach another.
    pub async fn read(&self, uids: &[&str]) -> kube::Result<Vec<(ObjectKey, GrantRecord)>> {
        let selector = format!("{PART_LABEL}={PART},{HOLDER_LABEL} in ({})", uids.join(","));
        let maps = self.api().list(&ListParams::default().labels(&selector)).await?;
        let parse = |map: &ConfigMap| Some((map.metadata.key(), GrantRecord::project(&map.metadata.key(), map)?));
        Ok(maps.iter().filter_map(parse).collect())
    }

    /// What the records of one object grant.
    pub async fn granted(&self, uid: &str, proofs: &Proofs) -> kube::Result<Grants> {
        let records = self.read(&[uid]).await?;
        Ok(proofs.resolve(&Vec::from_iter(records.iter().map(|(_, record)| record))).0)
    }

    pub async fn delete(&self, key: &ObjectKey) -> kube::Result<()> {
        match self.api().delete(&key.name, &Default::default()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            result => result.map(drop),
        }
    }

    fn api(&self) -> Api<ConfigMap> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }
}
