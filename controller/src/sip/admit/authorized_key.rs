//! One line of `authorized_keys`, as sshd(8) describes it. sshd passes over a bad line in silence.

use base64::{Engine, engine::general_purpose::STANDARD};
use tombolo_api::value::Malformed;

const MAX_LINE: usize = 4096;

/// Each type, and the lengths of the fields that follow its name (RFC 4253, 5656 and 8709; OpenSSH's PROTOCOL.u2f).
/// 0 stands for any.
const TYPES: [(&str, &[usize]); 7] = [
    ("ssh-ed25519", &[32]),
    ("ssh-rsa", &[0, 0]),
    ("ecdsa-sha2-nistp256", &[8, 65]),
    ("ecdsa-sha2-nistp384", &[8, 97]),
    ("ecdsa-sha2-nistp521", &[8, 133]),
    ("sk-ssh-ed25519@openssh.com", &[32, 0]),
    ("sk-ecdsa-sha2-nistp256@openssh.com", &[8, 65, 0]),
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
    let type_of = |word: &str| TYPES.into_iter().find(|(name, _)| *name == word);
    let mut words = split(line, [' ', '\t']).into_iter().filter(|word| !word.is_empty()).peekable();
    let options = words.next_if(|word| type_of(word).is_none());
    let Some(((name, lengths), encoded)) = words.next().and_then(type_of).zip(words.next()) else {
        return Malformed::because(
            "not a public key, such as \"ssh-ed25519 AAAA... comment\"; ECDSA and RSA will do too",
        );
    };
    if let Some(bad) = options.into_iter().flat_map(|options| split(options, [','])).find(|it| !is_option(it)) {
        return Malformed::because(format!("sshd knows no option {bad:?}"));
    }
    let blob = STANDARD.decode(encoded).unwrap_or_default();
    let fits = |(field, length): (&&[u8], &usize)| !field.is_empty() && [0, field.len()].contains(length);
    match fields(&blob).as_deref() {
        Some([kind, rest @ ..])
            if *kind == name.as_bytes() && rest.len() == lengths.len() && rest.iter().zip(lengths).all(fits) =>
        {
            Ok(line.to_owned())
        }
        _ => Malformed::because(format!("not a whole {name} key; it may have been cut short or wrapped")),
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

/// Each has its length before it (RFC 4251 section 5).
fn fields(mut blob: &[u8]) -> Option<Vec<&[u8]>> {
    let mut fields = Vec::new();
    while !blob.is_empty() {
        let (length, rest) = blob.split_first_chunk()?;
        let field;
        (field, blob) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        fields.push(field);
    }
    Some(fields)
}
