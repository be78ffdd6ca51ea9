//! The HTTP proxy that the usual variables name.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::header::HeaderValue;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use tombolo_api::url::{self, Origin};
use tombolo_runtime::process::client::Proxy;

pub const VARIABLES: [&str; 3] = ["https_proxy", "http_proxy", "no_proxy"];

/// `variable` reads the environment. Errors do not repeat the value, which may hold a password.
pub fn for_server(server: &Origin, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Proxy>> {
    let set = |name: &str| variable(name).filter(|value| !value.is_empty());
    let [https, http, exceptions] = VARIABLES.map(|name| set(name).or_else(|| set(&name.to_uppercase())));
    let is_exempt = exceptions.unwrap_or_default().split(',').any(|entry| covers(entry.trim(), &server.host));
    let (name, value) = if server.is_tls { ("HTTPS_PROXY", https) } else { ("HTTP_PROXY", http) };
    value.filter(|_| !is_exempt).map(|value| parse(&value).with_context(|| format!("cannot use {name}"))).transpose()
}

fn parse(value: &str) -> Result<Proxy> {
    let url = url::parse(&if value.contains("://") { value.to_owned() } else { format!("http://{value}") })?;
    ensure!(url.scheme() == "http", "only an http:// proxy will do");
    let [user, password] =
        [url.username(), url.password().unwrap_or_default()].map(|part| percent_decode_str(part).decode_utf8_lossy());
    let credentials = url.authority().contains('@').then(|| basic(&format!("{user}:{password}"))).transpose()?;
    Ok(Proxy { origin: Origin::of(&url, false)?, credentials })
}

/// The header for a proxy or a server (RFC 7617). `pair` is `user:password`.
pub fn basic(pair: &str) -> Result<HeaderValue> {
    Ok(format!("Basic {}", BASE64_STANDARD.encode(pair)).try_into()?)
}

fn covers(entry: &str, host: &str) -> bool {
    let domain = entry.trim_start_matches(['*', '.']).trim_matches(['[', ']']).to_lowercase();
    match host.parse::<IpAddr>() {
        _ if entry == "*" => true,
        Ok(address) => domain.parse() == Ok(address) || entry.parse::<IpNet>().is_ok_and(|net| net.contains(&address)),
        Err(_) => host == domain || (!domain.is_empty() && host.ends_with(&format!(".{domain}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(address: &str, variables: &[(&str, &str)]) -> Result<Option<Proxy>> {
        let variable =
            |name: &str| variables.iter().find(|(set, _)| *set == name).map(|(_, value)| (*value).to_owned());
        for_server(&crate::sip::jump::address::parse(address)?.0, variable)
    }

    #[test]
    fn the_variable_of_the_servers_scheme_is_read_with_its_credentials() {
        let variables = [("HTTPS_PROXY", "http://me:p%40ss@proxy.example:3128/"), ("http_proxy", "plain.example:8080")];
        let [tls, plain] = ["redfish://b", "redfish+http://b"].map(|it| choose(it, &variables).unwrap().unwrap());
        assert_eq!((tls.origin.to_string(), tls.credentials), ("proxy.example:3128".to_owned(), basic("me:p@ss").ok()));
        assert_eq!((plain.origin.to_string(), plain.credentials), ("plain.example:8080".to_owned(), None));
        assert_eq!(choose("redfish://b", &[("https_proxy", "")]).unwrap(), None);
        let refusal = choose("redfish://b", &[("https_proxy", "socks5://me:secret@p")]).unwrap_err();
        assert_eq!(format!("{refusal:#}"), "cannot use HTTPS_PROXY: only an http:// proxy will do");
    }

    #[test]
    fn exceptions_are_names_domains_addresses_and_ranges() {
        let is_direct = |host: &str, exceptions| {
            choose(&format!("redfish://{host}"), &[("https_proxy", "p:1"), ("NO_PROXY", exceptions)]).unwrap().is_none()
        };
        let exceptions = "rack.example, .lab.example,192.0.2.0/25,2001:db8::1,";
        for host in ["rack.example", "a.rack.example", "a.lab.example", "192.0.2.9", "[2001:db8::1]"] {
            assert!(is_direct(host, exceptions), "{host}");
        }
        for host in ["track.example", "192.0.2.200", "[2001:db8::2]"] {
            assert!(!is_direct(host, exceptions) && is_direct(host, "*"), "{host}");
        }
    }
}
