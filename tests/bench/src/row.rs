//! One result, and its goal.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub row: String,
    pub unit: String,
    pub ours: f64,
    pub peer: Option<f64>,
    pub peer_name: Option<String>,
    /// Ours divided by the peer's.
    pub ratio: Option<f64>,
    pub goal: Option<String>,
    pub met: Option<bool>,
}

#[derive(Debug, Clone, Copy)]
pub enum Goal {
    AtMost(f64),
    AtLeast(f64),
    RatioAtMost(f64),
    RatioAtLeast(f64),
}

impl Row {
    pub fn new(row: impl Into<String>, unit: &str, ours: f64) -> Self {
        let (row, unit) = (row.into(), unit.to_owned());
        Self { row, unit, ours, peer: None, peer_name: None, ratio: None, goal: None, met: None }
    }

    pub fn beside(self, name: &str, peer: f64) -> Self {
        let ratio = Some(self.ours / peer).filter(|ratio| ratio.is_finite());
        Self { peer: Some(peer), peer_name: Some(name.to_owned()), ratio, ..self }
    }

    /// Call it after [`Row::beside`]: a goal for a ratio that is absent is not met.
    pub fn goal(self, goal: Goal) -> Self {
        let (text, met) = match goal {
            Goal::AtMost(limit) => (format!("≤ {limit}"), self.ours <= limit),
            Goal::AtLeast(limit) => (format!("≥ {limit}"), self.ours >= limit),
            Goal::RatioAtMost(limit) => (format!("≤ {limit}×"), self.ratio.is_some_and(|ratio| ratio <= limit)),
            Goal::RatioAtLeast(limit) => (format!("≥ {limit}×"), self.ratio.is_some_and(|ratio| ratio >= limit)),
        };
        Self { goal: Some(text), met: Some(met), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_has_the_documented_fields() {
        let row = Row::new("rate", "1/s", 3.0).beside("Kea", 2.0).goal(Goal::RatioAtLeast(2.0));
        assert_eq!(
            serde_json::to_string(&row).unwrap(),
            r#"{"row":"rate","unit":"1/s","ours":3.0,"peer":2.0,"peerName":"Kea","ratio":1.5,"goal":"≥ 2×","met":false}"#
        );
    }

    #[test]
    fn a_peer_that_did_no_work_meets_no_goal() {
        let row = Row::new("rate", "1/s", 3.0).beside("Kea", 0.0).goal(Goal::RatioAtLeast(2.0));
        assert_eq!((row.ratio, row.met), (None, Some(false)));
    }
}
