use crate::{
    infra::control_plane::{HTTP_PORT, HTTPS_PORT},
    value::{Malformed, parse_port},
};

/// Where the router is reached on the cluster's nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RouterPorts {
    pub https: u16,
    pub http: Option<u16>,
}

impl RouterPorts {
    /// Those of a router on its node's own network. They are tried while no others are known.
    pub const HOST_NETWORK: Self = Self { https: HTTPS_PORT, http: Some(HTTP_PORT) };

    /// `https=PORT,http=PORT` in any order, or the HTTPS port alone.
    pub(super) fn parse(text: &str) -> Result<Self, Malformed> {
        let malformed = || Malformed("must be like https=30443,http=30080, where http may be left out".to_owned());
        let (mut https, mut http) = (None, None);
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let (scheme, port) = item.split_once('=').unwrap_or(("https", item));
            let slot = match scheme.trim().to_ascii_lowercase().as_str() {
                "https" => &mut https,
                "http" => &mut http,
                _ => return Err(malformed()),
            };
            if slot.replace(parse_port(port.trim())?).is_some() {
                return Err(malformed());
            }
        }
        Ok(Self { https: https.ok_or_else(malformed)?, http })
    }
}
