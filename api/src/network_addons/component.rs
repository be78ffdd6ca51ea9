use std::fmt;

use crate::network_addons::types::Spec;

/// One add-on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    Multus,
    LinuxBridge,
    KubeMacPool,
    Nmstate,
    Ovs,
}

impl Component {
    pub const ALL: [Self; 5] = [Self::Multus, Self::LinuxBridge, Self::KubeMacPool, Self::Nmstate, Self::Ovs];

    pub fn is_on(self, spec: &Spec) -> bool {
        match self {
            Self::Multus => spec.multus.is_some(),
            Self::LinuxBridge => spec.linux_bridge.is_some(),
            Self::KubeMacPool => spec.kube_mac_pool.is_some(),
            Self::Nmstate => spec.nmstate.is_some(),
            Self::Ovs => spec.ovs.is_some(),
        }
    }

    /// Its key in the spec.
    pub fn key(self) -> &'static str {
        match self {
            Self::Multus => "multus",
            Self::LinuxBridge => "linuxBridge",
            Self::KubeMacPool => "kubeMacPool",
            Self::Nmstate => "nmstate",
            Self::Ovs => "ovs",
        }
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.key())
    }
}
