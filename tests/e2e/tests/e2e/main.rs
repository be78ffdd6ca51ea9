//! End-to-end tests. They run inside the lab: `cargo xtask test --lab-only [FILTER]`.
// Tells clippy that the functions which tests call are test code too.
#![cfg(test)]

#[path = "../../../cases/admission.rs"]
mod admission_cases;
mod admission_kubectl;
mod admission_rights;
mod admission_rules;
mod admission_scene;
mod availability_pair;
mod availability_single;
mod certs_own_ca;
mod certs_own_secret;
mod chart_drain;
mod chart_lifecycle;
mod chart_rbac;
mod chart_release;
mod chart_render;
mod chart_settings;
mod chart_take_over;
mod controller_bypass;
mod controller_children;
mod controller_claims;
mod controller_wakeups;
mod dataplane_clients;
mod dataplane_faults;
mod dataplane_reload;
mod dataplane_standalone;
mod dhcp_clients;
mod dhcp_crowd;
mod dhcp_durability;
mod dhcp_floods;
mod dhcp_guest;
mod dhcp_scene;
mod dist_bundle;
mod dist_install;
mod dns_pod;
mod dns_scene;
mod dns_standalone;
mod hypershift_admission;
mod hypershift_attach;
mod hypershift_guards;
mod hypershift_provision;
mod hypershift_scene;
mod hypershift_vms;
mod lab_fidelity;
mod monitoring_chart;
mod monitoring_prometheus;
mod monitoring_secure;
mod oooi_move;
mod oooi_scene;
mod proxy_pod;
mod proxy_standalone;
mod story_faults;
mod story_policies;
mod story_samples;
mod story_serving;
