//! What each kernel costs on one side, in a unit that the other side shares: a matched step, or the whole.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use capture::{Extremes, Phase};
use foldhash::HashMap;
use sorting::SortRows;

use super::document::{Change, Costs, StallChange};
use super::noise::Estimate;
use super::steps::{Class, Matching};
use crate::report::{CallSite, Kernel, KernelCell, Report, SiteId, Stalls};
use crate::stalls;

/// A mix of stall reasons says nothing with fewer.
const ENOUGH_SAMPLES: u64 = 100;

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub launches: Estimate,
    /// The launches that `time` is made of.
    pub timed: f64,
    pub time: Estimate,
    /// What the time varies by beyond its launches' durations, because not every step has as many launches.
    pub uneven: f64,
    pub samples: Estimate,
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.launches += other.launches;
        self.timed += other.timed;
        self.time += other.time;
        self.uneven += other.uneven;
        self.samples += other.samples;
    }
}

impl Cost {
    pub fn mean(&self) -> Option<Estimate> {
        (self.timed > 0.0).then(|| self.time.scaled(1.0 / self.timed))
    }

    fn scaled(self, factor: f64) -> Self {
        Self {
            launches: self.launches.scaled(factor),
            timed: self.timed * factor,
            time: self.time.scaled(factor),
            uneven: self.uneven * factor * factor,
            samples: self.samples.scaled(factor),
        }
    }
}

/// What both sides measured.
#[derive(Clone, Copy)]
pub struct Measured {
    pub time: bool,
    pub samples: bool,
    /// The launches of one step share its luck, so they are no more observations than there are steps.
    pub steps: Option<u64>,
}

impl Measured {
    pub fn compare(self, sides: [Cost; 2]) -> Costs {
        let time = |side: Cost| Estimate { variance: side.time.variance + side.uneven, ..side.time };
        Costs {
            time_ns: self.time.then(|| self.change(sides.map(time))),
            launches: Some(self.change(sides.map(|side| side.launches))),
            mean_ns: sides[0].mean().zip(sides[1].mean()).map(|means| self.change(means.into())),
            samples: self.samples.then(|| self.change(sides.map(|side| side.samples))),
        }
    }

    pub fn change(self, sides: [Estimate; 2]) -> Change {
        let most = self.steps.unwrap_or(u64::MAX);
        Change::of(sides.map(|side| Estimate { observations: side.observations.min(most), ..side }))
    }
}

impl Costs {
    /// The largest difference first, and among equal ones the hottest.
    pub(super) fn order(&self, other: &Self) -> std::cmp::Ordering {
        let size = |costs: &Self| {
            costs.time_ns.or(costs.samples).or(costs.launches).map_or((0.0, 0.0), |own| (own.delta.abs(), own.new))
        };
        size(other).partial_cmp(&size(self)).unwrap_or(std::cmp::Ordering::Equal)
    }
}

pub struct Priced<'a> {
    pub kernel: &'a Kernel,
    pub cost: Cost,
    pub sites: Vec<(&'a CallSite, Cost)>,
}

/// The kernels that ran in what is compared, or in one `phase` of it. `per_sample` brings the side's samples to the
/// other's period.
pub fn price<'a>(
    report: &'a Report,
    matched: Option<(&Matching, usize)>,
    phase: Option<Phase>,
    per_sample: f64,
) -> Vec<Priced<'a>> {
    let steps = report.steps.as_ref();
    let cells = steps.iter().flat_map(|steps| &steps.cells).filter(|cell| phase.is_none_or(|own| own == cell.phase));
    let all_steps: f64 = cells.map(|cell| cell.tally.wall.count as f64).sum();
    let unit = matched.map(|(matching, side)| {
        let mut recorded = BTreeMap::<Class, u64>::new();
        for cell in
            steps.iter().flat_map(|steps| steps.kernel_cells.values()).flatten().filter(|cell| cell.site.is_none())
        {
            let time = recorded.entry(matching.class(cell.phase, cell.tokens)).or_default();
            *time = time.saturating_add(cell.own_times.total);
        }
        MatchedStep { matching, weights: matching.weights(side, phase, &recorded) }
    });
    let priced = report.kernels.iter().map(|kernel| match (&unit, steps) {
        (Some(unit), Some(steps)) if kernel.time_ns.is_some() => {
            unit.price(kernel, steps.kernel_cells.get(&kernel.name).map_or(&[], Vec::as_slice), per_sample)
        }
        // Only timed launches are kept by class of step.
        (Some(_), _) => match phase {
            Some(phase) => untimed_in_phase(kernel, phase, 1.0 / all_steps, per_sample),
            None => in_total(kernel, 1.0 / all_steps, per_sample),
        },
        (None, _) => in_total(kernel, 1.0, per_sample),
    });
    priced.filter(|priced| priced.cost.launches.value > 0.0 || priced.cost.samples.value > 0.0).collect()
}

fn untimed_in_phase(kernel: &Kernel, phase: Phase, factor: f64, per_sample: f64) -> Priced<'_> {
    let cost = kernel.phases.iter().find(|part| part.phase == phase.name()).map(|part| Cost {
        launches: Estimate { variance: 0.0, ..Estimate::count(part.launches) },
        samples: Estimate::count(part.samples.unwrap_or(0)).scaled(per_sample),
        ..Cost::default()
    });
    Priced { kernel, cost: cost.unwrap_or_default().scaled(factor), sites: Vec::new() }
}

fn in_total(kernel: &Kernel, factor: f64, per_sample: f64) -> Priced<'_> {
    let mut time = Estimate::default();
    for Extremes { count, total, min, max } in kernel.variants.iter().map(|variant| variant.own) {
        time += Estimate::sum(count, total, min, max);
    }
    let part = |launches: u64, time_ns: Option<u64>, samples: Option<u64>| {
        let time_ns = time_ns.unwrap_or(0) as f64;
        let timed = launches as f64 * kernel.timed_launches as f64 / kernel.launches.max(1) as f64;
        let cost = Cost {
            launches: Estimate { variance: 0.0, ..Estimate::count(launches) },
            timed,
            time: Estimate {
                value: time_ns,
                variance: time.variance * time_ns / time.value.max(1.0),
                observations: timed.round() as u64,
            },
            uneven: 0.0,
            samples: Estimate::count(samples.unwrap_or(0)).scaled(per_sample),
        };
        cost.scaled(factor)
    };
    let sites = kernel
        .call_sites
        .iter()
        .map(|site| (site, part(site.launches, site.sampled.own_time_ns, site.sampled.samples)));
    let cost = part(kernel.launches, kernel.own_time_ns, kernel.samples);
    Priced { kernel, cost, sites: sites.collect() }
}

struct MatchedStep<'m> {
    matching: &'m Matching<'m>,
    weights: BTreeMap<Class, (f64, u64)>,
}

impl MatchedStep<'_> {
    fn price<'a>(&self, kernel: &'a Kernel, cells: &[KernelCell], per_sample: f64) -> Priced<'a> {
        // Samples are not kept by class of step, so they follow the time.
        let all_time = kernel.own_time_ns.unwrap_or(0).max(1) as f64;
        let samples = Estimate::count(kernel.samples.unwrap_or(0));
        let sampled = |cost: Cost| Cost { samples: samples.scaled(per_sample * cost.time.value / all_time), ..cost };
        let mut by_site = HashMap::<Option<SiteId>, Vec<&KernelCell>>::default();
        cells.iter().for_each(|cell| by_site.entry(cell.site).or_default().push(cell));
        // Extremes only bound the variance, so the narrower of the two bounds holds.
        let by_shape = self.cost(by_site.remove(&None).unwrap_or_default());
        let of_sites = self.cost(by_site.values().flatten().copied());
        let is_narrower = of_sites.timed > 0.0 && of_sites.time.variance < by_shape.time.variance;
        let whole = if is_narrower { of_sites } else { by_shape };
        let sites = kernel.call_sites.iter().filter_map(|site| {
            let cost = self.cost(by_site.remove(&Some(site.id))?);
            (cost.timed > 0.0).then(|| (site, sampled(cost)))
        });
        Priced { kernel, sites: sites.collect(), cost: sampled(whole) }
    }

    fn cost<'c>(&self, cells: impl IntoIterator<Item = &'c KernelCell>) -> Cost {
        let mut by_class = BTreeMap::<Class, Estimate>::new();
        for cell in cells {
            let Extremes { count, total, min, max } = cell.own_times;
            *by_class.entry(self.matching.class(cell.phase, cell.tokens)).or_default() +=
                Estimate::sum(count, total, min, max);
        }
        let mut all = Cost::default();
        for (class, time) in by_class {
            let Some(&(weight, steps)) = self.weights.get(&class) else { continue };
            let timed = time.observations as f64;
            // The launches beyond a whole number for each step fall to steps as if by chance.
            let odd = (time.observations % steps) as f64;
            let variance = odd * (1.0 - odd / steps as f64);
            let launches = Estimate { variance, ..Estimate::count(time.observations) };
            let uneven = variance * (time.value / timed).powi(2);
            all += Cost { launches, timed, time, uneven, samples: Estimate::default() }.scaled(weight / steps as f64);
        }
        all
    }
}

/// Stall samples, weighted as their kernels are.
#[derive(Clone, Default)]
pub struct StallMix {
    weights: BTreeMap<String, f64>,
    samples: u64,
}

impl StallMix {
    pub fn add(&mut self, of: &Priced, stalls: &Stalls) {
        let weight = of.cost.samples.value / of.kernel.samples.unwrap_or(0).max(1) as f64;
        for (reason, &count) in stalls {
            *self.weights.entry(reason.clone()).or_default() += weight * count as f64;
        }
        self.samples = self.samples.saturating_add(stalls::total(stalls));
    }

    /// Empty unless both have samples.
    pub fn compare(sides: [&Self; 2]) -> Vec<StallChange> {
        let totals = sides.map(|side| side.weights.values().sum::<f64>());
        let mut reasons: Vec<_> = sides.iter().flat_map(|side| side.weights.keys()).collect();
        reasons.retain(|_| totals.iter().all(|&total| total > 0.0));
        reasons.sort_unstable();
        reasons.dedup();
        let change = |reason: &String| {
            let shares = [0, 1].map(|side| {
                let Self { weights, samples } = sides[side];
                let value = weights.get(reason).map_or(0.0, |weight| weight / totals[side]);
                let variance = value * (1.0 - value).max(0.0) / *samples as f64;
                Estimate { value, variance, observations: if *samples >= ENOUGH_SAMPLES { *samples } else { 1 } }
            });
            StallChange { reason: reason.clone(), share: Change::of_shares(shares) }
        };
        let mut changes: Vec<_> = reasons.into_iter().map(change).collect();
        changes.sort_rows_by(|a, b| b.share.delta.abs().total_cmp(&a.share.delta.abs()));
        changes
    }
}
