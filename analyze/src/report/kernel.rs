//! A kernel's row, and the ways it is split.

use std::collections::BTreeMap;

use capture::{Durations, Extremes};
use roofline::{Occupancy, Roofline};
use schemars::JsonSchema;
use serde::Serialize;

use super::{CallSite, Instruction, KernelPhase, Line, MainCallSite, StallFamily, Stalls, StaticCode, WarpStates};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Kernel {
    /// As recorded.
    pub name: String,
    pub demangled: String,
    /// Short, for people. Two kernels may share one.
    pub label: String,
    /// Such as `gemm` or `attention`. It and the next five fields are read from the name alone.
    pub class: String,
    pub library: Option<String>,
    pub tile: Option<String>,
    pub data_type: Option<String>,
    pub architecture: Option<String>,
    pub layout: Option<String>,
    /// Graph replays included.
    pub launches: u64,
    /// The number of launches that `time_ns` covers.
    pub timed_launches: u64,
    /// The durations of the timed launches, from start to end.
    pub time_ns: Option<Times>,
    /// The exclusive time: the total duration, minus the overlap with earlier kernels on the same stream. With
    /// programmatic dependent launch, a kernel starts early and waits during that overlap.
    pub own_time_ns: Option<u64>,
    /// Some of the time is estimated from graph replays that were timed as a whole.
    pub time_estimated: bool,
    /// The estimated part of `own_time_ns`.
    pub estimated_time_ns: u64,
    /// The share of all kernels' exclusive time, or of all samples if nothing was timed.
    pub share: Option<f64>,
    /// The sum of `stalls`.
    pub samples: Option<u64>,
    /// The samples were scaled by time, because the same sample buffers also cover launches outside the selection.
    /// Stall reasons, lines and instructions then describe all of those launches.
    pub samples_estimated: bool,
    /// The samples of warps that waited for the kernel before this one. They are not stalls of this kernel, and are in
    /// no other figure. Null without its SASS, which shows where it waits.
    pub dependency_wait_samples: Option<u64>,
    pub stalls: Option<Stalls>,
    /// The part of `stalls` that was sampled in cycles when the warp's scheduler issued nothing.
    pub not_issued: Option<Stalls>,
    pub warp_states: Option<WarpStates>,
    /// The stalled samples, by kind.
    pub stall_families: Vec<StallFamily>,
    /// The share of the samples that were taken in a cycle when the warp's scheduler issued an instruction.
    pub issue_slot_use: Option<f64>,
    /// Only entries that have samples or caused stalls.
    pub instructions: Vec<Instruction>,
    /// Only entries that have samples or caused stalls.
    pub lines: Vec<Line>,
    /// Why some of the samples have no source line.
    pub lines_missing: Option<String>,
    /// Null without stacks.
    pub main_call_site: Option<MainCallSite>,
    /// One for each stack and module. Those of the main call site come first, and then the others by their time.
    pub call_sites: Vec<CallSite>,
    /// By cubin, launch shape and the step's tokens.
    pub variants: Vec<Variant>,
    /// Empty without steps.
    pub phases: Vec<KernelPhase>,
    /// The occupancy of the first variant.
    pub occupancy: Option<Occupancy>,
    pub roofline: Option<Roofline>,
    /// Why there is no roofline.
    pub roofline_missing: Option<String>,
    /// The results of static analysis of the SASS. Null without SASS.
    #[serde(rename = "static")]
    pub static_code: Option<StaticCode>,
    /// A shell command with which Nsight Compute profiles only this kernel. Null on AMD's GPUs, and for a collective.
    pub ncu_command: Option<String>,
    /// Empty unless the options ask for operators.
    #[serde(skip)]
    pub operators: Vec<super::KernelOperator>,
}

impl Kernel {
    /// The own time of one launch, on average.
    pub fn mean_own_time_ns(&self) -> Option<u64> {
        self.own_time_ns?.saturating_add(self.timed_launches / 2).checked_div(self.timed_launches)
    }

    /// Whether its durations say too much about what it costs.
    pub fn starts_early(&self) -> bool {
        overlap_matters(self.time_ns.map(|times| times.total), self.own_time_ns)
    }

    pub fn is_triton(&self) -> bool {
        self.variants.iter().any(|variant| variant.triton.is_some())
    }

    /// Such as `BLOCK_M=64 num_warps=4 num_stages=3`. It has the block sizes, and what differs between the variants.
    pub fn triton_label(&self, variant: &Variant) -> Option<String> {
        let own = variant.triton.as_ref()?;
        let others = || self.variants.iter().filter_map(|other| other.triton.as_ref()?.constants.as_ref());
        let is_shown = |(name, value): &(&String, &i64)| {
            ["BLOCK", "TILE"].iter().any(|word| name.to_uppercase().contains(word))
                || others().any(|other| other.get(*name) != Some(value))
        };
        let constants = own.constants.iter().flatten().filter(is_shown).map(|(name, value)| format!("{name}={value}"));
        let options = [("num_warps", own.num_warps), ("num_stages", own.num_stages)];
        let options = options.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value?)));
        Some(constants.chain(options).collect::<Vec<_>>().join(" ")).filter(|label| !label.is_empty())
    }

    /// Whether its name or its label contains `wanted`, in any case.
    pub(crate) fn is_named(&self, wanted: &str) -> bool {
        let wanted = wanted.to_lowercase();
        [&self.name, &self.demangled, &self.label].iter().any(|name| name.to_lowercase().contains(&wanted))
    }
}

/// Whether overlap makes more than a part in fifty of `time_ns`. The timestamps of ordinary kernels overlap a little too.
pub(crate) fn overlap_matters(time_ns: Option<u64>, own_time_ns: Option<u64>) -> bool {
    time_ns.zip(own_time_ns).is_some_and(|(time, own)| time.saturating_sub(own) > time / 50)
}

/// The quantiles are within 1%; the rest is exact.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Times {
    pub total: u64,
    pub mean: u64,
    pub p50: u64,
    pub p99: u64,
    pub min: u64,
    pub max: u64,
}

impl Times {
    pub(crate) fn of(durations: &Durations) -> Option<Self> {
        let Durations { count, total, min, max, .. } = *durations;
        let mean = total.saturating_add(count / 2).checked_div(count)?;
        Some(Self { total, mean, p50: durations.quantile(0.5)?, p99: durations.quantile(0.99)?, min, max })
    }
}

/// A call site's or a variant's share of its kernel's exclusive time and samples. PC samples are not linked to a
/// launch.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct SampleShare {
    pub own_time_ns: Option<u64>,
    /// Some of the time is estimated from graph replays that were timed as a whole.
    pub time_estimated: bool,
    pub samples: Option<u64>,
    /// Some samples were divided in proportion to time, because one sample buffer covered several call sites or
    /// variants.
    pub samples_estimated: bool,
    /// The stalls of only those samples that were not divided by time; null if all were.
    pub stalls: Option<Stalls>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Variant {
    /// A hash of the cubin's bytes; null if several cubins define the name and the launch did not say which.
    pub module: Option<String>,
    /// Null unless the kernel is known to be written in Triton.
    pub triton: Option<TritonSettings>,
    pub grid: Option<[u32; 3]>,
    /// The kernel has had so many grids that they are rounded, each size by at most 3%.
    pub grid_estimated: bool,
    pub block: Option<[u32; 3]>,
    pub dynamic_shared_bytes: Option<u32>,
    /// The smallest and largest token count in the bucket of its steps.
    pub tokens: Option<[u32; 2]>,
    /// This and the next three need tracing.
    pub cluster: Option<[u8; 3]>,
    pub registers_per_thread: Option<u32>,
    pub static_shared_bytes: Option<u32>,
    pub local_bytes_per_thread: Option<u32>,
    pub launches: u64,
    pub time_ns: Option<Times>,
    /// The exclusive times of its timed launches.
    #[serde(skip)]
    pub own: Extremes,
    pub occupancy: Option<Occupancy>,
    #[serde(flatten)]
    pub sampled: SampleShare,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct TritonSettings {
    pub num_warps: Option<u32>,
    pub num_stages: Option<u32>,
    /// The arguments that were compiled in, such as block sizes. A truth value is 0 or 1.
    pub constants: Option<BTreeMap<String, i64>>,
}

impl Variant {
    /// Such as `grid 96x4, block 128`.
    pub fn shape_label(&self) -> String {
        let spell = |sizes: [u32; 3]| {
            let used = sizes.iter().rposition(|&size| size != 1).map_or(1, |last| last + 1);
            sizes[..used].iter().map(u32::to_string).collect::<Vec<_>>().join("x")
        };
        let about = if self.grid_estimated { "~" } else { "" };
        let label = |(grid, block)| format!("grid {about}{}, block {}", spell(grid), spell(block));
        self.grid.zip(self.block).map_or("unknown shape".into(), label)
    }
}
