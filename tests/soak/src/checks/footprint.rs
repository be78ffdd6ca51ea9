//! The memory and descriptors of a process that lives through the run stay flat.
//!
//! Its time is cut in three. The first part is for warming up, and the last must not lie above the second.

use std::fmt;
use std::time::Duration;

use crate::record::{Check, Finding};

/// A shorter watch cannot tell a leak from warming up.
pub const LEAST_WATCH: Duration = Duration::from_secs(8 * 60);
/// An allocator grows in steps.
const MEMORY_PERCENT: u64 = 5;
const MEMORY_KIB: u64 = 256;
/// When the API server comes back, the controller connects, lists and reconciles all at once. Its heap keeps the size of
/// the largest such burst, whenever that comes.
const CONTROLLER_MEMORY_KIB: u64 = 1024;
const DESCRIPTORS: u64 = 2;

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub at: Duration,
    /// Anonymous memory, resident or swapped. The rest is the program's file, which the kernel pages in and out.
    pub memory_kib: u64,
    pub descriptors: u64,
}

/// Gives each pod of a pair the descriptors of both. The holder has more, and which of them that is changes.
pub fn pool_descriptors(one: &mut [Sample], other: &mut [Sample]) {
    for (one, other) in one.iter_mut().zip(other) {
        one.descriptors += other.descriptors;
        other.descriptors = one.descriptors;
    }
}

pub struct Footprint {
    watched: Duration,
    /// The median of each third.
    memory_kib: [u64; 3],
    /// The lower quartile of each third, since pooled connections come and go, while a leak lifts the floor.
    descriptors: [u64; 3],
}

impl Footprint {
    pub fn of(samples: &[Sample]) -> Self {
        let start = samples.first().map(|first| first.at).unwrap_or_default();
        let watched = samples.last().map(|last| last.at - start).unwrap_or_default();
        let by_third = |value: fn(&Sample) -> u64, quarters: usize| {
            [0, 1, 2].map(|third| {
                let span = start + watched * third / 3..=start + watched * (third + 1) / 3;
                let mut values: Vec<_> = samples.iter().filter(|sample| span.contains(&sample.at)).map(value).collect();
                values.sort_unstable();
                values.get(values.len() * quarters / 4).copied().unwrap_or_default()
            })
        };
        Self { watched, memory_kib: by_third(|it| it.memory_kib, 2), descriptors: by_third(|it| it.descriptors, 1) }
    }

    pub fn evaluate(&self, pod: &str) -> Result<(), Finding> {
        let ([_, memory, memory_later], [_, descriptors, descriptors_later]) = (self.memory_kib, self.descriptors);
        if memory_later == 0 {
            return Err(Check::FlatFootprint.fails(format!("{pod} could not be measured")));
        }
        let step = if pod.starts_with("tombolo-controller-") { CONTROLLER_MEMORY_KIB } else { MEMORY_KIB };
        let grows = memory_later > memory + step.max(memory * MEMORY_PERCENT / 100)
            || descriptors_later > descriptors + DESCRIPTORS;
        if grows && self.watched >= LEAST_WATCH {
            Err(Check::FlatFootprint.fails(format!("{pod} grows: {self}")))
        } else {
            Ok(())
        }
    }
}

impl fmt::Display for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { watched, memory_kib, descriptors } = self;
        write!(f, "{memory_kib:?} KiB and {descriptors:?} descriptors over {} s", watched.as_secs())?;
        if *watched < LEAST_WATCH { f.write_str(", too short to evaluate") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_flat(seconds: u64, memory_kib: fn(u64) -> u64, descriptors: fn(u64) -> u64) -> bool {
        let sample =
            |at| Sample { at: Duration::from_secs(at), memory_kib: memory_kib(at), descriptors: descriptors(at) };
        Footprint::of(&(0..=seconds).map(sample).collect::<Vec<_>>()).evaluate("pod").is_ok()
    }

    #[test]
    fn warming_up_and_bursts_are_no_leak() {
        assert!(is_flat(1800, |at| 2000 + 5 * at.min(600), |at| 20 + at.min(600) / 60));
        assert!(is_flat(1800, |at| if at > 1700 { 9000 } else { 3000 }, |at| if at > 1400 { 60 } else { 20 }));
    }

    #[test]
    fn half_a_kilobyte_a_second_or_a_descriptor_a_round_is_a_leak() {
        assert!(!is_flat(1800, |at| 3000 + at / 2, |_| 20));
        assert!(!is_flat(1800, |_| 3000, |at| 20 + at / 120));
    }

    #[test]
    fn only_the_controller_may_keep_the_memory_of_a_late_burst() {
        let is_flat = |pod, memory_kib| {
            Footprint { watched: Duration::from_secs(890), memory_kib, descriptors: [33; 3] }.evaluate(pod).is_ok()
        };
        let pods = ["tombolo-controller-1-a", "tombolo-webhook-1-a", "steady-dataplane-0"];
        assert_eq!(pods.map(|pod| is_flat(pod, [3736, 3776, 4572])), [true, false, false]);
        assert!(!is_flat(pods[0], [3736, 4800, 5864]), "3.6 KiB a second is a leak");
    }

    #[test]
    fn a_handover_is_no_leak_and_hides_none() {
        let is_flat = |leaked: u64| {
            let pod = |descriptors: &dyn Fn(bool) -> u64| -> Vec<_> {
                let sample =
                    |at| Sample { at: Duration::from_secs(at), memory_kib: 1, descriptors: descriptors(at > 1200) };
                (0..=1800).map(sample).collect()
            };
            let mut one = pod(&|is_late| if is_late { 35 + leaked } else { 31 });
            pool_descriptors(&mut one, &mut pod(&|is_late| if is_late { 31 } else { 35 }));
            Footprint::of(&one).evaluate("pod").is_ok()
        };
        assert_eq!([0, 3].map(is_flat), [true, false]);
    }

    #[test]
    fn a_short_watch_is_not_evaluated() {
        assert!(is_flat(60, |at| 3000 + 100 * at, |at| at));
        assert!(Footprint::of(&[]).evaluate("pod").is_err(), "but no watch at all fails");
    }
}
