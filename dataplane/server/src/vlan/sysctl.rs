//! The kernel's settings for an interface.

use std::fs;

use tombolo_api::{dataplane::NoIpv6, value::Family};

/// `None` if the kernel has no such setting.
pub fn is_on(family: Family, interface: &str, name: &str) -> Option<bool> {
    let value = fs::read_to_string(format!("/proc/sys/net/{}/conf/{interface}/{name}", family.pick("ipv4", "ipv6")));
    value.ok().map(|value| value.trim() != "0")
}

/// For an interface that exists.
pub fn no_ipv6(interface: &str) -> Option<NoIpv6> {
    match ["all", interface].map(|name| is_on(Family::Ipv6, name, "disable_ipv6")) {
        [None, _] => Some(NoIpv6::NotInKernel),
        [_, None] => Some(NoIpv6::MtuTooSmall),
        [_, Some(is_disabled)] => is_disabled.then_some(NoIpv6::Disabled),
    }
}

/// Whether a host on the link could give this one an IPv6 route or address.
pub fn accepts_routes(interface: &str) -> bool {
    takes_routes(|name| is_on(Family::Ipv6, interface, name))
}

fn takes_routes(setting: impl Fn(&str) -> Option<bool>) -> bool {
    let is_on = |name: &str| setting(name) == Some(true);
    let parts = ["accept_ra_defrtr", "accept_ra_pinfo", "accept_ra_rt_info_max_plen"];
    !is_on("disable_ipv6") && (is_on("accept_redirects") || (is_on("accept_ra") && parts.into_iter().any(is_on)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interface_takes_routes_unless_every_way_to_give_it_one_is_shut() {
        let takes = |on: &[&str]| takes_routes(|name| Some(on.contains(&name)));
        assert!(takes(&["accept_ra", "accept_ra_pinfo"]) && takes(&["accept_ra", "accept_ra_rt_info_max_plen"]));
        assert!(takes(&["accept_ra", "accept_ra_defrtr"]) && takes(&["accept_redirects"]));
        assert!(!takes(&["accept_ra"]) && !takes(&["accept_ra_defrtr", "accept_ra_pinfo"]));
        assert!(!takes(&["disable_ipv6", "accept_redirects"]) && !takes_routes(|_| None));
    }
}
