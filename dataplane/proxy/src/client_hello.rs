//! Finds the server name in a TLS ClientHello (RFC 8446 §4.1.2 and §5.1, RFC 6066 §3).

use std::borrow::Cow;

const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: u16 = 0;
const HOST_NAME: u8 = 0;
const RECORD_HEADER: usize = 5;
const MAX_RECORD: usize = 1 << 14;
const MAX_HELLO: usize = 1 << 16;

/// What the first bytes of a connection turned out to be. They are read before a backend is chosen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Preread {
    /// The name as sent.
    Named(Vec<u8>),
    Nameless,
    NotTls,
    /// On a port that reads HTTP: neither TLS nor a request that we can read.
    NotHttp,
    /// It begins as TLS, but is no ClientHello that we can read.
    Malformed,
}

/// Follows a growing buffer. It resumes where it stopped, so a hello sent a byte at a time costs no more to read.
#[derive(Debug, Default)]
pub struct HelloReader {
    /// The length of the whole records seen so far.
    scanned: usize,
    /// The length of their contents.
    content: usize,
    /// The first bytes of that: the message's type and length.
    header: [u8; 4],
}

impl HelloReader {
    /// `bytes` is all that the client has sent. `None` asks for more.
    pub fn advance(&mut self, bytes: &[u8]) -> Option<Preread> {
        loop {
            let rest = bytes.get(self.scanned..)?;
            if !matches!(rest, [] | [HANDSHAKE] | [HANDSHAKE, 3, ..]) {
                return Some(if self.scanned == 0 { Preread::NotTls } else { Preread::Malformed });
            }
            let (&[.., high, low], rest) = rest.split_first_chunk::<RECORD_HEADER>()?;
            let length = usize::from(u16::from_be_bytes([high, low]));
            if !(1..=MAX_RECORD).contains(&length) {
                return Some(Preread::Malformed);
            }
            for (slot, byte) in self.header.iter_mut().skip(self.content).zip(rest.get(..length)?) {
                *slot = *byte;
            }
            self.scanned += RECORD_HEADER + length;
            self.content += length;

            // While part of the length is missing this is too small, but still beyond `content`.
            let [kind, high, middle, low] = self.header;
            let end = self.header.len() + u32::from_be_bytes([0, high, middle, low]) as usize;
            if kind != CLIENT_HELLO || end > MAX_HELLO {
                return Some(Preread::Malformed);
            }
            if self.content >= end {
                let content = join_records(bytes.get(..self.scanned)?);
                return Some(content.get(self.header.len()..end).and_then(read_hello).unwrap_or(Preread::Malformed));
            }
        }
    }
}

fn join_records(records: &[u8]) -> Cow<'_, [u8]> {
    let (mut records, mut content) = (Fields(records), Cow::Borrowed(&[][..]));
    while let Some(Fields(record)) = records.take(3).and_then(|_| records.vector16()) {
        if content.is_empty() { content = Cow::Borrowed(record) } else { content.to_mut().extend_from_slice(record) }
    }
    content
}

fn read_hello(body: &[u8]) -> Option<Preread> {
    let mut hello = Fields(body);
    let _version_and_random = hello.take(2 + 32)?;
    let _session = hello.vector8()?;
    let _cipher_suites = hello.vector16()?;
    let _compression = hello.vector8()?;
    let mut extensions = if hello.0.is_empty() { hello } else { hello.vector16()? };
    let mut name = None;
    while !extensions.0.is_empty() {
        let (kind, mut extension) = (extensions.number16()?, extensions.vector16()?);
        if kind != SERVER_NAME {
            continue;
        }
        let mut names = extension.vector16()?;
        while !names.0.is_empty() {
            let (kind, Fields(text)) = (names.number8()?, names.vector16()?);
            // With two names, we and the backend might each go by another.
            if kind == HOST_NAME && (text.is_empty() || name.replace(text).is_some()) {
                return None;
            }
        }
    }
    Some(name.map_or(Preread::Nameless, |name| Preread::Named(name.to_vec())))
}

/// Bytes that are read from the front, in the notation of RFC 8446 §3.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn take(&mut self, length: usize) -> Option<Self> {
        self.0.split_off(..length).map(Self)
    }

    fn number8(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn number16(&mut self) -> Option<u16> {
        Some(u16::from_be_bytes([self.number8()?, self.number8()?]))
    }

    fn vector8(&mut self) -> Option<Self> {
        self.number8().and_then(|length| self.take(length.into()))
    }

    fn vector16(&mut self) -> Option<Self> {
        self.number16().and_then(|length| self.take(length.into()))
    }
}
