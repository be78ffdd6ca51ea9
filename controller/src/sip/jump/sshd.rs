//! Prepares the one account, and becomes the image's sshd. It is not root, so it can serve no other user.

use std::{
    convert::Infallible,
    env, fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::Path,
    process::Command,
};

use anyhow::{Context, Result};
use nix::unistd::{getgid, getuid};

use crate::sip::jump::{
    layout::{AUTHORIZED_KEYS, DATA, HOME, HOST_KEY, IDENTITY, NODE_KEYS, PORT, TOOLS, USER},
    proxy,
};

const SSHD: [&str; 3] = ["/usr/sbin/sshd", "/usr/bin/sshd", "/usr/local/sbin/sshd"];
/// From OpenSSH 9.8. Behind a NodePort clients share a node's address, so one's failures would shut out all.
const NO_PENALTIES: &str = "-oPerSourcePenalties=no";

pub fn become_sshd() -> Result<Infallible> {
    let existing = |paths: &[&'static str]| paths.iter().copied().find(|path| Path::new(path).is_file());
    let sshd = existing(&SSHD).with_context(|| format!("the image has no {}: it needs OpenSSH's server", SSHD[0]))?;
    let (uid, gid, shell) = (getuid(), getgid(), existing(&["/bin/bash"]).unwrap_or("/bin/sh"));
    let accounts =
        format!("{USER}:*:{uid}:{gid}::{HOME}:{shell}\nroot:*:0:0::/:/bin/false\nsshd:*:74:74::/:/bin/false\n");
    write("/etc/passwd", &accounts)?;
    // A login shell's /etc/profile may set PATH anew.
    write(&format!("{HOME}/.profile"), &format!("PATH={TOOLS}/bin:$PATH\n"))?;
    write(&format!("{HOME}/.ssh/environment"), &environment())?;
    write(&format!("{HOME}/.ssh/config"), &client_config()?)?;
    let config = format!("{TOOLS}/sshd_config");
    write(&config, &server_config())?;

    let command = || {
        let mut command = Command::new(sshd);
        command.args(["-D", "-e", "-f", &config]);
        command
    };
    let has_penalties = command().args(["-t", NO_PENALTIES]).output().is_ok_and(|tried| tried.status.success());
    Err(command().args(has_penalties.then_some(NO_PENALTIES)).exec()).with_context(|| format!("cannot start {sshd}"))
}

fn server_config() -> String {
    let lines = [
        &format!("Port {PORT}"),
        &format!("HostKey {IDENTITY}/{HOST_KEY}"),
        &format!("AuthorizedKeysFile {DATA}/{AUTHORIZED_KEYS}"),
        &format!("AllowUsers {USER}"),
        "Subsystem sftp internal-sftp",
        "AuthenticationMethods publickey",
        "PasswordAuthentication no",
        "ChallengeResponseAuthentication no",
        // The kubelet's volumes are writable for all by their mode, though they are mounted read-only.
        "StrictModes no",
        // SetEnv would need OpenSSH 7.8.
        "PermitUserEnvironment yes",
        "PidFile none",
        "ClientAliveInterval 60",
        // Names the key that each session came with.
        "LogLevel VERBOSE",
    ];
    lines.join("\n") + "\n"
}

/// What sessions inherit from the container.
fn environment() -> String {
    let path = env::var("PATH").unwrap_or_else(|_| "/usr/bin:/bin".to_owned());
    let names = proxy::VARIABLES.iter().flat_map(|name| [name.to_lowercase(), name.to_uppercase()]);
    let names = names.chain(["SSL_CERT_FILE", "SSL_CERT_DIR"].map(str::to_owned));
    let inherited = names.filter_map(|name| Some(format!("{name}={}", env::var(&name).ok()?)));
    let lines = inherited.chain([format!("PATH={TOOLS}/bin:{path}")]);
    lines.filter(|line| !line.contains('\n')).map(|line| line + "\n").collect()
}

/// The name of a Secret's key has only letters, digits, `-`, `_` and `.`. The kubelet's own files start with `..`.
fn client_config() -> Result<String> {
    let entries = fs::read_dir(NODE_KEYS).into_iter().flatten();
    let mut names =
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect::<Result<Vec<_>>>()?;
    names.retain(|name| !name.starts_with("..") && !name.ends_with(".pub"));
    names.sort();
    let identities: String = names.iter().map(|name| format!("IdentityFile {NODE_KEYS}/{name}\n")).collect();
    Ok(identities + "StrictHostKeyChecking accept-new\n")
}

/// ssh refuses a configuration that others can write.
fn write(path: &str, text: &str) -> Result<()> {
    let folder = Path::new(path).parent().map_or(Ok(()), fs::create_dir_all);
    let written = folder.and_then(|()| fs::write(path, text));
    written
        .and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(0o644)))
        .with_context(|| format!("cannot write {path}"))
}
