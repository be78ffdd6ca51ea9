//! A host's addresses and BMC credentials, from its Secrets. No error repeats what a Secret holds.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;
use serde_json::Value;
use serde_with::{DefaultOnError, serde_as};
use tombolo_api::{balancer::is_host_address, value::ObjectKey};

use crate::sip::{host::Host, jump::inventory};

/// It is read for each host in each reconcile, which other clusters wait for.
const MAX_NETWORK_DATA: usize = 64 << 10;

/// The values of one Secret.
#[derive(Default)]
pub struct Secret(pub BTreeMap<String, Vec<u8>>);

impl Secret {
    /// From a manifest.
    pub fn read(object: &Value) -> Self {
        core::Secret::deserialize(object).unwrap_or_default().into()
    }
}

impl From<core::Secret> for Secret {
    /// A manifest may have `stringData` too.
    fn from(core::Secret { data, string_data, .. }: core::Secret) -> Self {
        let data = data.into_iter().flatten().map(|(key, value)| (key, value.0));
        Self(data.chain(string_data.into_iter().flatten().map(|(key, value)| (key, value.into()))).collect())
    }
}

/// OpenStack's `network_data.json`. No schema guards it, and an odd entry must not hide the others.
#[serde_as]
#[derive(Deserialize)]
struct NetworkData {
    #[serde_as(as = "Vec<DefaultOnError>")]
    networks: Vec<Network>,
}

#[serde_as]
#[derive(Default, Deserialize)]
struct Network {
    id: String,
    #[serde_as(as = "DefaultOnError")]
    #[serde(default)]
    ip_address: String,
}

/// Those that were asked for and exist.
pub type Secrets = BTreeMap<ObjectKey, Arc<Secret>>;

pub struct Source<'a> {
    pub secrets: &'a Secrets,
    /// Where a host's Secrets may be.
    pub namespaces: &'a [&'a str],
}

impl Source<'_> {
    /// A host's address on each of `networks`, or why it has none. With no network, only the error of its data.
    pub fn addresses<'n>(
        &self,
        host: &Host,
        networks: impl Iterator<Item = &'n str>,
    ) -> (BTreeMap<String, IpAddr>, Option<String>) {
        let (key, data) = match self.network_data(host) {
            Ok(found) => found,
            Err(error) => return (BTreeMap::new(), Some(error)),
        };
        let (mut addresses, mut error) = (BTreeMap::new(), None);
        for id in networks {
            let entry = data.networks.iter().find(|network| network.id == id);
            // OpenStack allows a prefix length after it.
            let address = entry.map(|entry| entry.ip_address.split('/').next()?.parse::<IpAddr>().ok());
            let why = match address {
                Some(Some(address)) if is_host_address(address) => {
                    addresses.insert(id.to_owned(), address.to_canonical());
                    continue;
                }
                Some(_) => format!("network {id:?} in Secret {key} has no ip_address that a host can have"),
                None => format!("Secret {key} has no network with the id {id:?}"),
            };
            error.get_or_insert(why);
        }
        (addresses, error)
    }

    pub fn bmc(&self, host: &Host) -> Result<inventory::Bmc, String> {
        let bmc = host.bmc.as_ref().ok_or("it has no spec.bmc.credentialsName")?;
        // Metal3 trims both too: `echo | base64` leaves a line break.
        let [username, password] =
            ["username", "password"].map(|name| self.value(&bmc.credentials, name).map(str::trim));
        Ok(inventory::Bmc {
            address: bmc.address.clone(),
            disable_certificate_verification: bmc.disable_certificate_verification,
            username: username?.to_owned(),
            password: password?.to_owned(),
        })
    }

    fn network_data<'h>(&self, host: &'h Host) -> Result<(&'h ObjectKey, NetworkData), String> {
        let key = host.network_data.as_ref().ok_or("it has no spec.networkData")?;
        let source = self.value(key, "networkData")?;
        if source.len() > MAX_NETWORK_DATA {
            return Err(format!("networkData in Secret {key} is over {} KiB", MAX_NETWORK_DATA >> 10));
        }
        let data = serde_json::from_str::<Value>(source).ok().or_else(|| serde_saphyr::from_str(source).ok());
        let data = data.filter(Value::is_object).and_then(|data| NetworkData::deserialize(data).ok());
        let unreadable = || format!("networkData in Secret {key} is not JSON or YAML with a list of networks");
        Ok((key, data.ok_or_else(unreadable)?))
    }

    fn value(&self, key: &ObjectKey, name: &str) -> Result<&str, String> {
        if !self.namespaces.contains(&key.namespace.as_str()) {
            return Err(format!(
                "Secret {key} is in a namespace that the chart's options.sipCluster.hostNamespaces lacks"
            ));
        }
        let secret = self.secrets.get(key).ok_or_else(|| format!("there is no Secret {key}"))?;
        let value = secret.0.get(name).and_then(|bytes| str::from_utf8(bytes).ok());
        value.filter(|value| !value.trim().is_empty()).ok_or_else(|| format!("Secret {key} has no {name}"))
    }
}
