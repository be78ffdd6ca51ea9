//! What runs in a SIPCluster's jump pod. The image is the user's, so tombolo copies itself in.

pub mod address;
mod install;
pub mod inventory;
pub mod layout;
mod power;
mod proxy;
mod redfish;
mod sshd;

/// The steps of a jump pod's life.
#[derive(clap::Subcommand)]
pub enum Command {
    /// In the init container: copy this program to the volume that the jump container shares.
    Install,
    /// In the jump container: prepare the user's account, and become sshd.
    Sshd,
    /// In a session: list the cluster's hosts, and switch their power over Redfish.
    #[command(subcommand)]
    Host(power::Command),
}

/// Returns what to print.
pub async fn run(command: Command) -> anyhow::Result<String> {
    match command {
        Command::Install => install::install().map(|()| String::new()),
        Command::Sshd => sshd::become_sshd().map(|never| match never {}),
        Command::Host(command) => power::run(command).await,
    }
}
