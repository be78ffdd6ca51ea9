//! Draining and losing the second node. Each first sees to it that a `Single` data plane serves from there.

use anyhow::{Context, Result, ensure};
use tombolo_lab::api::{self, text};
use tombolo_lab::{SecondNode, kubectl};

use super::{SETTLE_TIMEOUT, retry};
use crate::checks::convergence::{is_settled, is_terminating};
use crate::checks::coverage::Counter;
use crate::fixture::Fixture;
use crate::node::{Process, Role};
use crate::record::Check;
use crate::topology::OVERLAY;

pub(super) fn drain(fixture: &Fixture) -> Result<()> {
    serve_from_second_node(fixture)?;
    fixture.record.say("drain the second node");
    // One try may end with the API server.
    let drained = retry("the second node to be drained", || {
        let flags = ["--ignore-daemonsets", "--delete-emptydir-data", "--timeout=1m"];
        kubectl(["drain", SecondNode::NAME]).args(flags).timeout(SETTLE_TIMEOUT).run()?;
        let left = fixture.node.running().into_iter().find(|it| it.is_on_second_node && it.role() != Role::Agent);
        ensure!(left.is_none(), "it still runs {left:?}");
        Ok(())
    });
    retry("the second node to be opened", || kubectl(["uncordon", SecondNode::NAME]).run())?;
    drained.map_err(|error| Check::Converged.fails(error))?;
    fixture.record.did(Counter::NodeDrained, "the second node was drained, and is open again");
    Ok(())
}

pub(super) fn lose(fixture: &Fixture) -> Result<()> {
    serve_from_second_node(fixture)?;
    // Whatever they have logged goes with the node.
    fixture.node.look(fixture.record.now());
    let pods = Vec::from_iter(fixture.node.running().into_iter().filter(|it| it.is_on_second_node).map(|it| it.pod));
    fixture.second_node.lose()?;
    fixture.record.say(format!("the second node loses its power, with {}", pods.join(", ")));
    fixture.segment(OVERLAY)?.observed.lock().faults.last_kill = fixture.record.now();
    let replaced = retry(&format!("{OVERLAY} to get a pod on the first node"), || {
        data_plane(fixture).with_context(|| api::get(&OVERLAY.path()).map(|it| it.to_string()).unwrap_or_default())
    });
    if replaced.is_ok() {
        fixture.record.did(Counter::LostPodReplaced, format!("{OVERLAY} has a new pod, and the second node boots"));
    }
    fixture.second_node.bring_back()?;
    fixture.node.follow_exits(&SecondNode::root().context("the second node is off")?)?;
    fixture.record.did(Counter::NodeReturned, "the second node is back");
    Ok(replaced.map(drop).map_err(|error| Check::Converged.fails(error))?)
}

/// Kubernetes moves no pod back to the node that it prefers.
fn serve_from_second_node(fixture: &Fixture) -> Result<()> {
    retry(&format!("{OVERLAY} to serve from the second node"), || {
        let process = data_plane(fixture)?;
        let pod = api::get(&process.path())?;
        ensure!(!is_terminating(&pod) && is_settled(&api::get(&OVERLAY.path())?), "it is not Ready");
        if text(&pod, "/spec/nodeName") != SecondNode::NAME {
            api::delete(&process.path())?;
        }
        ensure!(process.is_on_second_node, "it is on the first");
        Ok(())
    })
}

fn data_plane(fixture: &Fixture) -> Result<Process> {
    fixture.node.running().into_iter().find(|process| process.slot() == Some(OVERLAY)).context("it has no process")
}
