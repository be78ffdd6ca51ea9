//! What the tests of SIPCluster share. Each has node ports of its own, from those that no Service is given by chance.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs;
use std::io::{Write, stderr};

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use tombolo_lab::api::{self, text};
use tombolo_lab::layout::repository;
use tombolo_lab::{Lab, Namespace};

/// Any cluster may take hosts from here.
pub const POOL: &str = "sip-pool";
pub const NAME_LABEL: &str = "sip.airshipit.org/cluster-name";
pub const NAMESPACE_LABEL: &str = "sip.airshipit.org/cluster-namespace";
pub const ROLE_LABEL: &str = "sip.airshipit.org/node-type";
pub const NETWORK: &str = "oam-ipv4";

pub fn lab() -> Result<Lab> {
    let lab = Lab::with_metal3()?;
    lab.switch_on("sipCluster", &[&format!("hostNamespaces={{{POOL}}}")])?;
    Ok(lab)
}

/// A file of the original's samples, if they are at hand.
pub fn sample(name: &str) -> Result<Option<String>> {
    let file = repository("../shared/samples/sip").join(name);
    if !file.exists() {
        writeln!(stderr(), "NOT RUN: the original's sample was not applied, since {} does not exist", file.display())?;
        return Ok(None);
    }
    Ok(Some(fs::read_to_string(file)?))
}

pub fn cluster(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "airship.airshipit.org/v1", "kind": "SIPCluster", "metadata": {"name": name}, "spec": spec})
}

/// A role of the hosts that have the label `kind` with this value.
pub fn role(kind: &str, active: i64, standby: i64) -> Value {
    json!({"labelSelector": {"matchLabels": {"kind": kind}}, "count": {"active": active, "standby": standby}})
}

/// A service whose pods no node suits, which costs nothing to run.
pub fn idle(service: Value) -> Value {
    let mut whole = json!({"nodeInterfaceId": NETWORK, "nodeLabels": {"suits": "no-node"}});
    json_patch::merge(&mut whole, &service);
    whole
}

/// A namespace with hosts and SIPClusters.
pub struct Site(pub Namespace);

impl Site {
    pub fn new(lab: &Lab, prefix: &str) -> Result<Self> {
        lab.namespace(prefix).map(Self)
    }

    pub fn clusters(&self) -> String {
        format!("/apis/airship.airshipit.org/v1/namespaces/{}/sipclusters", self.0)
    }

    pub fn hosts(&self) -> String {
        format!("/apis/metal3.io/v1alpha1/namespaces/{}/baremetalhosts", self.0)
    }

    pub fn secrets(&self) -> String {
        format!("/api/v1/namespaces/{}/secrets", self.0)
    }

    pub fn secret(&self, name: &str, values: Value) -> Result<()> {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values});
        api::apply(&format!("{}/{name}", self.secrets()), &secret).map(drop)
    }

    /// A host with both its Secrets. Its password is `password-of-NAME`.
    pub fn host(&self, name: &str, labels: Value, address: impl Display) -> Result<()> {
        self.network_data(name, address)?;
        self.secret(&format!("{name}-bmc"), json!({"username": "admin", "password": format!("password-of-{name}")}))?;
        self.bare_host(name, labels)
    }

    pub fn network_data(&self, host: &str, address: impl Display) -> Result<()> {
        let data = format!("networks:\n- {{id: pxe, type: ipv4_dhcp}}\n- id: {NETWORK}\n  ip_address: \"{address}\"\n");
        self.secret(&format!("{host}-network"), json!({"networkData": data}))
    }

    /// Without the Secrets that it names.
    pub fn bare_host(&self, name: &str, labels: Value) -> Result<()> {
        let bmc = json!({"address": "ipmi://bmc.invalid", "credentialsName": format!("{name}-bmc")});
        let spec = json!({"online": true, "bmc": bmc, "networkData": {"name": format!("{name}-network")}});
        let metadata = json!({"name": name, "labels": labels});
        let host =
            json!({"apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHost", "metadata": metadata, "spec": spec});
        api::create(&self.hosts(), &host).map(drop)
    }

    pub fn edit_host(&self, name: &str, patch: Value) -> Result<()> {
        api::merge_patch(&format!("{}/{name}", self.hosts()), &patch).map(drop)
    }

    pub fn create(&self, name: &str, spec: Value) -> Result<()> {
        api::create(&self.clusters(), &cluster(name, spec)).map(drop)
    }

    pub fn edit(&self, name: &str, spec: Value) -> Result<()> {
        api::merge_patch(&format!("{}/{name}", self.clusters()), &json!({"spec": spec})).map(drop)
    }

    pub fn set_workers(&self, name: &str, active: i64, standby: i64) -> Result<()> {
        self.edit(name, json!({"nodes": {"Worker": {"count": {"active": active, "standby": standby}}}}))
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        let path = format!("{}/{name}", self.clusters());
        api::delete(&path)?;
        self.0.wait_for(&format!("{name} to go"), || match api::find(&path)? {
            Some(left) => anyhow::bail!("{}", left["status"]["conditions"]),
            None => Ok(()),
        })
    }

    pub fn ready(&self, name: &str) -> Result<Value> {
        self.wait(name, "ReconciliationSucceeded", &[])
    }

    /// Waits until `Ready` has this reason for the current spec, and the status has each of `words`. Returns the status.
    pub fn wait(&self, name: &str, reason: &str, words: &[&str]) -> Result<Value> {
        self.0.wait_for(&format!("{name} to be {reason} with {words:?}"), || {
            let mut cluster = api::get(&format!("{}/{name}", self.clusters()))?;
            let is_current = cluster["status"]["observedGeneration"] == cluster["metadata"]["generation"];
            let ready = api::condition(&cluster, "Ready")?.clone();
            let mut status = cluster["status"].take();
            status["applied"] = Value::Null;
            let said = status.to_string();
            ensure!(is_current && ready["reason"] == reason && words.iter().all(|word| said.contains(word)), "{said}");
            assert_eq!(ready["status"] == "True", reason == "ReconciliationSucceeded");
            Ok(status)
        })
    }

    /// Each labelled host, with its cluster's name, its role and its duty.
    pub fn marks(&self) -> Result<BTreeMap<String, [String; 3]>> {
        let mark = |host: &Value| {
            let (labels, annotations) = (&host["metadata"]["labels"], &host["metadata"]["annotations"]);
            let marks =
                [&labels[NAME_LABEL], &labels[ROLE_LABEL], &annotations["hostedcluster.densityops.com/sip-duty"]];
            let is_marked = marks.iter().chain([&&labels[NAMESPACE_LABEL]]).any(|mark| !mark.is_null());
            is_marked.then(|| (text(host, "/metadata/name").to_owned(), marks.map(|it| text(it, "").to_owned())))
        };
        Ok(api::list(&self.hosts())?.iter().filter_map(mark).collect())
    }

    /// Such as `a=one/Worker/Active b=one/Worker/Standby`.
    pub fn labelled(&self) -> Result<String> {
        let each = self.marks()?.into_iter().map(|(host, marks)| format!("{host}={}", marks.join("/")));
        Ok(each.collect::<Vec<_>>().join(" "))
    }

    pub fn wait_labelled(&self, expected: &str) -> Result<()> {
        self.0.wait_for(expected, || {
            let found = self.labelled()?;
            ensure!(found == expected, "{found}");
            Ok(())
        })
    }

    /// For each Secret of a jump host, its cluster and the hosts whose passwords it has.
    pub fn handed_out(&self) -> Result<Vec<(String, Vec<String>)>> {
        let mut found = Vec::new();
        for secret in api::list(&self.secrets())?.iter().filter(|secret| secret["data"]["hosts.json"].is_string()) {
            let inventory: Value = serde_json::from_slice(&STANDARD.decode(text(secret, "/data/hosts.json"))?)?;
            let hosts = api::items(&inventory, "/hosts").iter().map(|host| text(host, "/name").to_owned());
            found.push((text(secret, "/metadata/ownerReferences/0/name").to_owned(), hosts.collect()));
        }
        Ok(found)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // While their controller is sure to be there. A later test may switch the option off.
        let _ = api::delete(&self.clusters());
        let _ = tombolo_lab::poll_within(std::time::Duration::from_secs(30), "the SIPClusters to go", || {
            ensure!(api::list(&self.clusters())?.is_empty());
            Ok(())
        });
    }
}
