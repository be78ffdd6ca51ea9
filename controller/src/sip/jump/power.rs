//! The command `host`.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result, bail};
use tokio::time::{Instant, sleep};

use crate::sip::jump::{
    inventory::{Host, Inventory},
    layout::{DATA, INVENTORY},
    redfish::System,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print each host's name, role and address.
    List,
    /// Print whether a host is On or Off.
    Status(Named),
    /// Switch a host on, and wait until it is.
    On(Switch),
    /// Cut a host's power, and wait until it is off.
    Off(Switch),
    /// Ask a host to shut down, and wait until it is off.
    Shutdown(Switch),
    /// Ask a host to restart.
    Reboot(Named),
    /// Restart a host without asking it.
    Reset(Named),
}

#[derive(clap::Args)]
pub struct Named {
    /// As `host list` prints it.
    name: String,
}

#[derive(clap::Args)]
pub struct Switch {
    /// As `host list` prints it.
    name: String,
    /// How long to wait. With 0 it only asks.
    #[arg(long, env = "TOMBOLO_WAIT", value_name = "SECONDS", default_value_t = 120)]
    wait: u16,
}

pub async fn run(command: Command) -> Result<String> {
    let file = Path::new(DATA).join(INVENTORY);
    let bytes = fs::read(&file).with_context(|| format!("this is no jump pod: cannot read {}", file.display()))?;
    let inventory: Inventory =
        serde_json::from_slice(&bytes).with_context(|| format!("cannot use {}", file.display()))?;
    let (name, reset, goal) = match command {
        Command::List => return Ok(list(&inventory.hosts)),
        Command::Status(Named { name }) => (name, None, None),
        Command::On(Switch { name, wait }) => (name, Some("On"), Some(("On", wait))),
        Command::Off(Switch { name, wait }) => (name, Some("ForceOff"), Some(("Off", wait))),
        Command::Shutdown(Switch { name, wait }) => (name, Some("GracefulShutdown"), Some(("Off", wait))),
        Command::Reboot(Named { name }) => (name, Some("GracefulRestart"), None),
        Command::Reset(Named { name }) => (name, Some("ForceRestart"), None),
    };
    let work = async {
        let system = system_of(&name, &inventory).await?;
        match (reset, goal) {
            (None, _) => system.power().await,
            (Some(reset), None) => system.reset(reset).await.map(|()| format!("asked for {reset}")),
            (Some(reset), Some((state, wait))) => switch(&system, reset, state, wait).await,
        }
    };
    work.await.map(|said| said + "\n").with_context(|| format!("host {name:?}"))
}

fn list(hosts: &[Host]) -> String {
    let width = hosts.iter().map(|host| host.name.len()).max().unwrap_or_default();
    let line = |Host { name, role, address, .. }: &Host| {
        format!("{name:width$}  {role:12}  {}\n", address.map_or_else(|| "-".to_owned(), |it| it.to_string()))
    };
    hosts.iter().map(line).collect()
}

async fn system_of(name: &str, inventory: &Inventory) -> Result<System> {
    match inventory.hosts.iter().filter(|host| host.name == name).collect::<Vec<_>>()[..] {
        [Host { bmc: Some(bmc), .. }] => System::find(bmc, inventory.proxy).await,
        [_] => bail!("its BMC's credentials are missing; the SIPCluster's status says why"),
        [] => bail!("this cluster has no such host; see `host list`"),
        _ => bail!("several hosts have this name"),
    }
}

async fn switch(system: &System, reset: &str, state: &str, wait: u16) -> Result<String> {
    // Many a BMC refuses to do what is done already.
    if system.power().await? == state {
        return Ok(state.to_owned());
    }
    system.reset(reset).await?;
    if wait == 0 {
        return Ok(format!("asked for {reset}"));
    }
    let deadline = Instant::now() + Duration::from_secs(wait.into());
    loop {
        sleep(Duration::from_secs(1)).await;
        match system.power().await {
            Ok(now) if now == state => return Ok(now),
            // A BMC may drop requests while it switches.
            _ if Instant::now() < deadline => {}
            last => bail!("its BMC took {reset}, but after {wait} s the host is {}", last?),
        }
    }
}
