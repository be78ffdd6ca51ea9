//! The conditions for what the data plane finds on the VLAN. Any host there can turn one false, so none bears on `Ready`.

use tombolo_api::dataplane::{Config, DhcpConfig, LinkReport};

use super::{
    outages::Verdict,
    problem::{Problem, Reason},
};

pub const ADDRESSES: &str = "AddressesUnique";
pub const NOT_CHECKED: &str = "this pod cannot ask whether another host has its addresses: that takes ActiveStandby, or \
                               a bridge or macvlan attachment on nodes that let the tuning plugin set any sysctl";

pub fn judge(config: &Config, link: &LinkReport) -> Vec<Verdict> {
    let dhcp = config.dhcp.as_ref();
    let all = [
        addresses(link),
        dhcp.map(|it| dhcp_servers(it, link)),
        neighbours(config, link),
        dhcp.and_then(|it| mtu(it, link)),
    ];
    all.into_iter().flatten().collect()
}

fn addresses(link: &LinkReport) -> Option<Verdict> {
    let taken: Vec<_> = link.conflicts.as_ref()?.iter().map(|(address, mac)| format!("{address} ({mac})")).collect();
    let message = format!(
        "another host answers for {}, so VMs reach it and not the data plane; find that MAC address on the switch or \
         among the VMs, and give the host another address",
        taken.join(", ")
    );
    let state = if taken.is_empty() { Ok(()) } else { Err(Problem::new(Reason::AddressConflict, message)) };
    Some((ADDRESSES, state, "NoConflict", "no other host has answered for the data plane's addresses".to_owned()))
}

fn dhcp_servers(dhcp: &DhcpConfig, link: &LinkReport) -> Verdict {
    let state = link.dhcp_server.map_or(Ok(()), |server| {
        let (reason, remedy) = match dhcp.known_only {
            true => (Reason::SharedWithOtherServer, "if the two are meant to share it, have that one ignore the VMs"),
            false => (Reason::OtherDHCPServer, "turn it off, or set dhcp.enabled to false"),
        };
        let fact = format!("DHCP server {server} also offers leases on the VLAN, so VMs may get the wrong DNS server");
        Err(Problem::new(reason, format!("{fact}; {remedy}")))
    });
    ("DHCPExclusive", state, "NoOtherServer", "no other DHCP server has offered a lease".to_owned())
}

fn neighbours(config: &Config, link: &LinkReport) -> Option<Verdict> {
    let remedy =
        "check that the pod's node has the attachment's bridge or interface, and that the switch trunks the VLAN to it";
    let state = if link.answers? {
        Ok(())
    } else if config.machines.iter().any(|machine| machine.mac.is_some()) {
        let fact = "the data plane hears no one on the VLAN, not even the gateway, although VMs run on it";
        Err(Problem::new(Reason::VMsNotHeard, format!("{fact}; {remedy}")))
    } else {
        let fact = "the data plane hears no one on the VLAN, not even the gateway";
        Err(Problem::new(Reason::NoOneHeard, format!("{fact}; unless the VLAN is still empty, {remedy}")))
    };
    Some(("NeighborsReachable", state, "HostsAnswer", "a host answers on the VLAN".to_owned()))
}

fn mtu(dhcp: &DhcpConfig, link: &LinkReport) -> Option<Verdict> {
    let (offered, actual) = (u32::from(dhcp.mtu?), link.mtu?);
    let message = format!(
        "DHCP hands out an MTU of {offered}, but the link's is {actual}, so large packets are lost; lower \
         networkConfig.mtu to {actual}, or raise the MTU of the attachment and of the nodes' interfaces"
    );
    let state = if actual < offered { Err(Problem::new(Reason::MTUTooSmall, message)) } else { Ok(()) };
    Some(("MTUFits", state, "Fits", "the link carries the MTU that DHCP hands out".to_owned()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn reasons(known_only: bool, mac: Value, link: Value) -> Vec<String> {
        let config = json!({
            "version": 1, "subnet": "192.0.2.0/24", "ledgerShards": 1,
            "machines": [{"vm": {"namespace": "a", "name": "b"}, "interface": "c", "mac": mac}],
            "dhcp": {
                "server": "192.0.2.2", "subnet": "192.0.2.0/24", "gateway": "192.0.2.1", "mtu": 1500,
                "range": {"start": "192.0.2.8", "end": "192.0.2.9"}, "leaseTime": {"secs": 60, "nanos": 0},
                "dnsServers": [], "searchDomains": [], "ntpServers": [], "routes": [], "options": [], "reservations": [],
                "knownOnly": known_only,
            },
        });
        let verdicts = judge(&serde_json::from_value(config).unwrap(), &serde_json::from_value(link).unwrap());
        verdicts
            .into_iter()
            .map(|(_, state, fine, _)| state.map_or_else(|it| it.reason.to_string(), |()| fine.into()))
            .collect()
    }

    #[test]
    fn what_was_not_checked_is_not_called_true() {
        assert_eq!(reasons(false, Value::Null, json!({})), ["NoOtherServer"]);
        let well = json!({"conflicts": {}, "answers": true, "mtu": 1500});
        assert_eq!(reasons(false, Value::Null, well), ["NoConflict", "NoOtherServer", "HostsAnswer", "Fits"]);
    }

    #[test]
    fn what_may_be_intended_has_a_reason_of_its_own() {
        let link = json!({"dhcpServer": "192.0.2.1", "answers": false, "mtu": 1499});
        assert_eq!(reasons(true, Value::Null, link.clone()), ["SharedWithOtherServer", "NoOneHeard", "MTUTooSmall"]);
        assert_eq!(reasons(false, json!("02:00:00:00:00:01"), link), ["OtherDHCPServer", "VMsNotHeard", "MTUTooSmall"]);
    }
}
