//! The sysctls that the `tuning` plugin gives a pod, as far as the nodes allow them.

use serde_json::{Value, json};
use tombolo_api::dataplane::PROBE_INTERFACE;

/// Each holds for every interface that the pod will have.
pub const FORWARDING_SYSCTL: &str = "net.ipv4.ip_forward";
pub const IPV6_FORWARDING_SYSCTL: &str = "net.ipv6.conf.all.forwarding";
/// With these on, a VM could give the pod routes, and so draw its traffic. They are spelt as OpenShift allows them.
pub const ROUTER_SYSCTLS: [&str; 2] = ["net.ipv6.conf.IFNAME.accept_ra", "net.ipv6.conf.IFNAME.accept_redirects"];
/// What `IFNAME` stands for. The pod's later interfaces then have the settings from their first moment, and nothing need
/// be chained to the link's own plugin, which OVN-Kubernetes refuses.
pub(super) const LATER_INTERFACES: &str = "default";

/// The probe interface must answer no ARP, or it would draw the VMs' traffic, and `rp_filter` has it drop their packets.
const PROBE_IPV4: [(&str, &str, &str); 3] =
    [("conf", "arp_ignore", "8"), ("conf", "rp_filter", "1"), ("neigh", "locktime", "0")];
/// These have the kernel forget an answer soon, and then ask everyone and not the last card.
const PROBE_TIMERS: [(&str, &str, &str); 4] = [
    ("neigh", "base_reachable_time_ms", "3000"),
    ("neigh", "delay_first_probe_time", "1"),
    ("neigh", "mcast_resolicit", "3"),
    ("neigh", "ucast_solicit", "0"),
];

/// How far the nodes let the plugin go in IPv4.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Chained,
    /// The nodes allow only what isolates the pod, so there is no probe interface.
    ForwardingOnly,
    /// A pod has failed for it.
    Unavailable,
    /// OpenShift's allow-list lacks the sysctl.
    Forbidden,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    pub level: Level,
    /// Whether OpenShift's allow-list decides.
    pub is_listed: bool,
    /// Whether it sets [`ROUTER_SYSCTLS`].
    pub ignores_routers: bool,
    pub stops_ipv6_forwarding: bool,
    /// For each of [`Part::ALL`], whether a node has refused it.
    refused: [bool; 4],
}

/// What a pod can do without, once a node has refused it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Everything,
    /// What is not for isolation.
    Checks,
    Routers,
    Ipv6Forwarding,
}

impl Part {
    pub const ALL: [Self; 4] = [Self::Everything, Self::Checks, Self::Routers, Self::Ipv6Forwarding];

    /// Its word in the StatefulSet's annotation.
    pub fn word(self) -> &'static str {
        match self {
            Self::Everything => "unavailable",
            Self::Checks => "forwarding-only",
            Self::Routers => "no-accept-ra",
            Self::Ipv6Forwarding => "no-ipv6-forwarding",
        }
    }

    /// The one that sets this sysctl. `None` for one of the user's own chain.
    pub fn of(sysctl: &str) -> Option<Self> {
        let sysctl = sysctl.replace(LATER_INTERFACES, "IFNAME");
        let is_for_checks = || {
            sysctl.contains(&format!(".{PROBE_INTERFACE}."))
                || checks(true, true).any(|(name, _)| name.replace(LATER_INTERFACES, "IFNAME") == sysctl)
        };
        match sysctl.as_str() {
            FORWARDING_SYSCTL => Some(Self::Everything),
            IPV6_FORWARDING_SYSCTL => Some(Self::Ipv6Forwarding),
            name if ROUTER_SYSCTLS.contains(&name) => Some(Self::Routers),
            _ => is_for_checks().then_some(Self::Checks),
        }
    }
}

impl Tuning {
    pub const FULL: Self = Self {
        level: Level::Chained,
        is_listed: false,
        ignores_routers: true,
        stops_ipv6_forwarding: true,
        refused: [false; 4],
    };

    /// Under OpenShift's allow-list.
    pub fn listed(allows: impl Fn(&str) -> bool) -> Self {
        Self {
            level: if allows(FORWARDING_SYSCTL) { Level::ForwardingOnly } else { Level::Forbidden },
            is_listed: true,
            ignores_routers: ROUTER_SYSCTLS.into_iter().all(&allows),
            stops_ipv6_forwarding: allows(IPV6_FORWARDING_SYSCTL),
            ..Self::FULL
        }
    }

    pub fn without(mut self, part: Part) -> Self {
        self.refused.iter_mut().zip(Part::ALL).for_each(|(is_refused, it)| *is_refused |= it == part);
        match part {
            Part::Everything => {
                Self { level: Level::Unavailable, ignores_routers: false, stops_ipv6_forwarding: false, ..self }
            }
            Part::Checks if self.level == Level::Chained => Self { level: Level::ForwardingOnly, ..self },
            Part::Checks => self,
            Part::Routers => Self { ignores_routers: false, ..self },
            Part::Ipv6Forwarding => Self { stops_ipv6_forwarding: false, ..self },
        }
    }

    /// How the StatefulSet remembers what the nodes refuse.
    pub fn annotation(self) -> Option<String> {
        let refused = Part::ALL.into_iter().zip(self.refused).filter(|(_, is_refused)| *is_refused);
        Some(Vec::from_iter(refused.map(|(part, _)| part.word())).join(",")).filter(|words| !words.is_empty())
    }

    /// Whether it turns IPv4's forwarding off.
    pub fn is_chained(self) -> bool {
        matches!(self.level, Level::Chained | Level::ForwardingOnly)
    }

    /// Whether the kernel tells the VMs where the pod's IPv6 addresses are.
    fn announces_ipv6(self) -> bool {
        self.level == Level::Chained && self.ignores_routers
    }

    /// The plugins of the attachment that comes before the link, if there is anything to set. `tuning` must follow
    /// some plugin, and `loopback` changes nothing.
    pub(super) fn isolation(self, has_ipv6: bool, asks_for_routers: bool) -> Option<[Value; 2]> {
        let off = (self.is_chained().then_some(FORWARDING_SYSCTL).into_iter())
            .chain(self.stops_ipv6_forwarding.then_some(IPV6_FORWARDING_SYSCTL))
            .chain(ROUTER_SYSCTLS.into_iter().filter(|_| self.ignores_routers))
            .map(|name| (name.to_owned(), "0"));
        let all = Vec::from_iter(off.chain(checks(has_ipv6, asks_for_routers).filter(|_| self.announces_ipv6())));
        (!all.is_empty()).then(|| [json!({"type": "loopback"}), plugin(all)])
    }
}

/// What is not for isolation.
fn checks(has_ipv6: bool, asks_for_routers: bool) -> impl Iterator<Item = (String, &'static str)> {
    let settings = [
        // With no probe for duplicates, no host can keep an address from the pod.
        (true, LATER_INTERFACES, "accept_dad", "0"),
        (has_ipv6, LATER_INTERFACES, "dad_transmits", "0"),
        // The kernel announces each address. Sent at once, that would be lost, since a bridge's port does not forward
        // yet. So detection stays on, for its wait of up to a second.
        (has_ipv6, LATER_INTERFACES, "ndisc_notify", "1"),
        (has_ipv6, "all", "accept_dad", "1"),
        // To ask for routers, the kernel must accept their advertisements, but it need take nothing from them.
        (asks_for_routers, "IFNAME", "accept_ra", "1"),
        (asks_for_routers, LATER_INTERFACES, "accept_ra_defrtr", "0"),
        (asks_for_routers, LATER_INTERFACES, "accept_ra_pinfo", "0"),
        (asks_for_routers, LATER_INTERFACES, "accept_ra_mtu", "0"),
    ];
    let due = settings.into_iter().filter(|(is_due, ..)| *is_due);
    due.map(|(_, interface, name, value)| (format!("net.ipv6.conf.{interface}.{name}"), value))
}

/// For the probe interface's chain.
pub(super) fn probe(has_ipv6: bool) -> Value {
    let ipv4 = PROBE_IPV4.into_iter().chain(PROBE_TIMERS).map(|setting| ("ipv4", setting));
    let ipv6 = [("conf", "accept_ra", "0")].into_iter().chain(PROBE_TIMERS).map(|setting| ("ipv6", setting));
    let all = ipv4.chain(ipv6.filter(|_| has_ipv6));
    plugin(all.map(|(family, (table, name, value))| (format!("net.{family}.{table}.{PROBE_INTERFACE}.{name}"), value)))
}

/// Of two values for one sysctl, the later counts.
fn plugin(sysctls: impl IntoIterator<Item = (String, &'static str)>) -> Value {
    json!({"type": "tuning", "sysctl": Value::from_iter(sysctls)})
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sysctls(tuning: Tuning, has_ipv6: bool) -> Value {
        tuning.isolation(has_ipv6, has_ipv6).map(|[_, plugin]| plugin["sysctl"].clone()).unwrap_or_default()
    }

    #[test]
    fn under_an_allow_list_only_what_it_has_is_asked_for() {
        let tuning = Tuning::listed(|name| ROUTER_SYSCTLS.contains(&name));
        assert_eq!(sysctls(tuning, true), Value::from_iter(ROUTER_SYSCTLS.map(|name| (name, "0"))));
        assert_eq!(sysctls(Tuning::listed(|_| false), true), Value::Null);
    }

    #[test]
    fn a_kernel_with_no_ipv6_is_asked_for_none_of_its_settings() {
        let tuning = Tuning::FULL.without(Part::Routers).without(Part::Ipv6Forwarding);
        assert_eq!(sysctls(tuning, false), json!({FORWARDING_SYSCTL: "0"}));
        assert!(!probe(false).to_string().contains("ipv6"));
    }

    #[test]
    fn whichever_sysctl_a_node_refuses_the_next_pod_does_not_ask_for_it() {
        for name in sysctls(Tuning::FULL, true).as_object().unwrap().keys() {
            let next = Tuning::FULL.without(Part::of(name).unwrap());
            assert!(sysctls(next, true).get(name).is_none(), "{name}");
        }
        assert!(probe(true)["sysctl"].as_object().unwrap().keys().all(|name| Part::of(name) == Some(Part::Checks)));
        assert_eq!(Part::of("net.core.somaxconn"), None);
    }
}
