//! Rounds, and the figures drawn from them.

use anyhow::Result;

/// Measures each contender `rounds` times, in turns, so that a slow spell of the machine falls on all alike.
///
/// Returns the samples of each contender, in the contenders' order.
pub fn alternate<C, S, const N: usize>(
    rounds: usize,
    contenders: [C; N],
    mut measure: impl FnMut(&C) -> Result<S>,
) -> Result<[Vec<S>; N]> {
    let mut samples = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (contender, samples) in contenders.iter().zip(&mut samples) {
            samples.push(measure(contender)?);
        }
    }
    Ok(samples)
}

/// What several rounds gave.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Figure {
    pub median: f64,
    /// The least and the most. One round has none.
    pub spread: Option<[f64; 2]>,
}

impl Figure {
    pub fn of(rounds: impl IntoIterator<Item = f64>) -> Self {
        let rounds = Vec::from_iter(rounds);
        let rank = |percent| percentile(rounds.iter().copied(), percent);
        // Of an even count, the lower of the middle two would be the better one for every cost.
        let upper = -percentile(rounds.iter().map(|value| -value), 50);
        Self { median: rank(50).midpoint(upper), spread: (rounds.len() > 1).then(|| [rank(0), rank(100)]) }
    }
}

impl From<f64> for Figure {
    fn from(only: f64) -> Self {
        Self::of([only])
    }
}

/// The median and the spread of one value of each sample.
pub fn median<S>(samples: &[S], value: impl Fn(&S) -> f64) -> Figure {
    Figure::of(samples.iter().map(value))
}

/// By nearest rank, so it is a value that was measured. NaN if there is none, which meets no goal.
pub fn percentile(values: impl IntoIterator<Item = f64>, percent: usize) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    let rank = (values.len() * percent).div_ceil(100);
    values.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn contenders_take_turns() {
        let mut clock = 0..;
        let samples = alternate(2, ['a', 'b'], |name| Ok(format!("{name}{}", clock.next().unwrap()))).unwrap();
        assert_eq!(samples, [["a0", "a2"], ["b1", "b3"]]);
    }

    #[test]
    fn percentiles_go_by_nearest_rank() {
        assert_eq!(median(&[9.0, 1.0, 2.0], |value| *value), Figure { median: 2.0, spread: Some([1.0, 9.0]) });
        assert_eq!(Figure::of([400.0, 290.0]).median, 345.0);
        assert_eq!(percentile((1..=200).map(f64::from), 99), 198.0);
        assert!(percentile([], 50).is_nan());
    }
}
