//! What is kept of a data plane's pod.

use jiff::Timestamp;
use serde_json::Value;
use tombolo_api::value::ObjectKey;
use tombolo_cluster::Digest;
use tombolo_reconcile::owner::Owner;

use super::{
    render::LINK_ANNOTATION,
    trouble::{Reason, Trouble},
};
use tombolo_cluster::kinds::INFRA;

#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub owner: ObjectKey,
    pub owner_uid: String,
    pub uid: String,
    pub created: Timestamp,
    pub is_leaving: bool,
    pub is_ready: bool,
    /// Whether its container has ever run.
    pub has_started: bool,
    /// Identifies its attachment and addresses.
    pub link: String,
    pub revision: String,
    /// What its own status says is wrong.
    pub trouble: Option<Trouble>,
}

impl Digest for Pod {
    fn read(key: &ObjectKey, object: &Value) -> Option<Self> {
        let owner = Owner::of(INFRA, object).filter(|owner| owner.key.namespace == key.namespace)?;
        let (metadata, status) = (&object["metadata"], &object["status"]);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let condition =
            |name: &str| status["conditions"].as_array()?.iter().find(|condition| condition["type"] == name);
        let container = &status["containerStatuses"][0];
        let unschedulable = condition("PodScheduled").filter(|condition| condition["status"] == "False");
        let trouble = match unschedulable {
            Some(why) => Some(Trouble::new(
                Reason::Unschedulable,
                format!("no node can take pod {}: {}", key.name, text(&why["message"])),
            )),
            None => container_trouble(&key.name, container),
        };
        Some(Self {
            owner: owner.key,
            owner_uid: owner.uid,
            uid: text(&metadata["uid"]),
            created: metadata["creationTimestamp"].as_str()?.parse().ok()?,
            is_leaving: !metadata["deletionTimestamp"].is_null(),
            is_ready: condition("Ready").is_some_and(|condition| condition["status"] == "True"),
            has_started: container["containerID"].is_string(),
            link: text(&metadata["annotations"][LINK_ANNOTATION]),
            revision: text(&metadata["labels"]["controller-revision-hash"]),
            trouble,
        })
    }

    fn groups(&self, _: &ObjectKey) -> Vec<String> {
        vec![self.owner.to_string()]
    }
}

fn container_trouble(pod: &str, container: &Value) -> Option<Trouble> {
    let waiting = &container["state"]["waiting"];
    let detail = waiting["message"].as_str().unwrap_or_default();
    Some(match waiting["reason"].as_str()? {
        "ContainerCreating" | "PodInitializing" => return None,
        reason if reason.contains("Image") || reason == "RegistryUnavailable" => {
            let image = container["image"].as_str().unwrap_or_default();
            let remedy = "push it where the nodes can pull it, or correct the chart's image values and \
                          dataplane.imagePullSecrets, which must be in this namespace";
            Trouble::new(
                Reason::ImageUnavailable,
                format!("pod {pod} cannot get the image {image}; {remedy}: {detail}"),
            )
        }
        reason => {
            let last_words =
                container["lastState"]["terminated"]["message"].as_str().and_then(|log| log.lines().last());
            let detail = last_words.unwrap_or(detail);
            Trouble::new(Reason::PodFailing, format!("pod {pod} is in {reason}; see its logs: {detail}"))
        }
    })
}
