//! One line of `authorized_keys`, as sshd(8) describes it. sshd passes over a bad line in silence.
//!
//! The `ssh-key` crate decodes the key, but not the line: its parser refuses tabs and a space in a quoted option, and
//! accepts any name for an option.

use ssh_key::{PublicKey, public::KeyData};

use crate::value::Malformed;

const MAX_LINE: usize = 4096;

/// The crate knows more, such as DSA and certificates.
const TYPES: [&str; 7] = [
    "ssh-ed25519",
    "ssh-rsa",
    "ecdsa-sha2-nistp256",
    "ecdsa-sha2-nistp384",
    "ecdsa-sha2-nistp521",
    "sk-ssh-ed25519@openssh.com",
    "sk-ecdsa-sha2-nistp256@openssh.com",
];

/// Each may start with `no-`.
const SWITCHES: [&str; 7] =
    ["agent-forwarding", "port-forwarding", "pty", "touch-required", "user-rc", "verify-required", "x11-forwarding"];
const FLAGS: [&str; 2] = ["cert-authority", "restrict"];
/// Each takes a value in double quotes.
const SETTINGS: [&str; 8] =
    ["command", "environment", "expiry-time", "from", "permitlisten", "permitopen", "principals", "tunnel"];

pub fn parse(text: &str) -> Result<String, Malformed> {
    let line = text.trim();
    if line.len() > MAX_LINE || line.chars().any(|c| c.is_control() && c != '\t') {
        return Malformed::because(format!(
            "not one line of at most {MAX_LINE} bytes; give each key as an item of its own"
        ));
    }
    let mut words = split(line, [' ', '\t']).into_iter().filter(|word| !word.is_empty()).peekable();
    let options = words.next_if(|word| !TYPES.contains(word));
    let Some((name, encoded)) = words.next().filter(|word| TYPES.contains(word)).zip(words.next()) else {
        return Malformed::because(
            "not a public key, such as \"ssh-ed25519 AAAA... comment\"; ECDSA and RSA will do too",
        );
    };
    if let Some(bad) = options.into_iter().flat_map(|options| split(options, [','])).find(|it| !is_option(it)) {
        return Malformed::because(format!("sshd knows no option {bad:?}"));
    }
    match PublicKey::from_openssh(&format!("{name} {encoded}")) {
        Ok(key) if is_usable(key.key_data()) => Ok(line.to_owned()),
        _ => Malformed::because(format!("not a whole {name} key; it may have been cut short or wrapped")),
    }
}

/// sshd takes no compressed point, and a security key names its application.
fn is_usable(key: &KeyData) -> bool {
    const UNCOMPRESSED: u8 = 4;
    match key {
        KeyData::Ecdsa(key) => key.as_sec1_bytes().starts_with(&[UNCOMPRESSED]),
        KeyData::SkEcdsaSha2NistP256(key) => {
            key.ec_point().as_bytes().starts_with(&[UNCOMPRESSED]) && !key.application().is_empty()
        }
        KeyData::SkEd25519(key) => !key.application().is_empty(),
        _ => true,
    }
}

fn is_option(option: &str) -> bool {
    let option = option.to_lowercase();
    match option.split_once('=') {
        Some((name, value)) => {
            SETTINGS.contains(&name) && value.len() > 1 && value.starts_with('"') && value.ends_with('"')
        }
        None => FLAGS.contains(&option.as_str()) || SWITCHES.contains(&option.strip_prefix("no-").unwrap_or(&option)),
    }
}

/// Not inside double quotes.
fn split<const N: usize>(text: &str, at: [char; N]) -> Vec<&str> {
    let (mut is_quoted, mut previous) = (false, ' ');
    let is_gap = |c| {
        is_quoted ^= c == '"' && previous != '\\';
        previous = c;
        !is_quoted && at.contains(&c)
    };
    text.split(is_gap).collect()
}
