use kube::core::{Expression, Selector};
use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};
use serde_json::json;
use tombolo_api::value::ObjectKey;

use super::*;

const ROLES: [Role; 2] = [Role::ControlPlane, Role::Worker];

/// `labels` is such as `c w rack=1`. The control plane selects `c`, and the workers `w`.
fn host(name: &str, labels: &str) -> Host {
    let labels: HashMap<_, _> = labels.split_whitespace().map(|it| it.split_once('=').unwrap_or((it, ""))).collect();
    Host::read(ObjectKey::new("home", name), &json!({"metadata": {"labels": labels}}))
}

fn demand(role: Role, topology_key: Option<&str>, active: usize, standby: usize) -> Demand {
    let label = if role == Role::ControlPlane { "c" } else { "w" };
    let selector = Selector::from(Expression::Exists(label.to_owned()));
    Demand { role, selector, topology_key: topology_key.map(str::to_owned), active, standby }
}

/// Upper case for an active host.
fn names(assignments: &[Assignment<'_>]) -> String {
    let name = |assignment: &Assignment<'_>| {
        if assignment.duty == Duty::Active {
            assignment.host.key.name.to_uppercase()
        } else {
            assignment.host.key.name.clone()
        }
    };
    assignments.iter().map(name).collect()
}

#[test]
fn a_role_leaves_a_host_to_another_that_has_no_choice() {
    let hosts = [host("a", "c w rack=1"), host("b", "c rack=1"), host("c", "c w rack=2"), host("d", "c rack=3")];
    let demands = [demand(ROLES[0], Some("rack"), 1, 1), demand(ROLES[1], None, 2, 0)];
    let found = schedule(&demands, &[], &hosts.each_ref(), |_, _| true);
    assert_eq!(names(&found.chosen), "BdAC");
}

#[test]
fn with_no_contest_the_first_hosts_are_chosen_and_a_shortfall_chooses_none() {
    let hosts = [host("a", "w rack=1"), host("b", "w rack=1"), host("c", "w"), host("d", "w"), host("e", "c")];
    let choose = |active| {
        let demands = [demand(ROLES[0], None, 1, 0), demand(ROLES[1], Some("rack"), active, 1)];
        schedule(&demands, &[], &hosts.each_ref(), |_, _| true)
    };
    assert_eq!(names(&choose(1).chosen), "EAc");
    let short = choose(3);
    assert_eq!(short.shortfalls, [Shortfall { role: ROLES[1], needs: 4, holds: 0, could_get: 3, suitable: 4 }]);
    assert!(short.chosen.is_empty());
}

#[test]
fn shrinking_takes_idle_standbys_then_idle_hosts_then_mismatches_then_the_last() {
    let on_duty = |name, labels, duty, is_consumed| Host { duty: Some(duty), is_consumed, ..host(name, labels) };
    let hosts = [
        on_duty("a", "w rack=1", Duty::Standby, false),
        on_duty("b", "w rack=2", Duty::Active, false),
        on_duty("c", "rack=3", Duty::Active, true),
        on_duty("d", "w rack=4", Duty::Active, true),
        on_duty("e", "w rack=4", Duty::Active, true),
        on_duty("f", "w rack=5", Duty::Active, true),
    ];
    let held = hosts.each_ref().map(|host| (host, Some(Role::Worker)));
    let keep = |active, standby| {
        names(&schedule(&[demand(ROLES[1], Some("rack"), active, standby)], &held, &[], |_, _| true).kept)
    };
    assert_eq!([keep(5, 1), keep(4, 1), keep(3, 0), keep(1, 0)], ["DFECBa", "DFECb", "DFE", "D"]);
}

#[test]
fn a_standby_that_was_installed_becomes_active_and_outlasts_an_idle_host() {
    let hosts = [
        Host { duty: Some(Duty::Active), ..host("a", "w") },
        Host { duty: Some(Duty::Standby), is_consumed: true, ..host("b", "w") },
    ];
    let held = hosts.each_ref().map(|host| (host, Some(Role::Worker)));
    let keep = |standby| names(&schedule(&[demand(ROLES[1], None, 1, standby)], &held, &[], |_, _| true).kept);
    assert_eq!([1, 0].map(keep), ["Ba", "B"]);
}

#[derive(Clone, Debug)]
struct Case {
    demands: Vec<Demand>,
    /// Each with the role that it is held in, and the roles for which its Secrets will do.
    hosts: Vec<(Host, Option<Role>, [bool; 2])>,
}

fn cases() -> impl Strategy<Value = Case> {
    let often = || proptest::bool::weighted(0.8);
    let duty = option::of(prop_oneof![Just(Duty::Active), Just(Duty::Standby)]);
    let held = option::weighted(0.25, (0..2_usize, duty, any::<bool>()));
    let place = || option::weighted(0.85, 0..3_u8);
    let one = ([often(), often()], [place(), place()], held, proptest::bool::weighted(0.08), [0..12, 0..12]);
    let request = || (option::weighted(0.7, prop_oneof![Just("rack"), Just("row")]), 0..3_usize, 0..2_usize);
    ([request(), request()], vec(one, 0..8)).prop_map(|(requests, hosts)| Case {
        demands: ROLES
            .into_iter()
            .zip(requests)
            .map(|(role, (key, active, standby))| demand(role, key, active, standby))
            .collect(),
        hosts: (hosts.into_iter().enumerate())
            .map(|(name, (matches, places, held, is_terminating, usable))| {
                let roles = ["c", "w"].into_iter().zip(matches).filter(|it| it.1).map(|it| it.0.to_owned());
                let places =
                    ["rack", "row"].into_iter().zip(places).filter_map(|(key, at)| Some(format!("{key}={}", at?)));
                let plain = host(&name.to_string(), &roles.chain(places).collect::<Vec<_>>().join(" "));
                let (duty, is_consumed) = held.map_or((None, false), |(_, duty, is_consumed)| (duty, is_consumed));
                (
                    Host { is_terminating, duty, is_consumed, ..plain },
                    held.map(|it| ROLES[it.0]),
                    usable.map(|it| it != 0),
                )
            })
            .collect(),
    })
}

impl Case {
    fn schedule(&self) -> Schedule<'_> {
        let held: Vec<_> = self.hosts.iter().filter(|it| it.1.is_some()).map(|it| (&it.0, it.1)).collect();
        let free: Vec<_> = self.hosts.iter().filter(|it| it.1.is_none()).map(|it| &it.0).collect();
        schedule(&self.demands, &held, &free, |host, role| self.hosts[self.place(host)].2[role as usize])
    }

    fn place(&self, host: &Host) -> usize {
        host.key.name.parse().unwrap()
    }

    fn held(&self, role: Role) -> Vec<&Host> {
        self.hosts.iter().filter(|it| it.1 == Some(role) && !it.0.is_terminating).map(|it| &it.0).collect()
    }

    /// The rules once more, plainly: how many hosts each role would get, if `new` breaks none.
    fn evaluate(&self, new: &[Option<Role>]) -> Option<[usize; 2]> {
        let count = |demand: &Demand| {
            let mut all = self.held(demand.role);
            let holds = all.len();
            for ((host, held, usable), _) in self.hosts.iter().zip(new).filter(|it| *it.1 == Some(demand.role)) {
                let key = demand.topology_key.as_deref().filter(|key| host.labels.contains_key(*key));
                let shares =
                    key.is_some_and(|key| all.iter().any(|other| other.labels.get(key) == host.labels.get(key)));
                let matches = host.labels.contains_key(["c", "w"][demand.role as usize]);
                all.push(host);
                if held.is_some()
                    || host.is_terminating
                    || !usable[demand.role as usize]
                    || !matches
                    || shares
                    || all.len() > demand.total()
                {
                    return None;
                }
            }
            Some(all.len() - holds)
        };
        Some([count(&self.demands[0])?, count(&self.demands[1])?])
    }

    /// Over every way to give each host a role or none.
    fn best(&self) -> [usize; 2] {
        let count = self.hosts.len() as u32;
        let way =
            |number: usize| (0..count).map(|at| ROLES.get(number / 3_usize.pow(at) % 3).copied()).collect::<Vec<_>>();
        (0..3_usize.pow(count)).filter_map(|number| self.evaluate(&way(number))).max().unwrap()
    }

    /// What the controller would write, in its order.
    fn writes(&self) -> Vec<(usize, Option<(Role, Duty)>)> {
        let found = self.schedule();
        let of = |assignment: &Assignment<'_>| (self.place(assignment.host), Some((assignment.role, assignment.duty)));
        let changed = |duty| found.kept.iter().filter(move |it| it.duty == duty && it.host.duty != Some(duty));
        let released = found.surplus.iter().map(|host| (self.place(host), None));
        changed(Duty::Active)
            .chain(&found.chosen)
            .map(of)
            .chain(released)
            .chain(changed(Duty::Standby).map(of))
            .collect()
    }

    fn write(&mut self, (place, assignment): (usize, Option<(Role, Duty)>)) {
        (self.hosts[place].1, self.hosts[place].0.duty) = assignment.unzip();
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn it_agrees_with_brute_force(case in cases()) {
        let (found, best) = (case.schedule(), case.best());
        let missing = [0, 1].map(|at| case.demands[at].total().saturating_sub(case.held(ROLES[at]).len()));
        let short: Vec<_> = (0..2).filter(|&at| best[at] < missing[at]).map(|at| (ROLES[at], best[at])).collect();
        prop_assert_eq!(&found.shortfalls.iter().map(|it| (it.role, it.could_get)).collect::<Vec<_>>(), &short);

        let mut new = vec![None; case.hosts.len()];
        for assignment in &found.chosen {
            prop_assert!(new[case.place(assignment.host)].replace(assignment.role).is_none());
        }
        prop_assert_eq!(case.evaluate(&new), Some(if short.is_empty() { missing } else { [0, 0] }));

        for demand in &case.demands {
            let held = case.held(demand.role);
            let kept: Vec<_> = found.kept.iter().filter(|it| it.role == demand.role).collect();
            prop_assert_eq!(kept.len(), held.len().min(demand.total()));
            prop_assert!(kept.iter().all(|it| held.iter().any(|host| host.key == it.host.key)));
            let worth = |host: &Host| (host.is_consumed, host.duty == Some(Duty::Active));
            let mut lost = found.surplus.iter().filter(|it| held.iter().any(|host| host.key == it.key));
            prop_assert!(lost.all(|host| kept.iter().all(|it| worth(it.host) >= worth(host))));
            let assignments: Vec<_> = found.kept.iter().chain(&found.chosen).filter(|it| it.role == demand.role).collect();
            prop_assert_eq!(assignments.iter().filter(|it| it.duty == Duty::Active).count(), demand.active.min(assignments.len()));
        }
        prop_assert_eq!(found.kept.len() + found.surplus.len(), case.hosts.iter().filter(|it| it.1.is_some()).count());
    }

    #[test]
    fn planning_anew_after_each_write_comes_to_rest_and_releases_no_host_that_was_to_stay(mut case in cases()) {
        for _ in 0..=3 * case.hosts.len() {
            let before = case.schedule();
            let (staying, was_enough) = (before.kept.iter().map(|it| it.host.key.clone()).collect::<Vec<_>>(), before.shortfalls.is_empty());
            let Some(&first) = case.writes().first() else { return Ok(()) };
            case.write(first);
            let after = case.schedule();
            prop_assert!(staying.iter().all(|key| after.kept.iter().any(|it| it.host.key == *key)));
            prop_assert!(!was_enough || after.shortfalls.is_empty());
        }
        prop_assert!(false, "it never came to rest");
    }
}
