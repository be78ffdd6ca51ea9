use std::time::Duration;

use anyhow::bail;
use tombolo_api::value::{ObjectKey, parse_duration, parse_object_name};
use tombolo_runtime::process::Shutdown;

use super::Options;

#[derive(clap::Args)]
pub struct Args {
    /// The Infra.
    #[arg(value_parser = parse_object_name, required_unless_present = "all_namespaces")]
    name: Option<String>,
    /// Every Infra in the cluster, one after another.
    #[arg(short = 'A', long, env = "TOMBOLO_ALL_NAMESPACES", conflicts_with_all = ["name", "namespace"])]
    all_namespaces: bool,
    /// Check, and say what would be done. This works before tombolo is installed.
    #[arg(long, env = "TOMBOLO_DRY_RUN")]
    dry_run: bool,
    /// Serve new VMs at once even if a running VM's address is unknown, at the risk of giving it away.
    #[arg(long, env = "TOMBOLO_NO_HOLD", conflicts_with = "undo")]
    no_hold: bool,
    /// Hand back to oooi's servers.
    #[arg(long, env = "TOMBOLO_UNDO")]
    undo: bool,
    /// With --undo: even if oooi does not know every lease.
    #[arg(long, env = "TOMBOLO_FORCE", requires = "undo")]
    force: bool,
    /// How long to wait for each step.
    #[arg(long, env = "TOMBOLO_TIMEOUT", value_name = "DURATION", value_parser = parse_duration, default_value = "3m")]
    timeout: Duration,
    #[command(flatten)]
    cluster: crate::cluster::Args,
}

pub async fn run(args: Args, shutdown: Shutdown) -> anyhow::Result<()> {
    let client = args.cluster.connect().await?;
    let options = Options {
        infra: args.name.map(|name| ObjectKey::new(client.default_namespace(), name)),
        client,
        is_dry_run: args.dry_run,
        timeout: args.timeout,
        // A reader that has gone must not stop a move half-way.
        tell: |line| drop(crate::output::print(&format!("{line}\n"))),
    };
    let work = async {
        if args.undo { super::undo(&options, args.force).await } else { super::migrate(&options, !args.no_hold).await }
    };
    match shutdown.run_until_cancelled(work).await {
        Some(result) => result,
        None => bail!("interrupted, so a VLAN may have no service; run the same command to go on"),
    }
}
