//! Asks a load balancer's pods which configuration they run. A kubelet delivers a new one in its own time.

use std::{net::SocketAddr, time::Duration};

use futures::future::join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tombolo_api::{dataplane::short_hash, value::ObjectKey};
use tombolo_runtime::reconcile::{children::Rendered, legacy_health::text};

use super::Pass;
use crate::sip::{render::BALANCER_FILE, status::Reason};

/// Other clusters wait meanwhile.
const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_METRICS: u64 = 1 << 20;
const METRIC: &str = "tombolo_balancer_config_info{hash=\"";

impl Pass<'_> {
    pub(super) async fn await_reload(&mut self, config: &Rendered) {
        let wanted = short_hash(text(&config.object["data"][BALANCER_FILE]).as_bytes());
        let mut pods = self.sip.pods.by_index(&config.key.to_string());
        pods.retain(|(_, pod)| pod.owner == self.cluster.owner.key && !pod.is_terminating);
        let is_confirmed = |key: &ObjectKey| self.sip.loaded.lock().get(key) == Some(&wanted);
        let doubtful = pods.iter().filter(|(key, _)| !is_confirmed(key));
        let asked = doubtful.filter_map(|(key, pod)| Some((key, pod.metrics?)));
        let answers = join_all(asked.map(async |(key, address)| (key, address, loaded_at(address).await))).await;

        let mut loaded = self.sip.loaded.lock();
        loaded.retain(|key, _| self.sip.pods.get(key).is_some());
        for (key, address, answer) in answers {
            let name = &key.name;
            match &answer {
                Some(hash) if *hash == wanted => {}
                Some(_) => {
                    self.is_reloading = true;
                    self.obstacles
                        .add(Reason::Progressing, format!("pod {name} has yet to load its new configuration"));
                }
                None => self.obstacles.add(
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
