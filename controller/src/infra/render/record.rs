//! What a StatefulSet remembers of its pod template, so that a rollout outlasts a restart of the controller.

use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::PodTemplateSpec};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_with::skip_serializing_none;
use tombolo_api::meta::Meta;
use tombolo_runtime::reconcile::{children::Rendered, owner::Owner};

use super::{card, link::SavedAttachments};

pub(super) const RECORD_ANNOTATION: &str = "hostedcluster.densityops.com/rollout";
/// A copy of the pod template. A rollout keeps the template of another release or of other settings, which cannot be
/// rendered again, and must not keep an edit with it.
pub(super) const TEMPLATE_ANNOTATION: &str = "hostedcluster.densityops.com/template";

/// The template as the controller last applied it. With no copy, the StatefulSet's own is all there is.
pub fn applied_template(set: &StatefulSet) -> Option<PodTemplateSpec> {
    let live = &set.spec.as_ref()?.template;
    let copy = set.metadata.annotation(TEMPLATE_ANNOTATION).and_then(|text| serde_json::from_str(text).ok());
    Some(copy.map_or_else(|| live.clone(), |copy| card::carry_over(copy, live)))
}

/// What the next pod is made from, once edits are undone. A field that someone added is no edit, and stays.
pub fn repaired_template(set: &StatefulSet) -> Option<PodTemplateSpec> {
    let mut template = json!(set.spec.as_ref()?.template);
    json_patch::merge(&mut template, &json!(applied_template(set)?));
    serde_json::from_value(template).ok()
}

/// What a pod template was made from, besides its link.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    /// A hash of the release's template, with the chart's values.
    pub operator: String,
    /// A hash of the Infra's own pod settings. Empty if it has none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub own: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// That of the StatefulSet's template.
    pub revision: Revision,
    /// The Infra's generation when it began to wait for another revision.
    pub waits_since: Option<i64>,
    pub replacement: Option<Replacement>,
    pub undone: Option<Undone>,
}

/// The template is new, and its pods do not serve yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replacement {
    pub started: Timestamp,
    pub is_canary: bool,
    /// What to go back to.
    pub previous: Revision,
    /// `None` if the pods had no StatefulSet.
    pub template: Option<Box<PodTemplateSpec>>,
    /// Those of its link, if the new pods get another on the same network.
    pub attachments: Option<SavedAttachments>,
}

/// The pods of this revision did not serve. It is not tried again by itself, since each try is an outage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Undone {
    pub revision: Revision,
    pub link: String,
    pub generation: Option<i64>,
    pub is_canary: bool,
    pub cause: String,
    /// Those that go with the template that is back.
    pub attachments: Option<SavedAttachments>,
    /// Whether the rollout has been held since. Its release is the next try.
    #[serde(default)]
    pub was_held: bool,
}

impl Record {
    pub fn at(revision: Revision) -> Self {
        Self { revision, ..Self::default() }
    }

    /// With none, the template is of no known revision.
    pub fn of(set: &StatefulSet) -> Self {
        set.metadata.annotation(RECORD_ANNOTATION).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

/// How far a rollout lets the StatefulSet follow the settings.
#[derive(Clone, Debug, PartialEq)]
pub struct Staging {
    pub record: Record,
    /// The template that stands in for the wanted one.
    pub kept: Option<PodTemplateSpec>,
    /// Whether that keeps its link too, and with it the attachments as they are.
    pub keeps_link: bool,
    /// Whether every pod is on the spec's network, whatever its link. A pair can then hand over.
    pub is_one_network: bool,
    /// The pods have no StatefulSet, and get none yet.
    pub is_withheld: bool,
}

impl Staging {
    /// The attachments to put back.
    pub fn restored(&self, owner: &Owner) -> impl Iterator<Item = Rendered> {
        let saved = self.record.undone.iter().filter(|_| self.keeps_link).flat_map(|it| &it.attachments).flatten();
        saved.map(|(key, attachment)| attachment.render(owner, key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repair_undoes_an_edit_and_keeps_an_added_field() {
        let applied =
            json!({"spec": {"containers": [{"name": "a", "image": "applied"}], "nodeSelector": {"os": "linux"}}});
        let template = |image| {
            json!({"spec": {
                "containers": [{"name": "a", "image": image}],
                "nodeSelector": {"os": "linux", "rack": "1"},
                "imagePullSecrets": [{"name": "added"}],
            }})
        };
        let set = serde_json::from_value(json!({
            "metadata": {"annotations": {TEMPLATE_ANNOTATION: applied.to_string()}},
            "spec": {"selector": {}, "template": template("edited")},
        }))
        .unwrap();
        assert_eq!(json!(applied_template(&set)), applied);
        assert_eq!(json!(repaired_template(&set)), template("applied"));
    }
}
