//! How fast a process's memory grows once it has warmed up, told apart from steps and bursts.
//!
//! The first quarter of its time is left out, and the rest is cut in three. A leak shows in every part, and a heap that
//! keeps the size of a burst in one, so the result is the median of their slopes.

use std::time::Duration;

use super::footprint::Sample;

/// Each part's slope comes from the medians of this many spans.
const SPANS: usize = 15;
const DAY: Duration = Duration::from_secs(86_400);

/// In MiB a day. `None` with too few samples.
pub fn per_day(samples: &[Sample]) -> Option<f64> {
    let warm = samples.get(samples.len() / 4..)?;
    let slopes = in_parts(warm, 3).map(|part| slope(&medians(part, SPANS))).collect::<Option<_>>()?;
    Some(median(slopes)? * DAY.as_secs_f64() / 1024.0)
}

/// The middle of each of so many spans in seconds, and its median in KiB.
pub fn medians(samples: &[Sample], count: usize) -> Vec<(f64, f64)> {
    let point = |span: &[Sample]| {
        let memory = median(span.iter().map(|it| it.memory_kib as f64).collect())?;
        Some((span.get(span.len() / 2)?.at.as_secs_f64(), memory))
    };
    in_parts(samples, count).filter_map(point).collect()
}

fn in_parts(samples: &[Sample], count: usize) -> impl Iterator<Item = &[Sample]> {
    (0..count).filter_map(move |part| samples.get(samples.len() * part / count..samples.len() * (part + 1) / count))
}

/// Theil and Sen's: the median of the slopes between every two points.
fn slope(points: &[(f64, f64)]) -> Option<f64> {
    let from = |&(x, y): &(f64, f64)| points.iter().filter(move |to| to.0 > x).map(move |to| (to.1 - y) / (to.0 - x));
    median(points.iter().flat_map(from).collect())
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_unstable_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}
