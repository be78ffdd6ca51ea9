//! Keeps an edit that adds IPv6 from ending a pod that could not have it, and IPv4's service with that pod.

use tombolo_api::{
    dataplane::NoIpv6,
    infra::{Availability, Plan},
};

use crate::infra::{
    controller::Infra,
    observe::ObservedState,
    problem::{Problem, Reason},
};

pub fn check(infra: &Infra, plan: &Plan, observed: &ObservedState) -> Result<(), Problem> {
    if plan.subnets.ipv6.is_none() || observed.config.as_ref().is_none_or(|it| it.subnets.ipv6.is_some()) {
        return Ok(());
    }
    let reports = observed.pods.iter().filter_map(|member| Some((&member.key.name, member.report.as_ref()?)));
    let probed = Vec::from_iter(reports.filter(|(_, report)| report.leaks.is_some()));
    let problem = probed.iter().find_map(|(pod, report)| obstacle(pod, report.no_ipv6?, plan.availability));
    // The edit must not slip through while a pod is being replaced.
    let earlier = infra.status.condition("Ready").filter(|_| probed.is_empty());
    let earlier = earlier.filter(|ready| ready.reason == Reason::IPv6Unavailable.to_string());
    problem.or(earlier.map(|ready| Problem::new(Reason::IPv6Unavailable, &ready.message))).map_or(Ok(()), Err)
}

fn obstacle(pod: &str, cause: NoIpv6, availability: Availability) -> Option<Problem> {
    let remedy = match (cause, availability) {
        (NoIpv6::NotInKernel, _) => "move it to a node that has IPv6 with spec.pod",
        (NoIpv6::MtuTooSmall, _) => "raise the attachment's MTU",
        (NoIpv6::Disabled, Availability::Single) => return None,
        (NoIpv6::Disabled, Availability::ActiveStandby) => {
            "have the attachment chain tuning with net.ipv6.conf.IFNAME.disable_ipv6=0"
        }
    };
    let message = format!(
        "pod {pod} can have no IPv6 address, since {cause}, so it goes on with the spec from before; take \
         networkConfig.ipv6 out again, {remedy}, and then put it back"
    );
    Some(Problem::new(Reason::IPv6Unavailable, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_single_pod_gets_past_disable_ipv6_and_none_past_its_kernel() {
        let waits = |cause| {
            [Availability::Single, Availability::ActiveStandby].map(|mode| obstacle("a", cause, mode).is_some())
        };
        assert_eq!([NoIpv6::NotInKernel, NoIpv6::Disabled].map(waits), [[true, true], [false, true]]);
    }
}
