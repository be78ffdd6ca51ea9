//! The node ports and cluster IPs of all services, which must not collide.

use std::{net::IpAddr, ops::RangeInclusive};

use crate::{
    balancer::is_host_address,
    field::{FieldPath, Findings},
    sip::spec::WorkerBalancer,
    value::Malformed,
};

/// The API server's default. A cluster may have another.
const USUAL: RangeInclusive<u16> = 30_000..=32_767;
const MAX_RANGE: usize = 1000;
/// In place of ports that were refused.
const NONE: RangeInclusive<u16> = 0..=0;

#[derive(Default)]
pub struct Taken {
    ports: Vec<(FieldPath, RangeInclusive<u16>)>,
    addresses: Vec<(FieldPath, IpAddr)>,
}

impl Taken {
    pub fn one(&mut self, service: &FieldPath, number: Option<i64>, found: &mut Findings) -> RangeInclusive<u16> {
        let path = service.child("nodePort");
        port(&path, number, found).map_or(NONE, |port| self.take(path, port..=port, found))
    }

    pub fn one_or_range(
        &mut self,
        service: &FieldPath,
        of: &WorkerBalancer,
        found: &mut Findings,
    ) -> RangeInclusive<u16> {
        let path = service.child("nodePortRange");
        let range = match (&of.node_port_range, of.node_port) {
            (Some(range), None) => range,
            (None, Some(_)) => return self.one(service, of.node_port, found),
            (Some(_), Some(single)) => {
                found.invalid(&service.child("nodePort"), single, "give nodePortRange or nodePort, not both");
                return NONE;
            }
            (None, None) => {
                found.required(&path, "the ports to balance, such as {start: 30002, end: 30011}");
                return NONE;
            }
        };
        let (start, end) = (port(&path.child("start"), range.start, found), port(&path.child("end"), range.end, found));
        let Some((start, end)) = start.zip(end) else { return NONE };
        if end < start {
            found.invalid(&path.child("end"), end, format!("must not be below start, {start}"));
            return NONE;
        }
        if (start..=end).len() > MAX_RANGE {
            found.invalid(&path.child("end"), end, format!("a range has at most {MAX_RANGE} ports"));
            return NONE;
        }
        self.take(path, start..=end, found)
    }

    pub fn cluster_ip(&mut self, service: &FieldPath, text: &Option<String>, found: &mut Findings) -> Option<IpAddr> {
        let path = service.child("clusterIP");
        let address = found.parse_optional(&path, text, |text| match text.parse() {
            Ok(address) if is_host_address(address) => Ok(address),
            _ => Malformed::because("not an address of the Service range, such as 10.96.0.50"),
        })?;
        if let Some((first, _)) = self.addresses.iter().find(|(_, taken)| *taken == address) {
            found.duplicate(&path, address, format!("also in {first}"));
        }
        self.addresses.push((path, address));
        Some(address)
    }

    fn take(&mut self, path: FieldPath, ports: RangeInclusive<u16>, found: &mut Findings) -> RangeInclusive<u16> {
        let shared = |(other, taken): &(FieldPath, RangeInclusive<u16>)| {
            let first = *ports.start().max(taken.start());
            (ports.contains(&first) && taken.contains(&first)).then(|| (first, format!("also in {other}")))
        };
        if let Some((port, detail)) = self.ports.iter().find_map(shared) {
            found.duplicate(&path, port, detail);
        }
        if !USUAL.contains(ports.start()) || !USUAL.contains(ports.end()) {
            found.warn(&path, "is outside 30000-32767, so it works only if the cluster's range of node ports is wider");
        }
        self.ports.push((path, ports.clone()));
        ports
    }
}

fn port(path: &FieldPath, number: Option<i64>, found: &mut Findings) -> Option<u16> {
    let port = number.and_then(|number| u16::try_from(number).ok()).filter(|port| *port != 0);
    match (number, port) {
        (None, _) => found.required(path, "a port on the nodes, such as 30000"),
        (Some(number), None) => found.invalid(path, number, "not a port: must be from 1 to 65535"),
        _ => {}
    }
    port
}
