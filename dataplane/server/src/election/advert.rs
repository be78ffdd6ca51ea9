//! What the pods of one Infra tell each other, and its signed encoding.
//!
//! ```text
//! version:1  role:1  fitness:1  echoes:1  sender:16  stamp:8  term:8  audience:8  (process:16 stamp:8)*  HMAC-SHA-256:32
//! ```
//!
//! Numbers are big-endian. Bytes after the signature are ignored, since a link may pad a frame.

use ring::hmac;

const VERSION: u8 = 1;
const TAG_LEN: usize = 32;
/// The most processes that one advert answers.
pub const MAX_ECHOES: usize = 4;

/// The secret that the pods of one Infra share.
#[derive(Clone, Debug)]
pub struct Key(hmac::Key);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it has {0} bytes, and an election key needs at least {min}", min = Key::MIN_LEN)]
pub struct KeyTooShort(usize);

impl Key {
    const MIN_LEN: usize = 16;

    pub fn new(secret: &[u8]) -> Result<Self, KeyTooShort> {
        if secret.len() < Self::MIN_LEN {
            return Err(KeyTooShort(secret.len()));
        }
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, secret)))
    }
}

/// Names one run of one process. It is never used again, and a later run has a greater one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProcessId(pub u128);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Cannot hold the addresses: it is starting, leaving or broken.
    Out = 0,
    Standby = 1,
    Active = 2,
}

/// How well a pod that is on the VLAN could serve it. Greater is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fitness {
    /// Its services do not run, though its election does.
    Hung = 0,
    /// It does not reach the API server, and so perhaps no backend either.
    Isolated = 1,
    Healthy = 2,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advert {
    pub sender: ProcessId,
    /// Microseconds since the sender started. It rises with each advert, so it is also the replay counter.
    pub stamp: u64,
    pub role: Role,
    pub fitness: Fitness,
    /// The number of the sender's latest takeover, counted over all pods. Zero if it never held the addresses.
    pub term: u64,
    /// How much of the VLAN a holder has heard while it was alone.
    pub audience: u64,
    pub echoes: Vec<Echo>,
}

/// The latest stamp that the sender has from another process. It proves to that process that the advert is recent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Echo {
    pub process: ProcessId,
    pub stamp: u64,
}

tombolo_net::label! {
    /// Why an advert was ignored.
    pub enum Ignored as "reason" {
        Malformed = "malformed",
        UnknownVersion = "unknown_version",
        /// Forged, or from another Infra on the same VLAN.
        BadSignature = "bad_signature",
        /// No newer than one already seen from its sender.
        Replayed = "replayed",
        /// Genuine, but with no proof that it is recent: a process's first advert, or a recording.
        Unproven = "unproven",
    }
}

impl Advert {
    pub fn encode(&self, key: &Key) -> Vec<u8> {
        let echoes = self.echoes.iter().take(MAX_ECHOES);
        let mut bytes = vec![VERSION, self.role as u8, self.fitness as u8, echoes.len() as u8];
        bytes.extend(self.sender.0.to_be_bytes());
        bytes.extend([self.stamp, self.term, self.audience].into_iter().flat_map(u64::to_be_bytes));
        for echo in echoes {
            bytes.extend(echo.process.0.to_be_bytes());
            bytes.extend(echo.stamp.to_be_bytes());
        }
        let tag = hmac::sign(&key.0, &bytes);
        bytes.extend(tag.as_ref());
        bytes
    }

    pub fn decode(bytes: &[u8], key: &Key) -> Result<Self, Ignored> {
        let mut rest = bytes;
        let [version, role, fitness, echoes] = take(&mut rest)?;
        if version != VERSION {
            return Err(Ignored::UnknownVersion);
        }
        if usize::from(echoes) > MAX_ECHOES {
            return Err(Ignored::Malformed);
        }
        let advert = Self {
            role: match role {
                0 => Role::Out,
                1 => Role::Standby,
                2 => Role::Active,
                _ => return Err(Ignored::Malformed),
            },
            fitness: match fitness {
                0 => Fitness::Hung,
                1 => Fitness::Isolated,
                2 => Fitness::Healthy,
                _ => return Err(Ignored::Malformed),
            },
            sender: process(&mut rest)?,
            stamp: number(&mut rest)?,
            term: number(&mut rest)?,
            audience: number(&mut rest)?,
            echoes: (0..echoes)
                .map(|_| Ok(Echo { process: process(&mut rest)?, stamp: number(&mut rest)? }))
                .collect::<Result<_, _>>()?,
        };
        let signed = bytes.get(..bytes.len() - rest.len()).ok_or(Ignored::Malformed)?;
        let tag: [u8; TAG_LEN] = take(&mut rest)?;
        hmac::verify(&key.0, signed, &tag).map_err(|_| Ignored::BadSignature)?;
        Ok(advert)
    }
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Ignored> {
    let (head, rest) = bytes.split_first_chunk().ok_or(Ignored::Malformed)?;
    *bytes = rest;
    Ok(*head)
}

fn number(bytes: &mut &[u8]) -> Result<u64, Ignored> {
    take(bytes).map(u64::from_be_bytes)
}

fn process(bytes: &mut &[u8]) -> Result<ProcessId, Ignored> {
    take(bytes).map(u128::from_be_bytes).map(ProcessId)
}

/// The body of the fuzz target: any bytes are refused without a panic, or are exactly what their advert encodes to.
#[doc(hidden)]
pub fn fuzz(bytes: &[u8]) {
    let key = Key(hmac::Key::new(hmac::HMAC_SHA256, b"fuzz"));
    // A fuzzer cannot find a signature, so the input is also tried with a good one.
    let signed = [bytes, hmac::sign(&key.0, bytes).as_ref()].concat();
    for input in [bytes, &signed] {
        if let Ok(advert) = Advert::decode(input, &key) {
            assert!(input.starts_with(&advert.encode(&key)));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        collection::vec,
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    fn key(byte: u8) -> Key {
        Key::new(&[byte; 32]).unwrap()
    }

    fn adverts() -> impl Strategy<Value = Advert> {
        let role = prop_oneof![Just(Role::Out), Just(Role::Standby), Just(Role::Active)];
        let fitness = prop_oneof![Just(Fitness::Hung), Just(Fitness::Isolated), Just(Fitness::Healthy)];
        let echo = any::<(u128, u64)>().prop_map(|(id, stamp)| Echo { process: ProcessId(id), stamp });
        (any::<(u128, u64, u64, u64)>(), role, fitness, vec(echo, 0..=MAX_ECHOES)).prop_map(
            |((id, stamp, term, audience), role, fitness, echoes)| Advert {
                sender: ProcessId(id),
                stamp,
                role,
                fitness,
                term,
                audience,
                echoes,
            },
        )
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::with_cases(64) })]

        #[test]
        fn survives_encoding_and_padding(advert in adverts(), padding in vec(any::<u8>(), 0..20)) {
            let bytes = [advert.encode(&key(1)), padding].concat();
            prop_assert_eq!(Advert::decode(&bytes, &key(1)), Ok(advert));
        }

        #[test]
        fn refuses_another_key(advert in adverts()) {
            prop_assert_eq!(Advert::decode(&advert.encode(&key(1)), &key(2)), Err(Ignored::BadSignature));
        }

        #[test]
        fn refuses_every_cut_and_every_changed_byte(advert in adverts(), flip in 1..=u8::MAX) {
            let (key, bytes) = (key(1), advert.encode(&key(1)));
            for at in 0..bytes.len() {
                prop_assert_eq!(Advert::decode(&bytes[..at], &key), Err(Ignored::Malformed));
                let mut changed = bytes.clone();
                changed[at] ^= flip;
                prop_assert!(Advert::decode(&changed, &key).is_err(), "byte {}", at);
            }
        }

        #[test]
        fn reads_any_signed_body_back_as_written(state in [0..4u8, 0..4], echoes in 0..6u8, noise in vec(any::<u8>(), 160)) {
            fuzz(&[&[VERSION, state[0], state[1], echoes], &noise[..40 + 24 * usize::from(echoes)]].concat());
        }
    }

    #[test]
    fn refuses_a_short_key() {
        let error = Key::new(b"secret").unwrap_err();
        assert_eq!(error.to_string(), "it has 6 bytes, and an election key needs at least 16");
    }
}
