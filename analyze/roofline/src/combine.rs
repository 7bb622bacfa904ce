//! One roofline for a kernel name that has several cubins or runs on several devices.

use std::collections::{BTreeMap, BTreeSet};

use crate::interval::Interval;
use crate::result::{Achieved, Count, Coverage, Estimate, Operations, Roofline, intensity, sort_largest_first};

/// The mean launch over parts given with their numbers of launches. `None` without any launch.
///
/// A figure is null if any part lacks it. The bound is the one under which most time was spent.
pub fn combine(parts: &[(Roofline, u64)]) -> Option<Roofline> {
    let parts: Vec<_> = parts.iter().filter(|(_, launches)| *launches > 0).collect();
    if let [(only, _)] = parts[..] {
        return Some(only.clone());
    }
    let weighted = |weight: &dyn Fn(&Roofline) -> f64| {
        Weighted::new(parts.iter().map(|(part, launches)| (part, *launches as f64 * weight(part))))
    };
    let by_launches = weighted(&|_| 1.0);
    let by_instructions = weighted(&|part| part.warp_instructions.value as f64);
    let timed = parts.iter().all(|(part, _)| part.achieved.is_some());
    let by_time =
        weighted(&|part| part.achieved.filter(|_| timed).map_or(part.warp_instructions.value as f64, |it| it.time_ns));

    let bounds = by_time.shares(|part| BTreeMap::from([(part.bound, 1.0)]));
    let (leader, _) =
        by_time.0.iter().max_by(|a, b| bounds[&a.0.bound].total_cmp(&bounds[&b.0.bound]).then(a.1.total_cmp(&b.1)))?;
    let flops = by_launches.count(|part| Some(Count { value: part.flops?, range: part.flops_range? }));
    let bytes = by_launches.count(|part| Some(Count { value: part.bytes?, range: part.bytes_range? }));
    let selected_samples = parts.iter().fold(0, |sum: u64, (part, _)| sum.saturating_add(part.selected_samples));
    Some(Roofline {
        flops: flops.map(|count| count.value),
        flops_range: flops.map(|count| count.range),
        flops_at_least: by_launches.number(|part| Some(part.flops_at_least as f64))? as u64,
        bytes: bytes.map(|count| count.value),
        bytes_range: bytes.map(|count| count.range),
        bytes_at_least: by_launches.number(|part| Some(part.bytes_at_least as f64))? as u64,
        intensity: intensity(flops.map(|count| count.value), bytes.map(|count| count.value)),
        bound: leader.bound,
        bound_reason: leader.bound_reason.clone(),
        method: format!(
            "The mean launch over {} variants, each estimated separately, from a total of {selected_samples} samples of issuing warps.",
            parts.len()
        ),
        flops_by_precision: by_launches.operations(|part| &part.flops_by_precision),
        other_operations: by_launches.operations(|part| &part.other_operations),
        warp_instructions: by_launches.count(|part| Some(part.warp_instructions))?,
        instruction_mix: by_instructions.shares(|part| part.instruction_mix.clone()),
        unknown_opcodes: by_instructions.shares(|part| part.unknown_opcodes.clone()),
        achieved: by_launches.number(|part| Some(part.achieved?.time_ns)).map(|time_ns| {
            let mean = |of: fn(Achieved) -> Option<Estimate>| {
                by_time.mean(|part| Some(of(part.achieved?)?.into())).map(Interval::estimate)
            };
            let share = |of| mean(of).map(|share| Interval::from(share).at_most(1.0).estimate());
            let achieved = Achieved {
                time_ns,
                flops_per_second: mean(|it| it.flops_per_second),
                bytes_per_second: mean(|it| it.bytes_per_second),
                compute_roof_share: share(|it| it.compute_roof_share),
                memory_roof_share: share(|it| it.memory_roof_share),
                roof_share: None,
            };
            achieved.against_roof_of(leader.bound)
        }),
        issue_slot_use: by_time.number(|part| part.issue_slot_use),
        selected_samples,
        coverage: parts.iter().map(|(part, _)| part.coverage).reduce(|a, b| Some(join(a?, b?))).flatten(),
    })
}

fn join(a: Coverage, b: Coverage) -> Coverage {
    let samples = a.samples.saturating_add(b.samples);
    let expected_samples = a.expected_samples.saturating_add(b.expected_samples);
    let ratio = samples as f64 / expected_samples.max(1) as f64;
    Coverage { samples, expected_samples, ratio, samples_missing: a.samples_missing || b.samples_missing }
}

/// Parts with weights that sum to 1.
struct Weighted<'a>(Vec<(&'a Roofline, f64)>);

impl<'a> Weighted<'a> {
    fn new(parts: impl Iterator<Item = (&'a Roofline, f64)> + Clone) -> Self {
        let total = parts.clone().map(|(_, weight)| weight).sum::<f64>().max(f64::MIN_POSITIVE);
        Self(parts.map(|(part, weight)| (part, weight / total)).collect())
    }

    fn mean(&self, of: impl Fn(&Roofline) -> Option<Interval>) -> Option<Interval> {
        self.0.iter().map(|&(part, weight)| Some(of(part)? * weight)).sum()
    }

    fn number(&self, of: impl Fn(&Roofline) -> Option<f64>) -> Option<f64> {
        self.mean(|part| of(part).map(Interval::exactly)).map(|mean| mean.mid)
    }

    fn count(&self, of: impl Fn(&Roofline) -> Option<Count>) -> Option<Count> {
        self.mean(|part| of(part).map(Interval::from)).map(Interval::count)
    }

    fn shares<K: Ord>(&self, of: impl Fn(&Roofline) -> BTreeMap<K, f64>) -> BTreeMap<K, f64> {
        let mut shares = BTreeMap::new();
        for &(part, weight) in &self.0 {
            for (key, share) in of(part) {
                *shares.entry(key).or_default() += share * weight;
            }
        }
        shares
    }

    fn operations(&self, of: fn(&Roofline) -> &[Operations]) -> Vec<Operations> {
        let precisions: BTreeSet<_> = self.0.iter().flat_map(|(part, _)| of(part)).map(|it| it.precision).collect();
        let entries = precisions.into_iter().map(|precision| {
            let count = self.count(|part| match of(part).iter().find(|it| it.precision == precision) {
                Some(entry) => entry.count,
                None => Some(Count { value: 0, range: [0, 0] }),
            });
            Operations { precision, pipe: precision.pipe(), count }
        });
        let mut entries: Vec<_> = entries.collect();
        sort_largest_first(&mut entries);
        entries
    }
}
