//! `tombolo status` and Events, as an admin meets them.

use anyhow::{Result, ensure};
use serde_json::Value;
use tombolo_lab::{Cmd, Namespace, api};

pub fn tombolo(namespace: &Namespace, args: &str) -> Cmd {
    Cmd::line(&format!("tombolo {args} -n {namespace}"))
}

/// Waits until `status` blames `link` for `reason`. Returns the text from its verdict on, as one line.
pub fn blames(namespace: &Namespace, infra: &str, link: &str, reason: &str) -> Result<String> {
    namespace.wait_for(&format!("status to blame {link} for {reason}"), || {
        let output = tombolo(namespace, &format!("status {infra} -o json")).output()?;
        let cause = &serde_json::from_str::<Value>(&output.stdout)?["cause"];
        ensure!(output.code == 1 && cause["name"] == link && cause["reason"] == reason, "{output}");

        let output = tombolo(namespace, &format!("status {infra}")).output()?;
        println!("{}", output.stdout);
        let verdict = output.stdout.split_once(&format!("First broken link: {link}\n")).unwrap_or_default().1;
        ensure!(output.code == 1 && !verdict.is_empty(), "{output}");
        Ok(verdict.split_whitespace().collect::<Vec<_>>().join(" "))
    })
}

/// Waits until `status` exits with 0, and returns its text.
pub fn is_well(namespace: &Namespace, infra: &str) -> Result<String> {
    namespace.wait_for("status to find all well", || tombolo(namespace, &format!("status {infra}")).run())
}

/// The reason of each Event on the namespace's Infras, oldest first, and as often as it happened.
pub fn events(namespace: &Namespace) -> Result<Vec<String>> {
    let path = format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events?fieldSelector=regarding.kind=Infra");
    let mut events = api::list(&path)?;
    events.sort_by_key(|event| api::text(event, "/eventTime").to_owned());
    let repeated = |event: &Value| {
        vec![api::text(event, "/reason").to_owned(); event["series"]["count"].as_u64().unwrap_or(1) as usize]
    };
    Ok(events.iter().flat_map(repeated).collect())
}

pub fn wait_for_events(namespace: &Namespace, reasons: &[&str]) -> Result<()> {
    namespace.wait_for(&format!("the Events {reasons:?}"), || {
        let events = events(namespace)?;
        ensure!(reasons.iter().all(|reason| events.iter().any(|event| event == reason)), "there are {events:?}");
        Ok(())
    })
}
