//! The roofline as the report shows it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use crate::opcode::{Pipe, Precision};

/// What limits a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Bound {
    /// DRAM, a cache or shared memory is saturated.
    Memory,
    /// The issue slots or an arithmetic pipe are saturated.
    Compute,
    /// Nothing is saturated: too few warps are ready to run.
    Latency,
}

/// An estimated count for one launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Count {
    /// The best estimate.
    pub value: u64,
    /// A range that should contain the true value at least 90% of the time.
    pub range: [u64; 2],
}

/// An estimated rate or share.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Estimate {
    /// The best estimate.
    pub value: f64,
    /// A range that should contain the true value at least 90% of the time.
    pub range: [f64; 2],
}

impl Estimate {
    /// For a share: such as `74 to 83%`.
    pub fn percent_range(&self) -> String {
        match self.range.map(|share| (100.0 * share).round()) {
            [_, high] if high < 1.0 => "under 1%".into(),
            [low, high] if low == high => format!("{low}%"),
            [low, high] => format!("{low} to {high}%"),
        }
    }
}

/// The arithmetic of one precision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Operations {
    /// The type of the inputs, and whether tensor cores do the arithmetic.
    pub precision: Precision,
    /// The unit of the SM that does this arithmetic.
    pub pipe: Pipe,
    /// The operations in one launch. A multiply-add counts as two. Null where the code does not show the size of its
    /// matrix instructions.
    pub count: Option<Count>,
}

/// The work divided by the measured time. A figure is null if its work or its peak rate is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Achieved {
    /// The mean exclusive time of a launch.
    pub time_ns: f64,
    /// The floating-point operations per second of the kernel's exclusive time.
    pub flops_per_second: Option<Estimate>,
    /// The bytes per second that threads request from global memory. Caches can serve more than DRAM does.
    pub bytes_per_second: Option<Estimate>,
    /// The utilization of the busiest arithmetic pipe, with each precision compared to its own peak.
    pub compute_roof_share: Option<Estimate>,
    /// Requested bytes per second divided by peak DRAM bandwidth; 1 if caches serve more than that.
    pub memory_roof_share: Option<Estimate>,
    /// The share of the peak that limits the kernel. For a latency-bound kernel, the higher of the two shares.
    pub roof_share: Option<Estimate>,
}

/// The samples that arrived, compared with the number expected from the launches' duration.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Coverage {
    /// The number of PC samples that arrived.
    pub samples: u64,
    /// The number of samples that was expected: time x clock rate x SMs with a block / sampling period.
    pub expected_samples: u64,
    /// The number of samples divided by the expected number.
    pub ratio: f64,
    /// Fewer arrived than the launches' start, their tails and the clock explain: samples were lost, or some SMs
    /// finished long before others.
    pub samples_missing: bool,
}

/// A kernel's work and limit, estimated from PC samples. Counts are means for one launch.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Roofline {
    /// Floating-point operations. Null where the code does not show the size of its matrix instructions.
    pub flops: Option<u64>,
    /// A range that should contain the true value at least 90% of the time.
    pub flops_range: Option<[u64; 2]>,
    /// A lower bound that counts only the instructions of known size.
    pub flops_at_least: u64,
    /// Bytes that threads request from global memory, excluding atomics. Null if bulk copies of unknown size are used.
    pub bytes: Option<u64>,
    /// A range that should contain the true value at least 90% of the time.
    pub bytes_range: Option<[u64; 2]>,
    /// A lower bound that counts only the instructions of known size.
    pub bytes_at_least: u64,
    /// FLOPs per requested byte. Null if either is unknown, or if no bytes are requested.
    pub intensity: Option<f64>,
    /// What limits the kernel. Null only if the answer depends on an instruction of unknown size.
    pub bound: Option<Bound>,
    /// The evidence for `bound`.
    pub bound_reason: String,
    /// How the counts were estimated.
    pub method: String,
    /// `flops` by precision and pipe, largest first.
    pub flops_by_precision: Vec<Operations>,
    /// Integer work on the tensor cores, which `flops` excludes.
    pub other_operations: Vec<Operations>,
    /// Instructions issued, counted once for each warp.
    pub warp_instructions: Count,
    /// Each pipe's share of the issued instructions.
    pub instruction_mix: BTreeMap<Pipe, f64>,
    /// Opcodes that ran and are not understood, with their shares of the issued instructions. They add no work.
    pub unknown_opcodes: BTreeMap<String, f64>,
    /// The rates that the kernel reached. Null when the launches were not timed.
    pub achieved: Option<Achieved>,
    /// The share of cycles in which a scheduler with warps issued. Null without `_not_issued` counts.
    pub issue_slot_use: Option<f64>,
    /// The samples of issuing warps that the estimate is based on.
    pub selected_samples: u64,
    /// How many of the expected samples arrived. Null when the launches were not timed or the clock is unknown.
    pub coverage: Option<Coverage>,
}

pub(crate) fn intensity(flops: Option<u64>, bytes: Option<u64>) -> Option<f64> {
    Some(flops? as f64 / bytes.filter(|&bytes| bytes > 0)? as f64)
}

/// Hidden counts come first: they are the matrix instructions.
pub(crate) fn sort_largest_first(operations: &mut [Operations]) {
    operations.sort_by_key(|entry| std::cmp::Reverse(entry.count.map_or(u64::MAX, |count| count.value)));
}

impl Achieved {
    /// Such as `74 to 83% of DRAM's bandwidth`.
    pub fn requests_in_words(&self) -> Option<String> {
        let share = self.memory_roof_share?;
        let beyond = "more than the peak DRAM bandwidth, so caches serve much of the data".into();
        Some(if share.value >= 1.0 { beyond } else { format!("{} of peak DRAM bandwidth", share.percent_range()) })
    }

    /// Fills in `roof_share`.
    pub(crate) fn against_roof_of(self, bound: Option<Bound>) -> Self {
        let (compute, memory) = (self.compute_roof_share, self.memory_roof_share);
        let roof_share = bound.and_then(|bound| match bound {
            Bound::Compute => compute,
            Bound::Memory => memory,
            Bound::Latency => Some(if compute?.value > memory?.value { compute? } else { memory? }),
        });
        Self { roof_share, ..self }
    }
}
