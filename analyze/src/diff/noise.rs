//! Telling a change from noise. `docs/reference/diff.md` states the test.

use std::ops::AddAssign;

use sorting::SortRows;

use super::document::{Change, Verdict};

/// A change is larger than this many standard errors,
const STANDARD_ERRORS: f64 = 3.0;
/// and than this part of the old figure: histograms resolve no better, and clocks drift by as much.
const LEAST_CHANGE: f64 = 0.01;
const ENOUGH_OBSERVATIONS: u64 = 5;
pub const TEST: &str = "a difference counts as a change if it exceeds both 3 standard errors and 1%, with at least 5 observations on each side";

/// One side's figure.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    pub value: f64,
    /// The square of its standard error.
    pub variance: f64,
    pub observations: u64,
}

impl Estimate {
    pub fn scaled(self, factor: f64) -> Self {
        Self { value: self.value * factor, variance: self.variance * factor * factor, ..self }
    }

    /// Of events that come at random.
    pub fn count(count: u64) -> Self {
        Self { value: count as f64, variance: count as f64, observations: count }
    }

    /// The sum of some durations. No values with their mean and extremes scatter more than this (Bhatia and Davis).
    pub fn sum(count: u64, total: u64, min: u64, max: u64) -> Self {
        let mean = total as f64 / count.max(1) as f64;
        let variance = ((max as f64 - mean) * (mean - min as f64)).max(0.0);
        Self { value: total as f64, variance: count as f64 * variance, observations: count }
    }

    /// The part that `hits` of `all` samples stand for.
    pub fn part(self, hits: u64, all: u64) -> Self {
        let share = hits as f64 / all as f64;
        let part = self.scaled(share);
        let variance = part.variance + self.value.powi(2) * share * (1.0 - share).max(0.0) / all as f64;
        Self { variance, observations: self.observations.min(all), ..part }
    }
}

impl AddAssign for Estimate {
    fn add_assign(&mut self, other: Self) {
        self.value += other.value;
        self.variance += other.variance;
        self.observations = self.observations.saturating_add(other.observations);
    }
}

impl Change {
    pub(super) fn of([old, new]: [Estimate; 2]) -> Self {
        Self::above(LEAST_CHANGE * old.value, [old, new])
    }

    /// Shares are judged in points of the whole.
    pub(super) fn of_shares(sides: [Estimate; 2]) -> Self {
        Self::above(LEAST_CHANGE, sides)
    }

    fn above(floor: f64, [old, new]: [Estimate; 2]) -> Self {
        // What one side lacks altogether is judged by how often the other has it.
        let present = [old, new].into_iter().filter(|side| side.value > 0.0 || side.observations > 0);
        let is_enough = present.map(|side| side.observations).min().is_some_and(|least| least >= ENOUGH_OBSERVATIONS);
        let margin = is_enough.then(|| tidy(floor.max(STANDARD_ERRORS * (old.variance + new.variance).sqrt())));
        let (old, new) = (tidy(old.value), tidy(new.value));
        let delta = tidy(new - old);
        let verdict = match margin {
            None => Verdict::TooFew,
            Some(margin) if delta.abs() > margin => Verdict::Change,
            Some(_) => Verdict::Noise,
        };
        Self { old, new, delta, relative: (old > 0.0).then(|| delta / old), margin, verdict }
    }
}

/// Without the dust that weighting leaves in the last digits.
fn tidy(figure: f64) -> f64 {
    if figure.abs() < 1e9 { (figure * 1e6).round() / 1e6 + 0.0 } else { figure.round() }
}

/// A figure of the similar steps of one side.
pub struct Stratum {
    /// The strata's weights add up to 1.
    pub weight: f64,
    pub steps: u64,
    pub mean: f64,
    /// In order: all of its values, or ones that stand for them evenly.
    pub values: Vec<f64>,
}

impl Stratum {
    fn variance(&self) -> Option<f64> {
        let count = self.values.len() as f64;
        let mean = self.values.iter().sum::<f64>() / count;
        let squares = || self.values.iter().map(|value| (value - mean).powi(2)).sum::<f64>();
        (self.steps > 1 && count > 1.0).then(|| squares() / (count - 1.0))
    }

    /// The share of its values below `value`, and half of those equal to it.
    fn share_below(&self, value: f64) -> f64 {
        let below = self.values.partition_point(|&own| own < value) + self.values.partition_point(|&own| own <= value);
        below as f64 / (2 * self.values.len()) as f64
    }
}

/// A stratum of one step is taken to scatter as the others do, in proportion to its size.
pub fn mean(strata: &[Stratum]) -> Estimate {
    let variances: Vec<_> = strata.iter().map(Stratum::variance).collect();
    let (mut freedom, mut scatter) = (0u64, 0.0);
    for (stratum, variance) in strata.iter().zip(&variances) {
        if let Some(variance) = variance {
            freedom = freedom.saturating_add(stratum.steps - 1);
            scatter += (stratum.steps - 1) as f64 * variance / stratum.mean.max(1.0).powi(2);
        }
    }
    let mut estimate = Estimate { observations: freedom.saturating_add(1), ..Estimate::default() };
    for (stratum, variance) in strata.iter().zip(variances) {
        let variance = variance.unwrap_or(scatter / freedom.max(1) as f64 * stratum.mean.powi(2));
        estimate.value += stratum.weight * stratum.mean;
        estimate.variance += stratum.weight.powi(2) * variance / stratum.steps.max(1) as f64;
    }
    estimate
}

/// The least value that `fraction` of the weight is no larger than. Its error is read off the values on either side
/// (Woodruff's interval), within the strata that reach it: the gap to another kind of step is no noise.
pub fn quantile(strata: &[Stratum], fraction: f64) -> Estimate {
    let mut points: Vec<_> = (strata.iter())
        .flat_map(|stratum| stratum.values.iter().map(|&value| (value, stratum.weight / stratum.values.len() as f64)))
        .collect();
    points.sort_rows_by(|a, b| a.0.total_cmp(&b.0));
    let at = |fraction: f64| {
        let mut seen = 0.0;
        let reached = points.iter().find(|(_, weight)| {
            seen += weight;
            seen >= fraction - 1e-9
        });
        reached.or(points.last()).map_or(0.0, |&(value, _)| value)
    };
    let value = at(fraction);
    let (mut variance, mut reaching, mut lowest, mut highest) = (0.0, 0u64, value, value);
    for stratum in strata {
        let (Some(&first), Some(&last)) = (stratum.values.first(), stratum.values.last()) else { continue };
        if (first..=last).contains(&value) {
            let share = stratum.share_below(value);
            variance += stratum.weight.powi(2) * share * (1.0 - share) / stratum.steps.max(1) as f64;
            reaching = reaching.saturating_add(stratum.steps);
            (lowest, highest) = (lowest.min(first), highest.max(last));
        }
    }
    let reach = STANDARD_ERRORS * variance.sqrt();
    let width = at(fraction + reach).min(highest) - at(fraction - reach).max(lowest);
    let beyond = strata.iter().map(|stratum| stratum.steps as f64).sum::<f64>() * (1.0 - fraction);
    Estimate {
        value,
        variance: (width / (2.0 * STANDARD_ERRORS)).powi(2),
        observations: if beyond >= 1.0 { reaching } else { 1 },
    }
}
