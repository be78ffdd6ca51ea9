//! Gets a new configuration to a load balancer's pods, and asks which they run. A kubelet delivers it in its own time.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures::future::join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tombolo_api::{dataplane::short_hash, kinds, meta::Meta, value::ObjectKey};
use tombolo_runtime::reconcile::children::HASH_ANNOTATION;

use super::{
    context::Reconciliation,
    projections::{CONFIG_ANNOTATION, PodState},
};
use crate::sip::{render::BALANCER_FILE, status::Reason};

/// Other clusters wait meanwhile.
const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_METRICS: u64 = 1 << 20;
const METRIC: &str = "tombolo_balancer_config_info{hash=\"";

impl Reconciliation<'_> {
    /// A kubelet refreshes a pod's volumes about once a minute, and whenever the pod changes.
    pub async fn refresh_volumes(&self, config: &ConfigMap) -> kube::Result<()> {
        let hash = config.metadata.annotation(HASH_ANNOTATION).unwrap_or_default();
        let patch = json!({"metadata": {"annotations": {CONFIG_ANNOTATION: hash}}});
        for (key, pod) in self.pods_using(config) {
            if pod.config != hash {
                self.patch(kinds::POD, &key, "annotate", &patch).await?;
            }
        }
        Ok(())
    }

    fn pods_using(&self, config: &ConfigMap) -> Vec<(ObjectKey, Arc<PodState>)> {
        let mut pods = self.sip.pods.by_index(&config.metadata.key().to_string());
        pods.retain(|(_, pod)| pod.owner == self.owner.key && !pod.is_terminating);
        pods
    }

    pub async fn await_reload(&mut self, config: &ConfigMap) {
        let file = config.data.as_ref().and_then(|data| data.get(BALANCER_FILE));
        let (wanted, pods) = (short_hash(file.map_or("", String::as_str).as_bytes()), self.pods_using(config));
        let is_confirmed = |key: &ObjectKey| self.sip.loaded.lock().get(key) == Some(&wanted);
        let unconfirmed = pods.iter().filter(|(key, _)| !is_confirmed(key));
        let asked = unconfirmed.filter_map(|(key, pod)| Some((key, pod.metrics?)));
        let answers = join_all(asked.map(async |(key, address)| (key, address, loaded_at(address).await))).await;

        let mut loaded = self.sip.loaded.lock();
        loaded.retain(|key, _| self.sip.pods.get(key).is_some());
        for (key, address, answer) in answers {
            let name = &key.name;
            match &answer {
                Some(hash) if *hash == wanted => {}
                Some(_) => {
                    self.is_reloading = true;
                    self.problems.add(Reason::Progressing, format!("pod {name} has yet to load its new configuration"));
                }
                None => self.problems.add(
                    Reason::Progressing,
                    format!(
                        "pod {name} does not say which configuration it runs; if a NetworkPolicy covers it, admit \
                         tombolo's SIPCluster controller to port {}",
                        address.port()
                    ),
                ),
            }
            loaded.insert(key.clone(), answer.unwrap_or_default());
        }
    }
}

async fn loaded_at(address: SocketAddr) -> Option<String> {
    let ask = async {
        let (mut stream, mut answer) = (TcpStream::connect(address).await?, String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
        stream.take(MAX_METRICS).read_to_string(&mut answer).await.map(|_| answer)
    };
    let answer = timeout(TIMEOUT, ask).await.ok()?.ok()?;
    Some(answer.lines().find_map(|line| line.strip_prefix(METRIC))?.split_once('"')?.0.to_owned())
}
