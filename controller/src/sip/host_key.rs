//! The key by which clients know a cluster's jump hosts, in OpenSSH's format.

use ring::{
    rand::{SystemRandom, generate},
    signature::{Ed25519KeyPair, KeyPair},
};
use ssh_key::{
    LineEnding, PrivateKey,
    private::{Ed25519Keypair, Ed25519PrivateKey},
};

use crate::sip::{jump::layout::HOST_KEY, secrets::Secret};

pub struct HostKey {
    private: Vec<u8>,
    /// As in `known_hosts`, after the name.
    pub public: String,
}

impl HostKey {
    /// `None` if the system gives no random numbers. The curve is ring's, which TLS brings along anyway.
    pub fn generate() -> Option<Self> {
        let seed = generate(&SystemRandom::new()).ok()?.expose();
        let private = Ed25519PrivateKey::from_bytes(&seed);
        let public = Ed25519KeyPair::from_seed_unchecked(&seed).ok()?.public_key().as_ref().try_into().ok()?;
        let key = PrivateKey::from(Ed25519Keypair { public, private });
        let private = key.to_openssh(LineEnding::LF).ok()?.as_bytes().to_vec();
        Some(Self { private, public: key.public_key().to_openssh().ok()? })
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
