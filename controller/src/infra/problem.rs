//! What a false condition says, and why a reconcile stops short.

use std::fmt;

use tombolo_api::{
    dataplane::ComponentErrorReason,
    field::{ErrorKind, Findings},
    hosted::JoinProblem,
    infra::{AttachmentName, FALLBACK_NAMESPACE},
};
use tombolo_runtime::reconcile::children::{ApplyError, explain, is_refusal};

/// The reason of a false condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    InvalidSpec,
    UnsafeChange,
    RefNotPermitted,
    Conflict,
    AttachmentNotFound,
    AttachmentUnusable,
    IPv6Unavailable,
    NameTaken,
    ApplyFailed,
    PodRejected,
    Unschedulable,
    ImageUnavailable,
    NetworkSetupFailed,
    PodFailing,
    NodeLost,
    NodeCutOff,
    AwaitingMigration,
    Progressing,
    Deleting,
    DeleteFailed,
    NotWatched,
    Paused,
    RolloutPending,
    RolloutHeld,
    Updating,
    RolloutFailed,
    RangeOverlap,
    NotIsolated,
    ForwardingOn,
    TuningUnavailable,
    NodeReachable,
    RoutesAccepted,
    BackendUnavailable,
    BackendDown,
    PoolExhausted,
    UpstreamDown,
    AllUpstreamsDown,
    AddressConflict,
    OtherDHCPServer,
    SharedWithOtherServer,
    NoOneHeard,
    VMsNotHeard,
    MTUTooSmall,
    NoAdvertisements,
    NotManaged,
    VMsElsewhere,
    ForeignControlPlane,
    ControlPlaneNotFound,
    MemberConflict,
    ProviderUnreadable,
    AlreadyAttached,
    NoFreeAddress,
    AddressUnavailable,
    PortsUnsupported,
    OtherLoadBalancer,
    NoHealthyMember,
    TargetNotFound,
    SiteProxyDown,
    RangesUnknown,
    ClockNotSynchronized,
    Unjoined(JoinProblem),
    Reported(ComponentErrorReason),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reported(reason) => write!(f, "{reason:?}"),
            Self::Unjoined(problem) => write!(f, "{problem:?}"),
            own => write!(f, "{own:?}"),
        }
    }
}

pub type Problem = tombolo_api::condition::Problem<Reason>;

pub fn refused(findings: &Findings) -> Problem {
    let is_only_unsafe = findings.errors.iter().all(|error| error.kind == ErrorKind::Unsafe);
    Problem::new(if is_only_unsafe { Reason::UnsafeChange } else { Reason::InvalidSpec }, findings.summary(10))
}

/// If the API server's refusal of a pod is for its capabilities.
pub fn unprivileged(refusal: &str) -> Option<Problem> {
    let remedies = [
        ("PodSecurity", "the label pod-security.kubernetes.io/enforce=privileged on the namespace"),
        ("security context constraint", "an SCC: add the namespace to the chart's openshift.scc.namespaces"),
    ];
    let (_, remedy) = remedies.into_iter().find(|(sign, _)| refusal.contains(sign))?;
    Some(Problem::new(Reason::PodRejected, format!("ActiveStandby and router advertisements need {remedy}: {refusal}")))
}

pub fn no_attachment(attachment: &AttachmentName, home: &str, is_crd_absent: bool) -> Problem {
    let place = match &attachment.namespace {
        None if home != FALLBACK_NAMESPACE => format!("{home} or {FALLBACK_NAMESPACE}"),
        stated => stated.as_deref().unwrap_or(home).to_owned(),
    };
    let remedy = if is_crd_absent { "the cluster lacks that kind, so install Multus first" } else { "create it" };
    let message = format!("no NetworkAttachmentDefinition {} in namespace {place}; {remedy}", attachment.name);
    Problem::new(Reason::AttachmentNotFound, message)
}

/// Why a reconcile stops short. Whatever is running is left as it is.
pub enum Stop {
    /// The Infra's status says why.
    Blocked(Problem),
    /// A transient error.
    Api(kube::Error),
}

impl From<Problem> for Stop {
    fn from(problem: Problem) -> Self {
        Self::Blocked(problem)
    }
}

impl From<kube::Error> for Stop {
    fn from(error: kube::Error) -> Self {
        if is_refusal(&error) { Problem::new(Reason::ApplyFailed, explain(&error)).into() } else { Self::Api(error) }
    }
}

impl From<ApplyError> for Stop {
    fn from(error: ApplyError) -> Self {
        let reason =
            if matches!(error, ApplyError::NameTaken { .. }) { Reason::NameTaken } else { Reason::ApplyFailed };
        error.into_refusal().map_or_else(Self::Api, |message| Problem::new(reason, message).into())
    }
}
