//! From an observation to a roofline.

use crate::flow::successors;
use crate::input::{Device, Observation, SCHEDULERS, positive};
use crate::interval::Interval;
use crate::opcode::{Operation, Pipe, Precision};
use crate::peaks::{Peaks, peaks};
use crate::result::{Achieved, Bound, Operations, Roofline, intensity, sort_largest_first};
use crate::runs::Runs;
use crate::samples::Samples;
use crate::scale::Residency;
use crate::verdict::Loads;
use crate::work::{KernelWork, flop_weight};

/// With this many `selected` samples, counting alone is good to about 7%.
pub const MIN_SELECTED_SAMPLES: u64 = 200;

const ARITHMETIC_PIPES: [Pipe; 4] = [Pipe::Fma, Pipe::Fp16, Pipe::Fp64, Pipe::Tensor];

/// Why a kernel has no roofline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoEstimate {
    #[error(
        "{selected} samples of issuing warps (`selected`) are too few, and {needed} more are needed. Record for longer, or lower --period"
    )]
    TooFewSamples { selected: u64, needed: u64 },
    #[error("no launch was recorded with its grid and block size, so work per launch cannot be calculated")]
    NoLaunches,
    #[error("the sampling period is unknown")]
    NoPeriod,
    #[error("basic block {block} is empty or leads to a block that does not exist")]
    BadBlock { block: usize },
}

/// Estimates the work of a mean launch, and what limits it.
pub fn estimate(observation: &Observation) -> Result<Roofline, NoEstimate> {
    let samples = Samples::new(observation.blocks);
    check(observation, &samples)?;
    let residency = Residency::new(observation);
    let runs = Runs::new(observation, &samples, &residency);
    let work = KernelWork::new(observation, &runs);
    let roofs = Roofs::new(observation, &work);
    let launches = observation.sum(|_| 1.0);
    let per_launch = |total: Interval| (total * launches.recip()).count();

    let (mut flops_by_precision, mut other_operations) = (Vec::new(), Vec::new());
    for precision in work.precisions() {
        let total = roofs.operations(|it| f64::from(it.precision == Some(precision)));
        let list = if precision.is_floating_point() { &mut flops_by_precision } else { &mut other_operations };
        list.push(Operations { precision, pipe: precision.pipe(), count: total.map(per_launch) });
    }
    sort_largest_first(&mut flops_by_precision);
    sort_largest_first(&mut other_operations);

    let all_flops = roofs.operations(flop_weight);
    let all_bytes = work.bytes().map(|bytes| roofs.within(bytes, roofs.peaks.l1_bytes_per_second));
    let (flops, bytes) = (all_flops.map(per_launch), all_bytes.map(per_launch));
    let at_least = |visible: Interval, all: Option<Interval>| {
        per_launch(visible.at_most(all.map_or(f64::MAX, |all| all.low))).range[0]
    };
    let (bound, bound_reason) = Loads::new(observation, &samples, &residency, &work).verdict();
    let selected_samples = samples.selected() as u64;
    let tile = if work.uses_tile() {
        ", with the sizes of matrix instructions taken from the tile size in the kernel's name"
    } else {
        ""
    };
    Ok(Roofline {
        flops: flops.map(|count| count.value),
        flops_range: flops.map(|count| count.range),
        flops_at_least: at_least(work.visible_flops(), all_flops),
        bytes: bytes.map(|count| count.value),
        bytes_range: bytes.map(|count| count.range),
        bytes_at_least: at_least(roofs.within(work.visible_bytes(), roofs.peaks.l1_bytes_per_second), all_bytes),
        intensity: intensity(flops.map(|count| count.value), bytes.map(|count| count.value)),
        bound,
        bound_reason,
        method: format!("Estimated from {selected_samples} samples of issuing warps, {}{tile}.", runs.scale.method),
        flops_by_precision,
        other_operations,
        warp_instructions: per_launch(roofs.within(work.total(|_, _| Interval::exactly(1.0)), roofs.issue_rate)),
        instruction_mix: work.shares(|_, operation| Some(operation.pipe)),
        unknown_opcodes: work.shares(|it, operation| (operation.pipe == Pipe::Unknown).then(|| it.opcode.clone())),
        achieved: roofs.achieved(all_flops, all_bytes, bound, launches),
        issue_slot_use: samples.issuing().map(|issuing| issuing / samples.total),
        selected_samples,
        coverage: runs.scale.coverage,
    })
}

fn check(observation: &Observation, samples: &Samples) -> Result<(), NoEstimate> {
    let selected = samples.selected() as u64;
    if selected < MIN_SELECTED_SAMPLES {
        return Err(NoEstimate::TooFewSamples { selected, needed: MIN_SELECTED_SAMPLES - selected });
    }
    let shapeless = observation.sum(|shape| f64::from(shape.blocks() * shape.threads_per_block() == 0.0));
    if shapeless > 0.0 || observation.warps() == 0.0 {
        return Err(NoEstimate::NoLaunches);
    }
    if observation.period_cycles == 0 {
        return Err(NoEstimate::NoPeriod);
    }
    let blocks = observation.blocks;
    let bad = blocks
        .iter()
        .position(|block| block.instructions.is_empty() || successors(block).iter().any(|&next| next >= blocks.len()));
    bad.map_or(Ok(()), |block| Err(NoEstimate::BadBlock { block }))
}

/// What the device could have done in the launches' time.
struct Roofs<'a> {
    work: &'a KernelWork<'a>,
    peaks: Peaks,
    issue_rate: Option<f64>,
    seconds: Option<f64>,
}

impl<'a> Roofs<'a> {
    fn new(observation: &Observation, work: &'a KernelWork<'a>) -> Self {
        let device = observation.device;
        // A card can boost past its rated clock.
        let sm_clock_hz = device.sm_clock_hz.max(observation.measured_clock_hz().unwrap_or(0));
        let issue_rate = positive(f64::from(SCHEDULERS) * f64::from(device.sm_count) * sm_clock_hz as f64);
        let peaks = peaks(&Device { sm_clock_hz, ..device.clone() });
        Self { work, peaks, issue_rate, seconds: observation.seconds() }
    }

    fn within(&self, total: Interval, rate: Option<f64>) -> Interval {
        self.seconds.zip(rate).map_or(total, |(seconds, rate)| total.at_most(seconds * rate))
    }

    /// The operations with a weight of 1, no more than their pipes can do.
    fn operations(&self, weight: impl Fn(&Operation) -> f64) -> Option<Interval> {
        let mut total = Interval::default();
        for pipe in ARITHMETIC_PIPES {
            let on_pipe = |it: &Operation| if it.pipe == pipe { weight(it) } else { 0.0 };
            let wanted = self.work.running().filter(|it| on_pipe(it) > 0.0);
            let rates: Option<Vec<f64>> = wanted.map(|it| self.peaks.for_operation(it)).collect();
            let fastest = rates.and_then(|rates| rates.into_iter().reduce(f64::max));
            total = total + self.within(self.work.operations(on_pipe)?, fastest);
        }
        Some(total)
    }

    /// The least time that the busiest pipe needs.
    fn compute_seconds(&self) -> Option<Interval> {
        self.peaks.of(Precision::Fp32)?;
        if self.work.running().any(|it| it.precision.is_some() && self.peaks.for_operation(it).is_none()) {
            return None;
        }
        ARITHMETIC_PIPES.into_iter().try_fold(Interval::default(), |busiest, pipe| {
            let seconds =
                |it: &Operation| self.peaks.for_operation(it).filter(|_| it.pipe == pipe).map_or(0.0, f64::recip);
            Some(busiest.max(self.work.operations(seconds)?))
        })
    }

    fn achieved(
        &self,
        flops: Option<Interval>,
        bytes: Option<Interval>,
        bound: Option<Bound>,
        launches: f64,
    ) -> Option<Achieved> {
        let seconds = self.seconds?;
        let rate = |total: Interval| (total * seconds.recip()).estimate();
        let share = |needed_seconds: Interval| rate(needed_seconds.at_most(seconds));
        let memory_seconds = bytes.zip(self.peaks.dram_bytes_per_second).map(|(bytes, peak)| bytes * peak.recip());
        let achieved = Achieved {
            time_ns: seconds * 1e9 / launches,
            flops_per_second: flops.map(rate),
            bytes_per_second: bytes.map(rate),
            compute_roof_share: self.compute_seconds().map(share),
            memory_roof_share: memory_seconds.map(share),
            roof_share: None,
        };
        Some(achieved.against_roof_of(bound))
    }
}
