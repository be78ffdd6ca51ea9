//! The URLs of HTTP servers.

use std::{fmt, str::FromStr};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::{ParseError, Url};

use crate::value::Malformed;

/// All but the unreserved characters of RFC 3986.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Refuses what `url` would repair as a browser does, such as a line break. No error repeats the text.
pub fn parse(text: &str) -> Result<Url, Malformed> {
    let is_plain = !text.contains(|c: char| c.is_ascii_control() || " \\<>`".contains(c));
    match Url::parse(text) {
        Ok(url) if is_plain => Ok(url),
        Err(ParseError::InvalidPort) if is_plain => Malformed::because("its port is not one"),
        Err(ParseError::EmptyHost) if is_plain => Malformed::because("it names no host"),
        _ => Malformed::because("it is no URL"),
    }
}

/// A web server. Displays as `host:port`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub is_tls: bool,
    /// In lower case. An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
}

impl Origin {
    /// The scheme need not be HTTP's own, so the caller says what it means.
    pub fn of(url: &Url, is_tls: bool) -> Result<Self, Malformed> {
        let Some(host) = url.host_str() else { return Malformed::because("it names no host") };
        let port = url.port().unwrap_or(if is_tls { 443 } else { 80 });
        Ok(Self { is_tls, host: host.trim_matches(['[', ']']).to_lowercase(), port })
    }

    pub fn scheme(&self) -> &'static str {
        if self.is_tls { "https" } else { "http" }
    }

    /// For the `Host` header. Some BMCs refuse one that states the usual port.
    pub fn authority(&self) -> String {
        let whole = self.to_string();
        whole.strip_suffix(if self.is_tls { ":443" } else { ":80" }).unwrap_or(&whole).to_owned()
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

/// It has no login, query or fragment, so it is safe to show and to append to. It displays as it was written, not as
/// `url` would normalize it, since hashes and names are made from that text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BaseUrl {
    pub origin: Origin,
    pub authority: String,
    /// Empty, or with a slash first and none last.
    pub path: String,
}

impl FromStr for BaseUrl {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let read = || {
            let url = parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
            let rest = text.get(url.scheme().len()..)?.strip_prefix("://")?.trim_end_matches('/');
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            let origin = Origin::of(&url, url.scheme() == "https").ok().filter(|origin| origin.port > 0)?;
            let is_plain = authority.is_ascii() && !authority.is_empty() && !authority.ends_with(':');
            let whole = Self { origin, authority: authority.to_owned(), path: path.to_owned() };
            (is_plain && !text.contains(['@', '?', '#'])).then_some(whole)
        };
        read().ok_or_else(|| Malformed("not a URL such as https://example.com:8778, with no login or query".to_owned()))
    }
}

impl fmt::Display for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.origin.scheme(), self.authority, self.path)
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
        let parts = |text: &str| {
            text.parse::<BaseUrl>().ok().map(|url| format!("{} {} {}", url.origin.host, url.origin.port, url.path))
        };
        assert_eq!(parts("https://id.example.com/v3/").unwrap(), "id.example.com 443 /v3");
        assert_eq!(parts("http://[fd00::1]:5000").unwrap(), "fd00::1 5000 ");
        for bad in ["a:5000", "ftp://a", "http://", "http://u:p@a", "http://a?b", "http://a#b", "http://a:70000"] {
            assert_eq!(parts(bad), None, "{bad}");
        }
        assert_eq!([parts("http://a:0"), parts("http://a/b c"), parts("http://a\n")], [None, None, None]);
        assert_eq!(["http:a", "http:///a", "http://a:", "http://a\\b"].map(parts), [None, None, None, None]);
    }

    #[test]
    fn a_url_displays_as_it_was_written() {
        let text = "https://ID.example.com:443/v3/%(project_id)s";
        assert_eq!(text.parse::<BaseUrl>().unwrap().to_string(), text);
    }
}
