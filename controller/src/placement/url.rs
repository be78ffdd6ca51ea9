//! The URL of an HTTP service.

use std::{fmt, str::FromStr};

use hyper::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tombolo_api::value::Malformed;

/// All but the unreserved characters of RFC 3986.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// It has no login, query or fragment, so it is safe to show and to append to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    pub is_tls: bool,
    /// An IPv6 address has no brackets here.
    pub host: String,
    pub port: u16,
    /// As the `Host` header has it.
    pub authority: String,
    /// Empty, or with a slash first and none last.
    pub path: String,
}

impl FromStr for Url {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let malformed = || Malformed("not a URL such as https://example.com:8778, with no login or query".to_owned());
        let uri: Uri = text.parse().map_err(|_| malformed())?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
            return Err(malformed());
        };
        if text.contains(['@', '?', '#']) || authority.host().is_empty() {
            return Err(malformed());
        }
        let is_tls = scheme == "https";
        let port = match authority.port_u16() {
            Some(port @ 1..) => port,
            None if authority.as_str() == authority.host() => [80, 443][usize::from(is_tls)],
            _ => return Err(malformed()),
        };
        let (host, path) = (authority.host().trim_matches(['[', ']']), uri.path().trim_end_matches('/'));
        Ok(Self { is_tls, host: host.to_owned(), port, authority: authority.to_string(), path: path.to_owned() })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", if self.is_tls { "https" } else { "http" }, self.authority, self.path)
    }
}

/// For text that must stay one part of a URL.
pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_has_a_known_scheme_a_host_and_a_port_that_fits() {
        let parts = |text: &str| text.parse::<Url>().ok().map(|url| format!("{} {} {}", url.host, url.port, url.path));
        assert_eq!(parts("https://id.example.com/v3/").unwrap(), "id.example.com 443 /v3");
        assert_eq!(parts("http://[fd00::1]:5000").unwrap(), "fd00::1 5000 ");
        for bad in ["a:5000", "ftp://a", "http://", "http://u:p@a", "http://a?b", "http://a#b", "http://a:70000"] {
            assert_eq!(parts(bad), None, "{bad}");
        }
        assert_eq!([parts("http://a:0"), parts("http://a/b c"), parts("http://a\n")], [None, None, None]);
    }
}
