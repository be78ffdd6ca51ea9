//! The key by which clients know a cluster's jump hosts, in OpenSSH's format (its PROTOCOL.key).

use base64::{Engine, engine::general_purpose::STANDARD};
use ring::{
    error::Unspecified,
    rand::{SystemRandom, generate},
    signature::{Ed25519KeyPair, KeyPair},
};

use crate::sip::{extract::Secret, jump::layout::HOST_KEY};

const TYPE: &str = "ssh-ed25519";

pub struct HostKey {
    private: Vec<u8>,
    /// As in `known_hosts`, after the name.
    pub public: String,
}

impl HostKey {
    pub fn generate() -> Result<Self, Unspecified> {
        let seed: [u8; 32] = generate(&SystemRandom::new())?.expose();
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed)?;
        let point = pair.public_key().as_ref();
        let public = fields(&[TYPE.as_bytes(), point]);
        // Two equal numbers, which would show a wrong passphrase; the key; no comment; padding to blocks of eight.
        let mut private = [&[0; 8][..], &public, &fields(&[&[&seed, point].concat(), b""])].concat();
        private.extend((1..).take(private.len().next_multiple_of(8) - private.len()));
        let head = [&b"openssh-key-v1\0"[..], &fields(&[b"none", b"none", b""]), &1_u32.to_be_bytes()].concat();
        let encoded = STANDARD.encode([head, fields(&[&public, &private])].concat());

        let lines = encoded.as_bytes().chunks(70).map(|line| String::from_utf8_lossy(line) + "\n").collect::<String>();
        let private = format!("-----BEGIN OPENSSH PRIVATE KEY-----\n{lines}-----END OPENSSH PRIVATE KEY-----\n").into();
        Ok(Self { private, public: format!("{TYPE} {}", STANDARD.encode(public)) })
    }

    /// For a rendering that goes to no cluster.
    pub fn placeholder() -> Self {
        Self { private: b"(generated)".into(), public: "(generated)".to_owned() }
    }

    /// Whatever pair the Secret has is kept, so an admin may put their own there.
    pub fn of(secret: &Secret) -> Option<Self> {
        let [private, public] =
            Self::names().map(|name| secret.0.get(&name).filter(|value| !value.is_empty()).cloned());
        Some(Self { private: private?, public: String::from_utf8(public?).ok()?.trim().to_owned() })
    }

    pub fn secret(&self) -> Secret {
        Secret(Self::names().into_iter().zip([self.private.clone(), format!("{}\n", self.public).into()]).collect())
    }

    fn names() -> [String; 2] {
        [HOST_KEY.to_owned(), format!("{HOST_KEY}.pub")]
    }
}

/// Each with its length before it (RFC 4251 section 5).
fn fields(fields: &[&[u8]]) -> Vec<u8> {
    fields.iter().flat_map(|field| [&(field.len() as u32).to_be_bytes()[..], field].concat()).collect()
}
