//! Each OverlayNetwork is on both nodes, and no node has a segment that none needs.

use serde_json::Value;
use tombolo_lab::api::text;

use super::convergence::is_settled;
use crate::record::{Check, Finding};

/// `nodes` has the names of each node's links.
pub fn evaluate(overlays: &[Value], nodes: &[Vec<String>]) -> Result<(), Finding> {
    let is_everywhere = |overlay: &Value| {
        overlay.pointer("/status/readyNodes") == Some(&nodes.len().into())
            && nodes.iter().all(|links| links.iter().any(|link| link == text(overlay, "/status/bridge")))
    };
    if let Some(overlay) = overlays.iter().find(|overlay| !is_settled(overlay) || !is_everywhere(overlay)) {
        let (name, status) = (text(overlay, "/metadata/name"), overlay.get("status").unwrap_or(&Value::Null));
        return Err(Check::Converged.fails(format!("OverlayNetwork {name} is not Ready on every node: {status}")));
    }
    let is_needed = |id: &str| overlays.iter().any(|it| text(it, "/status/bridge").strip_prefix("tbo") == Some(id));
    let is_stray =
        |link: &&String| link.strip_prefix("tbo").or(link.strip_prefix("tvx")).is_some_and(|id| !is_needed(id));
    match nodes.iter().flatten().find(is_stray) {
        Some(link) => Err(Check::NoOrphan.fails(format!("a node has the link {link}, which no OverlayNetwork needs"))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_segment_that_is_missing_or_left_behind_is_found() {
        let outcome = |ready: u8, second: &str| {
            let conditions = json!([{"type": "Ready", "status": "True"}]);
            let overlay = json!({"status": {"bridge": "tbo1", "readyNodes": ready, "conditions": conditions}});
            let nodes = ["lo tbo1 tvx1", second].map(|links| links.split(' ').map(str::to_owned).collect());
            evaluate(&[overlay], &nodes).err().map(|finding| finding.check)
        };
        assert_eq!(outcome(2, "tbo1 tvx1"), None);
        assert_eq!([outcome(1, "tbo1 tvx1"), outcome(2, "lo")], [Some(Check::Converged); 2]);
        assert_eq!(outcome(2, "tbo1 tvx1 tvx2"), Some(Check::NoOrphan));
    }
}
