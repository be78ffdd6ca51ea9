//! On an update, what running VMs depend on takes its value from the old object if it is omitted, so that neither
//! `kubectl replace` nor a newer release moves a running network. It is computed afresh only when its source changes.
//! Any other field that is taken out of a file goes back to its default.

use super::control_plane_namespace;
use crate::{
    dataplane::Component,
    field::{FieldError, FieldPath, Findings, given},
    infra::{
        Authorship, InfraSpec, NetworkConfig, Occupancy, paths,
        space::{Space, hosts},
        validate::parse_subnet,
    },
    value::{ObjectKey, parse_ipv4},
};

/// What an update replaces.
pub(in crate::infra) struct Earlier<'a> {
    pub spec: &'a InfraSpec,
    /// What was wrong with it, if it was stored without the webhook. A wrong value is not carried.
    pub errors: &'a [FieldError],
    pub applied: Option<&'a InfraSpec>,
    pub authorship: &'a Authorship,
}

/// Leaves in `spec` what the user wrote and what is carried. Returns whether its MTU is settled, even if as none.
pub(in crate::infra) fn carry_forward(spec: &mut InfraSpec, key: &ObjectKey, earlier: &Earlier<'_>) -> bool {
    carry_addresses(spec, earlier);

    let old = earlier.spec.infra_components.clone().unwrap_or_default();
    let dns = spec.infra_components.as_mut().and_then(|components| components.dns.as_mut());
    if let (Some(new), Some(old)) = (dns.filter(|new| new.enabled != Some(false)), &old.dns) {
        earlier.carry(&paths::CLUSTER_NAME, &mut new.cluster_name, &old.cluster_name, true);
    }
    // Dropping the DNS block does not rename the cluster.
    let cluster = earlier.spec.cluster_name(key);
    let renamed = spec.dns_block().and_then(|dns| given(&dns.cluster_name));
    let same_cluster = renamed.is_none_or(|name| name.eq_ignore_ascii_case(&cluster));
    let proxy = spec.infra_components.as_mut().and_then(|components| components.proxy.as_mut());
    if let (Some(new), Some(old)) = (proxy.filter(|new| new.enabled != Some(false)), &old.proxy) {
        let was_default = given(&old.control_plane_namespace) == Some(&control_plane_namespace(key, &cluster));
        if was_default || !same_cluster {
            let path = paths::CONTROL_PLANE_NAMESPACE;
            earlier.carry(&path, &mut new.control_plane_namespace, &old.control_plane_namespace, same_cluster);
        }
    }
    carry_attachment(&mut spec.network_config, earlier)
}

/// A range that we chose grows with its subnet. It grows upwards only, so that every lease stays inside, and so that
/// it takes none of the addresses that were left for static hosts.
pub(in crate::infra) fn grow_range(
    spec: &mut InfraSpec,
    submitted: &InfraSpec,
    earlier: &Earlier<'_>,
    neighbours: &Occupancy,
    found: &mut Findings,
) {
    let [Ok(subnet), Ok(before)] = [&*spec, earlier.spec].map(|it| parse_subnet(&it.network_config.cidr)) else {
        return;
    };
    let (Some(written), Some(old), Some(new)) = (submitted.dhcp(), earlier.spec.dhcp(), spec.dhcp()) else { return };
    let is_ours = !earlier.written(&paths::RANGE_START, given(&written.range_start), given(&old.range_start))
        && !earlier.written(&paths::RANGE_END, given(&written.range_end), given(&old.range_end));
    let end = given(&new.range_end).filter(|_| new.range_end == old.range_end).and_then(|end| parse_ipv4(end).ok());
    let Some(end) = end.filter(|_| subnet != before && subnet.contains(&before)) else { return };
    let may_grow = is_ours && end == hosts(before).end;
    let grown = may_grow.then(|| Space::of(subnet, spec, neighbours).end_of_room_after(end)).flatten();
    if grown.is_none() && new.range_start == old.range_start {
        found
            .warn(&paths::RANGE_END, "the range gains none of the new addresses; for a larger pool, set both its ends");
    }
    if let Some((dhcp, grown)) = spec.infra_components.as_mut().and_then(|it| it.dhcp.as_mut()).zip(grown) {
        dhcp.range_end = Some(grown.to_string());
    }
}

fn carry_addresses(spec: &mut InfraSpec, earlier: &Earlier<'_>) {
    // A CIDR that does not parse moves nothing: its own error is the only one to report.
    let subnet = parse_subnet(&spec.network_config.cidr).ok();
    let fits = |text: &Option<String>| {
        let address = given(text).and_then(|text| parse_ipv4(text).ok());
        address.is_some_and(|address| subnet.is_none_or(|subnet| hosts(subnet).contains(address)))
    };
    let (Some(new), Some(old)) = (&mut spec.infra_components, &earlier.spec.infra_components) else { return };
    let server = |component, enabled, new: &mut Option<String>, old| {
        if enabled != Some(false) {
            earlier.carry(&paths::server_ip(component), new, old, fits(old));
        }
    };
    if let (Some(new), Some(old)) = (&mut new.dns, &old.dns) {
        server(Component::Dns, new.enabled, &mut new.server_ip, &old.server_ip);
    }
    if let (Some(new), Some(old)) = (&mut new.proxy, &old.proxy) {
        server(Component::Proxy, new.enabled, &mut new.server_ip, &old.server_ip);
    }
    if let (Some(new), Some(old)) = (new.dhcp.as_mut().filter(|new| new.enabled != Some(false)), &old.dhcp) {
        server(Component::Dhcp, new.enabled, &mut new.server_ip, &old.server_ip);
        let start = fits(&old.range_start) && !earlier.was_wrong(&paths::RANGE_START);
        let end = fits(&old.range_end) && !earlier.was_wrong(&paths::RANGE_END);
        // One end alone is carried only to complete an end that the user wrote.
        let wrote_start = earlier.written(&paths::RANGE_START, given(&new.range_start), given(&old.range_start));
        let wrote_end = earlier.written(&paths::RANGE_END, given(&new.range_end), given(&old.range_end));
        earlier.carry(&paths::RANGE_START, &mut new.range_start, &old.range_start, start && (end || wrote_end));
        earlier.carry(&paths::RANGE_END, &mut new.range_end, &old.range_end, end && (start || wrote_start));
    }
}

fn carry_attachment(new: &mut NetworkConfig, earlier: &Earlier<'_>) -> bool {
    let old = &earlier.spec.network_config;
    let same_name = new.attachment().1 == old.attachment().1;
    let is_bare = !new.network_attachment_definition.contains('/');
    let (field, old_field) = (&mut new.network_attachment_namespace, &old.network_attachment_namespace);
    earlier.carry(&paths::ATTACHMENT_NAMESPACE, field, old_field, same_name && is_bare);

    // What the controller resolved counts as the old value where the old spec had none.
    let applied = earlier.applied.map(|applied| &applied.network_config);
    let applied = applied.filter(|applied| applied.attachment().1 == new.attachment().1);
    if let (None, Some(applied)) = (new.attachment().0, applied) {
        new.network_attachment_namespace = applied.attachment().0.map(str::to_owned);
    }
    let applied = applied.filter(|applied| applied.attachment() == new.attachment());
    if !earlier.written(&paths::MTU, new.mtu, old.mtu) {
        let same = same_name && old.attachment().0.is_none_or(|namespace| new.attachment().0 == Some(namespace));
        let carried = old.mtu.filter(|_| same && !earlier.was_wrong(&paths::MTU));
        new.mtu = carried.or(applied.and_then(|applied| applied.mtu));
    }
    applied.is_some()
}

impl Earlier<'_> {
    /// A value that equals the old one and that no manager owns is an earlier default, and counts as omitted.
    fn written<T: PartialEq>(&self, path: &FieldPath, new: Option<T>, old: Option<T>) -> bool {
        new.is_some() && (new != old || self.authorship.covers(path))
    }

    fn was_wrong(&self, path: &FieldPath) -> bool {
        self.errors.iter().any(|error| error.path == *path)
    }

    /// Gives an omitted field its old value if that `still_holds`, and else clears it for a fresh default.
    fn carry(&self, path: &FieldPath, new: &mut Option<String>, old: &Option<String>, still_holds: bool) {
        if self.written(path, given(new), given(old)) {
            return;
        }
        match given(old).filter(|_| still_holds && !self.was_wrong(path)) {
            Some(old) => *new = Some(old.to_owned()),
            None if given(new).is_some() => *new = None,
            None => {}
        }
    }
}
