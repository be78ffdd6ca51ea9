//! A BareMetalHost's `bmc.address`, as Metal3 reads it.

use anyhow::{Context, Result, bail, ensure};
use tombolo_api::url::{self, Origin};

/// Metal3's drivers that speak Redfish. Each may be followed by `+http` or `+https`.
const DRIVERS: [&str; 7] = [
    "redfish",
    "redfish-virtualmedia",
    "redfish-uefihttp",
    "idrac-redfish",
    "idrac-virtualmedia",
    "ilo5-redfish",
    "ilo5-virtualmedia",
];

/// The path of a link that `bmc` gave. One that leads elsewhere would take the password there.
pub fn resolve(bmc: &Origin, link: &str) -> Result<String> {
    let elsewhere = || format!("the BMC points to {link:?}, which is not {bmc}; the password is not sent there");
    let is_path = link.starts_with('/') && !link.starts_with("//");
    ensure!(is_path || link.contains("://"), elsewhere());
    let whole = if is_path { format!("{}://{bmc}{link}", bmc.scheme()) } else { link.to_owned() };
    let url = url::parse(&whole).with_context(|| format!("the BMC gave the link {link:?}, which is none"))?;
    ensure!(is_path || Origin::of(&url, url.scheme() == "https").is_ok_and(|origin| origin == *bmc), elsewhere());
    Ok(url.query().map_or_else(|| url.path().to_owned(), |query| format!("{}?{query}", url.path())))
}

/// The BMC, and the path of the system if the address has one.
pub fn parse(address: &str) -> Result<(Origin, Option<String>)> {
    // With no scheme, Metal3 takes IPMI.
    let scheme = address.split_once("://").map_or("ipmi", |(scheme, _)| scheme).to_lowercase();
    let (driver, transport) = scheme.split_once('+').unwrap_or((&scheme, "https"));
    if !DRIVERS.contains(&driver) || !matches!(transport, "http" | "https") {
        bail!("its BMC is reached by {scheme:?}, and this command speaks only Redfish");
    }
    const USELESS: &str = "its BMC's address is of no use";
    let url = url::parse(address).context(USELESS)?;
    let origin = Origin::of(&url, transport == "https").context(USELESS)?;
    Ok((origin, (!url.path().trim_matches('/').is_empty()).then(|| url.path().to_owned())))
}

/// Where a BMC listens.
pub struct Socket {
    /// A name, or an address with no brackets.
    pub host: String,
    /// As a NetworkPolicy spells it.
    pub protocol: &'static str,
    pub port: u16,
}

/// For any of Metal3's drivers, since the image may have tools for those that the power command lacks.
pub fn socket(address: &str) -> Option<Socket> {
    let (scheme, rest) = address.split_once("://").unwrap_or(("ipmi", address));
    let (scheme, url) = (scheme.to_lowercase(), url::parse(&format!("bmc://{rest}")).ok()?);
    let Origin { host, port, .. } = Origin::of(&url, !scheme.ends_with("+http")).ok()?;
    Some(match scheme.as_str() {
        "ipmi" | "libvirt" => Socket { host, protocol: "UDP", port: url.port().unwrap_or(623) },
        _ => Socket { host, protocol: "TCP", port },
    })
    .filter(|socket| socket.port > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(address: &str) -> String {
        match parse(address) {
            Ok((origin, path)) => format!("{} {origin} {}", origin.is_tls, path.unwrap_or_default()),
            Err(error) => format!("{error:#}"),
        }
    }

    #[test]
    fn each_of_metal3s_redfish_forms_is_read() {
        for (address, expected) in [
            ("redfish://bmc.example/redfish/v1/Systems/1", "true bmc.example:443 /redfish/v1/Systems/1"),
            ("redfish+http://192.0.2.1:8000/redfish/v1/Systems/1", "false 192.0.2.1:8000 /redfish/v1/Systems/1"),
            ("redfish-virtualmedia+https://[2001:db8::1]:8443/s", "true [2001:db8::1]:8443 /s"),
            ("redfish-uefihttp+http://[2001:db8::1]/s/", "false [2001:db8::1]:80 /s/"),
            ("idrac-redfish://b/System.Embedded.1", "true b:443 /System.Embedded.1"),
            ("idrac-virtualmedia://b", "true b:443 "),
            ("ilo5-redfish://b/", "true b:443 "),
            ("ILO5-virtualmedia://B/s", "true b:443 /s"),
        ] {
            assert_eq!(read(address), expected);
        }
    }

    #[test]
    fn any_other_address_says_what_is_wrong_with_it() {
        for (address, expected) in [
            ("ipmi://192.0.2.1", r#"reached by "ipmi""#),
            ("192.0.2.1:623", r#"reached by "ipmi""#),
            ("redfish+ftp://b/s", r#"reached by "redfish+ftp""#),
            ("redfish://b/s\r\nHost: other", "is no URL"),
            ("redfish://b:99999/s", "its port is not one"),
            ("redfish://:443/s", "names no host"),
        ] {
            assert!(read(address).contains(expected), "{address}: {}", read(address));
        }
    }

    #[test]
    fn a_link_is_followed_only_on_the_same_server() {
        let (origin, _) = parse("redfish://bmc.example/s").unwrap();
        assert_eq!(origin.authority(), "bmc.example");
        for link in ["/a/?b", "https://bmc.example/a/?b", "https://BMC.example:443/a/?b"] {
            assert_eq!(resolve(&origin, link).unwrap(), "/a/?b");
        }
        for link in
            ["https://other.example/a", "http://bmc.example/a", "https://bmc.example:1/a", "//other.example/a", "a"]
        {
            assert!(resolve(&origin, link).unwrap_err().to_string().contains("the password is not sent"), "{link}");
        }
    }
}
