//! One segment on this node: its bridge, its tunnel and its peers.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::{Context, Result};
use tombolo_api::overlay::{SegmentId, agent::SegmentReport};

use crate::{
    flood,
    links::{Address, Link, Links, Remote, Tunnel},
    nftables::{Nftables, is_unsupported},
    rules,
};

/// What the node has of a segment.
#[derive(Clone, Copy)]
pub struct Present<'a> {
    pub bridge: Option<&'a Link>,
    pub tunnel: Option<&'a Link>,
    /// Whether the bridge has a port besides the tunnel.
    pub is_in_use: bool,
    pub is_open: bool,
}

impl<'a> Present<'a> {
    pub fn among(all: &'a [Link], id: &SegmentId) -> Self {
        let [bridge, tunnel] =
            ["bridge", "vxlan"].map(|kind| all.iter().find(|it| it.segment.as_ref() == Some(id) && it.kind == kind));
        let has_port =
            |bridge: &Link| all.iter().any(|link| link.master == Some(bridge.index) && link.segment.is_none());
        let is_open = bridge.is_some_and(|bridge| bridge.alternative_names.contains(&id.alternative_name()));
        Self { bridge, tunnel, is_in_use: bridge.is_some_and(has_port), is_open }
    }

    pub fn report(&self) -> SegmentReport {
        let vni = self.tunnel.and_then(|link| link.tunnel).map(|tunnel| tunnel.vni);
        SegmentReport { vni, is_open: self.is_open, is_in_use: self.is_in_use, ..SegmentReport::default() }
    }
}

/// What the node should have of a segment.
pub struct Wanted {
    pub id: SegmentId,
    pub mtu: u32,
    /// `None` if its port is not guarded. The bridge then stays only for the pods that are on it.
    pub tunnel: Option<Tunnel>,
    pub peers: BTreeSet<IpAddr>,
    pub is_open: bool,
    pub revision: String,
}

impl Wanted {
    /// Whether it made any link.
    pub fn add_links(&self, present: Present<'_>, links: &mut Links) -> Result<bool> {
        let Some(tunnel) = self.tunnel.filter(|_| present.bridge.is_none() || present.tunnel.is_none()) else {
            return Ok(false);
        };
        let (bridge, name) = (self.id.bridge(), self.id.tunnel());
        tracing::info!(bridge, tunnel.vni, tunnel.port, "making links");
        if present.bridge.is_none() {
            links.add_bridge(&bridge).with_context(|| format!("cannot make the bridge {bridge}"))?;
        }
        if present.tunnel.is_none() {
            links.add_tunnel(&name, tunnel).with_context(|| format!("cannot make the VXLAN device {name}"))?;
        }
        Ok(true)
    }

    /// Nothing is up before it is shut off from the node.
    pub fn configure(
        &self,
        present: Present<'_>,
        addresses: &[Address],
        links: &mut Links,
        nftables: &mut Nftables,
    ) -> Result<()> {
        let Some(bridge) = present.bridge else { return Ok(()) };
        nftables.enforce(rules::bridge_table(&self.id, bridge))?;
        for link in [bridge].into_iter().chain(present.tunnel) {
            let mut configure = || {
                if link.makes_link_local {
                    links.stop_link_local(link.index)?;
                }
                addresses.iter().filter(|it| it.link == link.index).try_for_each(|it| links.delete_address(it))?;
                if link.mtu != self.mtu {
                    links.set_mtu(link.index, self.mtu)?;
                }
                if link.tunnel.is_some() && link.master != Some(bridge.index) {
                    links.set_master(link.index, bridge.index)?;
                }
                if link.is_up { Ok(()) } else { links.set_up(link.index) }
            };
            configure().with_context(|| format!("cannot set up {}", link.name))?;
        }
        Ok(())
    }

    /// A kernel with no egress hook has no limit.
    pub fn limit_floods(&self, tunnel: &Link, nftables: &mut Nftables) -> Result<()> {
        match nftables.ensure(&flood::table(&self.id, tunnel, self.peers.len())) {
            Err(error) if !is_unsupported(&error) => Err(error),
            _ => Ok(()),
        }
    }

    /// Also forgets what was learned from a node that has left.
    pub fn set_peers(&self, tunnel: &Link, remotes: &[Remote], links: &mut Links) -> Result<()> {
        let mut missing = self.peers.clone();
        for remote in remotes.iter().filter(|remote| remote.link == tunnel.index) {
            if !self.peers.contains(&remote.node) {
                links.delete_remote(remote).with_context(|| format!("cannot remove the peer {}", remote.node))?;
            } else if remote.mac == Remote::FLOOD {
                missing.remove(&remote.node);
            }
        }
        missing.into_iter().try_for_each(|node| {
            let remote = Remote { link: tunnel.index, mac: Remote::FLOOD, node };
            links.add_remote(&remote).with_context(|| format!("cannot add the peer {node}"))
        })
    }
}

/// Lets new pods join, or stops them.
pub fn set_open(id: &SegmentId, present: Present<'_>, is_open: bool, links: &mut Links) -> Result<bool> {
    let Some(bridge) = present.bridge.filter(|_| present.is_open != is_open) else { return Ok(false) };
    let named = links.set_alternative_name(bridge.index, &id.alternative_name(), is_open);
    named.map(|()| true).context("cannot set the bridge's alternative name, which takes Linux 5.5")
}
