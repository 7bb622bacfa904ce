//! What the samples of one process on one GPU say about kernels that are no longer timed.
//!
//! A kernel's samples grow with its time. How many it gets in a nanosecond depends on how many SMs it uses, so that rate
//! is learned for each kernel while it is timed.

use capture::TextId;
use foldhash::HashMap;
use sorting::SortRows;

/// Fewer samples say too little about a kernel that has been timed.
const ENOUGH_SAMPLES: f64 = 200.0;
/// Work and its samples do not fall into quite the same drains, which the next drain makes up for.
const KEPT_FROM_LAST_DRAIN: f64 = 0.5;

/// Of one kernel name.
#[derive(Default)]
struct Tally {
    samples: f64,
    measured_ns: f64,
    /// What its executions in whole graphs would have taken at their learned times.
    expected_ns: f64,
    /// Samples per nanosecond.
    rate: Option<f64>,
    /// `expected_ns` rests on no measurement.
    was_never_timed: bool,
    /// It does the same work in each replay.
    is_steady: bool,
}

#[derive(Default)]
pub struct Corrections {
    tallies: HashMap<TextId, Tally>,
    factors: HashMap<TextId, f64>,
}

impl Corrections {
    pub fn add_samples(&mut self, name: TextId, samples: u64) {
        self.tallies.entry(name).or_default().samples += samples as f64;
    }

    pub fn add_measured(&mut self, name: TextId, time: f64) {
        self.tallies.entry(name).or_default().measured_ns += time;
    }

    pub fn add_expected(&mut self, name: TextId, time: f64, was_never_timed: bool, is_steady: bool) {
        let tally = self.tallies.entry(name).or_default();
        (tally.was_never_timed, tally.is_steady) = (was_never_timed, is_steady);
        tally.expected_ns += time;
    }

    /// By how much the samples say that a kernel's time differs from what was expected.
    pub fn factor(&self, name: TextId) -> Option<f64> {
        self.factors.get(&name).copied()
    }

    /// After a drain.
    pub fn update(&mut self) {
        let is_only_measured = |tally: &&mut Tally| tally.expected_ns == 0.0 && tally.measured_ns > 0.0;
        for tally in self.tallies.values_mut().filter(is_only_measured).filter(|tally| tally.samples >= ENOUGH_SAMPLES)
        {
            tally.rate = Some(tally.samples / tally.measured_ns);
        }
        let timed = || self.tallies.values().filter(|tally| !tally.was_never_timed && tally.samples > 0.0);
        let present_rate = |tally: &Tally| tally.samples / (tally.measured_ns + tally.expected_ns);
        let usual_rate = median(timed().map(|tally| (present_rate(tally), tally.samples))).unwrap_or(1.0);
        // What changes the samples of all steady kernels alike, such as the GPU's clock, says nothing about any of them.
        let steady = timed().filter(|tally| tally.is_steady && tally.samples >= ENOUGH_SAMPLES);
        let drifts = steady.filter_map(|tally| Some(present_rate(tally) / tally.rate?));
        // Each kernel has one vote, however large it is, and so has the view that nothing has changed.
        let drift = median(drifts.chain([1.0]).map(|drift| (drift, 1.0))).unwrap_or(1.0);
        let has_samples = self.tallies.values().any(|tally| tally.samples > 0.0);
        for (&name, tally) in self.tallies.iter_mut().filter(|_| has_samples) {
            let rate = match tally.rate {
                _ if tally.was_never_timed => Some(usual_rate),
                rate => rate.filter(|_| tally.samples >= ENOUGH_SAMPLES).map(|rate| rate * drift),
            };
            // Where most of its time is measured, the error of that part would swamp the rest.
            if let Some(rate) = rate.filter(|_| tally.expected_ns > tally.measured_ns) {
                let factor = (tally.samples / rate - tally.measured_ns) / tally.expected_ns;
                self.factors.insert(name, factor.max(if tally.was_never_timed { 0.0 } else { 0.1 }));
            }
            for amount in [&mut tally.samples, &mut tally.measured_ns, &mut tally.expected_ns] {
                *amount *= KEPT_FROM_LAST_DRAIN;
            }
        }
    }
}

/// Of values with their weights.
fn median(values: impl Iterator<Item = (f64, f64)>) -> Option<f64> {
    let mut values: Vec<_> = values.filter(|(value, _)| value.is_finite()).collect();
    values.sort_rows_by(|a, b| a.0.total_cmp(&b.0));
    let mut rest = values.iter().map(|(_, weight)| weight).sum::<f64>() / 2.0;
    let middle = values.into_iter().find(|(_, weight)| {
        rest -= weight;
        rest <= 0.0
    });
    middle.map(|(value, _)| value)
}
