//! The one way from a submitted config to a plan: default, validate, check the change.

use serde_json::Value;

use crate::{
    disruption::{self, OVERRIDE_ANNOTATION},
    field::{ErrorKind, FieldError, FieldPath, Findings, given},
    network_addons::{
        component::Component,
        mac_range::MacRange,
        placement,
        platform::Platform,
        types::{KubeMacPool, Placement, SPEC, Spec},
    },
    value::ObjectKey,
};

/// The name of the one config.
const NAME: &str = "cluster";

pub fn key() -> ObjectKey {
    ObjectKey::new("", NAME)
}

/// Keys of KubeVirt's cluster-network-addons-operator v0.102.0 that tombolo lacks.
const NOT_IMPLEMENTED: [&str; 6] = [
    "kubeSecondaryDNS",
    "kubevirtIpamController",
    "macvtap",
    "multusDynamicNetworks",
    "selfSignConfiguration",
    "tlsSecurityProfile",
];

/// What a config is checked against.
#[derive(Default)]
pub struct AdmissionContext {
    /// The spec that an update replaces.
    pub old: Option<Spec>,
    /// The spec in force.
    pub applied: Option<Spec>,
    pub applied_generation: Option<i64>,
    pub pod_using_multus: Option<String>,
    pub platform: Platform,
    pub seed: u64,
}

pub struct Admission {
    /// With every default.
    pub spec: Spec,
    pub findings: Findings,
    draft: Plan,
}

/// A valid spec.
#[derive(Clone, Debug)]
pub struct Plan {
    pub components: Vec<Component>,
    pub mac_range: Option<MacRange>,
    pub pull_policy: String,
    pub infra: Placement,
    pub workloads: Placement,
}

impl AdmissionContext {
    /// As far as the stored object tells.
    pub fn of(stored: &Value) -> Self {
        let spec = |spec: &Value| spec.is_object().then(|| Spec::decode(spec, &mut Vec::new()));
        Self {
            old: spec(&stored["spec"]),
            applied: spec(&stored["status"]["applied"]),
            applied_generation: stored["status"]["appliedGeneration"].as_i64(),
            pod_using_multus: stored["status"]["podUsingMultus"].as_str().map(str::to_owned),
            ..Self::default()
        }
    }
}

impl Admission {
    /// The plan, if nothing is wrong.
    pub fn plan(&self) -> Option<&Plan> {
        self.findings.errors.is_empty().then_some(&self.draft)
    }
}

pub fn admit(object: &Value, context: &AdmissionContext) -> Admission {
    let mut errors = Vec::new();
    let mut spec = Spec::decode(&object["spec"], &mut errors);
    fill_defaults(&mut spec, context);

    let mut findings = Findings::default();
    let draft = validate(object, &spec, context.platform, &mut findings);
    findings.lead_with(errors.into_iter().map(name_what_is_not_implemented).collect());
    let permit = object["metadata"]["annotations"][OVERRIDE_ANNOTATION].as_str();
    findings.errors.extend(check_change(&draft, permit, context));
    Admission { spec, findings, draft }
}

fn fill_defaults(spec: &mut Spec, AdmissionContext { old, applied, seed, .. }: &AdmissionContext) {
    let earlier = || old.iter().chain(applied);
    if given(&spec.image_pull_policy).is_none() {
        let carried = earlier().find_map(|spec| given(&spec.image_pull_policy));
        spec.image_pull_policy = Some(carried.unwrap_or("IfNotPresent").to_owned());
    }
    if let Some(pool) = spec.kube_mac_pool.as_mut().filter(|pool| !pool.has_range()) {
        let carried = earlier().filter(|spec| range_of(spec).is_some()).find_map(|spec| spec.kube_mac_pool.clone());
        *pool = carried.unwrap_or_else(|| KubeMacPool::at_random(*seed));
    }
}

fn range_of(spec: &Spec) -> Option<MacRange> {
    MacRange::check(spec.kube_mac_pool.as_ref()?, &mut Findings::default())
}

fn validate(object: &Value, spec: &Spec, platform: Platform, found: &mut Findings) -> Plan {
    let name = &object["metadata"]["name"];
    if name != NAME {
        found.invalid(&FieldPath::new("metadata.name"), name, format!("there is one config, and its name is {NAME}"));
    }
    // The API server drops a null, so only a file can have one.
    for key in Component::ALL.map(Component::key) {
        if object["spec"].get(key).is_some_and(Value::is_null) {
            found.warn(&SPEC.child(key), format!("has no value, and so is off; write {key}: {{}} to switch it on"));
        }
    }
    if spec.multus.is_some() && platform == (Platform::OpenShift { has_multus: false }) {
        let detail = "OpenShift runs Multus itself, and networks.operator.openshift.io/cluster has disableMultiNetwork: \
                      true; set that to false, or remove multus";
        found.errors.push(FieldError::new(ErrorKind::Forbidden, &SPEC.child("multus"), detail));
    }
    let pull_policy = given(&spec.image_pull_policy);
    found.one_of(&SPEC.child("imagePullPolicy"), pull_policy, &["Always", "IfNotPresent", "Never"]);

    let placements = spec.placement_configuration.clone().unwrap_or_default();
    let [infra, workloads] = [("infra", placements.infra), ("workloads", placements.workloads)].map(|(name, given)| {
        let placement = given.unwrap_or_default();
        placement::check(&placement, &SPEC.child("placementConfiguration").child(name), found);
        placement::as_stored(placement)
    });
    Plan {
        components: Component::ALL.into_iter().filter(|component| component.is_on(spec)).collect(),
        mac_range: spec.kube_mac_pool.as_ref().and_then(|pool| MacRange::check(pool, found)),
        pull_policy: pull_policy.unwrap_or_default().to_owned(),
        infra,
        workloads,
    }
}

fn name_what_is_not_implemented(error: FieldError) -> FieldError {
    let Some(key) = NOT_IMPLEMENTED.into_iter().find(|key| error.path == SPEC.child(key)) else { return error };
    let ours = Component::ALL.map(Component::key).join(", ");
    FieldError { detail: format!("tombolo does not implement {key}; remove it. Its add-ons are {ours}"), ..error }
}

fn check_change(new: &Plan, permit: Option<&str>, context: &AdmissionContext) -> Vec<FieldError> {
    let Some(applied) = &context.applied else { return Vec::new() };
    let (old_range, keeps_multus) = (range_of(applied), new.components.contains(&Component::Multus));
    let ranges = [old_range, new.mac_range].map(|range| range.map(|range| range.to_string()));
    let old_nodes = applied.placement_configuration.clone().and_then(|all| all.workloads).unwrap_or_default();
    let withdraws_multus = applied.multus.is_some()
        && (!keeps_multus || placement::may_lose_nodes(&placement::as_stored(old_nodes), &new.workloads));
    // Putting Multus back needs no token, so without the generation an old one would permit the next withdrawal.
    let withdrawal = withdraws_multus.then_some((context.applied_generation, keeps_multus, &new.workloads));
    let token = disruption::token((ranges, withdrawal));
    let mut errors = Vec::new();
    if let Some((old, new)) = old_range.zip(new.mac_range).filter(|(old, new)| old != new) {
        let change = format!("changing the range from {old}, to {new},");
        let breaks = "running VMs keep addresses from the old range, which another cluster may then take for free";
        errors.push(disruption::refusal(&SPEC.child("kubeMacPool"), &change, breaks, &token));
    }
    if let Some(pod) = context.pod_using_multus.as_ref().filter(|_| withdraws_multus) {
        let (path, change) = if keeps_multus {
            (SPEC.child("placementConfiguration").child("workloads"), "a placement that may take Multus off a node")
        } else {
            (SPEC.child("multus"), "removing Multus")
        };
        let breaks = format!("pods such as {pod} use it, and would come back without their networks");
        errors.push(disruption::refusal(&path, change, &breaks, &token));
    }
    if permit == Some(&token) { Vec::new() } else { errors }
}
