//! Names a connection by its ClientHello or, where the port allows, by the `Host` of its first HTTP/1 request.

use httparse::{EMPTY_HEADER, Header, Request, Status};

use crate::client_hello::{HelloReader, Preread};

const MAX_HEAD: usize = 1 << 16;
/// The head is parsed anew at the end of each line, so this bounds the work.
const MAX_LINES: usize = 128;
/// It is also parsed at each of its first bytes, since another protocol may never send a line end.
const FIRST_BYTES: usize = 8;

/// Follows a growing buffer. How that is cut into segments changes neither the result nor the work.
#[derive(Debug)]
pub struct Prereader {
    hello: HelloReader,
    head: Option<HeadReader>,
}

impl Prereader {
    pub fn new(http: bool) -> Self {
        Self { hello: HelloReader::default(), head: http.then(HeadReader::default) }
    }

    /// `bytes` is all that the client has sent. `None` asks for more.
    pub fn advance(&mut self, bytes: &[u8]) -> Option<Preread> {
        match (self.hello.advance(bytes)?, &mut self.head) {
            (Preread::NotTls, Some(head)) => head.advance(bytes),
            (preread, _) => Some(preread),
        }
    }
}

#[derive(Debug, Default)]
struct HeadReader {
    scanned: usize,
    lines: usize,
}

impl HeadReader {
    fn advance(&mut self, bytes: &[u8]) -> Option<Preread> {
        loop {
            let ends_line = *bytes.get(self.scanned)? == b'\n';
            self.scanned += 1;
            self.lines += usize::from(ends_line);
            if ends_line || self.scanned <= FIRST_BYTES {
                let mut headers = [EMPTY_HEADER; MAX_LINES];
                let mut request = Request::new(&mut headers);
                match request.parse(bytes.get(..self.scanned)?) {
                    Ok(Status::Complete(_)) => return Some(host(request.headers)),
                    Ok(Status::Partial) => {}
                    Err(_) => return Some(Preread::NotHttp),
                }
            }
            if self.scanned >= MAX_HEAD || self.lines >= MAX_LINES {
                return Some(Preread::NotHttp);
            }
        }
    }
}

fn host(headers: &[Header]) -> Preread {
    let mut hosts = headers.iter().filter(|header| header.name.eq_ignore_ascii_case("host"));
    let value = hosts.next().map(|header| header.value.trim_ascii()).unwrap_or_default();
    // With two, we and the backend might each go by another (RFC 9112 §3.2).
    if hosts.next().is_some() {
        return Preread::NotHttp;
    }
    let mut parts = value.rsplitn(2, |byte| *byte == b':');
    let name = match (parts.next(), parts.next()) {
        (Some(port), Some(name)) if port.iter().all(u8::is_ascii_digit) => name,
        _ => value,
    };
    if name.is_empty() { Preread::Nameless } else { Preread::Named(name.to_vec()) }
}
