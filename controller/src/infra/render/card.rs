//! The MAC address of a `Single` pod that serves IPv6.
//!
//! Such a pod cannot repeat the kernel's one announcement of each address, and a VM that missed it would go on sending
//! to the last pod's card. So each pod has the card of the one before it.

use k8s_openapi::api::core::v1::PodTemplateSpec;
use tombolo_api::{
    dataplane::{PROBE_INTERFACE, short_hash},
    meta::Meta,
    value::Mac,
};

use crate::objects::{
    network::{NETWORKS_ANNOTATION, Selection},
    to_json,
};

/// Locally administered.
pub(super) fn from_seed(seed: &str) -> String {
    let digits: Vec<char> = short_hash(seed.as_bytes()).chars().cycle().take(10).collect();
    format!("02{}", String::from_iter(digits.chunks(2).flat_map(|pair| [&[':'], pair].concat())))
}

fn networks(template: &PodTemplateSpec) -> Option<&str> {
    template.metadata.as_ref()?.annotation(NETWORKS_ANNOTATION)
}

/// `None` if the selection leaves the card to the plugin.
fn replace(selection: &str, mac: String) -> Option<String> {
    let mut all = Selection::list(selection)?;
    *all.last_mut()?.mac.as_mut()? = mac;
    Some(to_json(&all))
}

/// `selection` with the template's card, if both have one. One that we could not have made is an edit, and is undone.
pub(super) fn inherit(selection: &str, template: &PodTemplateSpec) -> Option<String> {
    let card @ Mac([2, ..]) = Selection::list(networks(template)?)?.pop()?.mac?.parse().ok()? else { return None };
    replace(selection, card.to_string())
}

/// `copy` with the card of the `live` template, which gets a new one [after a loss](after_loss).
pub(super) fn carry_over(mut copy: PodTemplateSpec, live: &PodTemplateSpec) -> PodTemplateSpec {
    if let Some(selection) = networks(&copy).and_then(|selection| inherit(selection, live)) {
        copy.metadata = copy.metadata.map(|metadata| metadata.with_annotations([(NETWORKS_ANNOTATION, selection)]));
    }
    copy
}

/// The template's networks, with another card for the successor of the pod `lost_uid`. That pod may come back, and it
/// knows a rival only by a card that is not its own. By then no VM trusts its entry for the old one.
///
/// `None` if the card is new anyway, or the pods cannot hear each other.
pub fn after_loss(template: &PodTemplateSpec, lost_uid: &str) -> Option<String> {
    let selection = networks(template)?;
    Selection::list(selection)?.iter().find(|it| it.interface.as_deref() == Some(PROBE_INTERFACE))?;
    replace(selection, from_seed(lost_uid))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_copy_of_the_template_takes_a_new_card_and_no_other_edit() {
        let template = |network: &str, seed: &str| -> PodTemplateSpec {
            let selection = json!([{"namespace": "home", "name": network, "mac": from_seed(seed)}]).to_string();
            serde_json::from_value(json!({"metadata": {"annotations": {NETWORKS_ANNOTATION: selection}}})).unwrap()
        };
        let selection = |template: &PodTemplateSpec| to_json(&Selection::list(networks(template).unwrap()));
        let merged = carry_over(template("vlan", "old"), &template("edited", "new"));
        assert_eq!(selection(&merged), selection(&template("vlan", "new")));
    }

    #[test]
    fn only_a_card_like_ours_is_inherited() {
        let selection = |mac: &str| json!([{"namespace": "home", "name": "vlan", "mac": mac}]).to_string();
        let is_inherited = |mac| {
            let template = json!({"metadata": {"annotations": {NETWORKS_ANNOTATION: selection(mac)}}});
            inherit(&selection(&from_seed("new")), &serde_json::from_value(template).unwrap()).is_some()
        };
        let cards = [&from_seed("old"), "garbage", "01:00:5e:00:00:01", "52:54:00:00:00:01"];
        assert_eq!(cards.map(is_inherited), [true, false, false, false]);
    }
}
