//! What `cargo install --locked --git` makes of the last commit.

mod slow {
    use std::net::TcpListener;

    use anyhow::{Context, Result};
    use tombolo_lab::{Lab, Standalone};

    use crate::fixtures::clients::echo;
    use crate::fixtures::next_release::{Elsewhere, ensure_served, infra_with_echo_at};
    use crate::fixtures::standalone::ADDRESSES;

    #[test]
    #[ignore = "needs the lab: run cargo xtask test --slow"]
    fn the_installed_program_serves_a_vlan_without_the_checkout() -> Result<()> {
        let (lab, elsewhere) = (Lab::without_chart()?, Elsewhere::with("installed")?);
        let (vlan, backend) = (lab.vlan()?, "127.0.0.2:7");
        let server = Standalone::prepare(&vlan, &ADDRESSES, infra_with_echo_at(backend))?;
        echo(server.host.enter(|| Ok(TcpListener::bind(backend)?))?)?;
        let command = server.host.command("env").args(elsewhere.prefix()).arg("target/installed/bin/tombolo");
        let command = command.args(["dataplane", "--interface=eth0", "--infra"]).arg(server.infra_file());
        let process = command.arg("--state-dir").arg(server.state_dir()).spawn()?;
        ensure_served(&vlan).with_context(|| process.printed())
    }
}
