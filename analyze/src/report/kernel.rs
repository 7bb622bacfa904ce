//! A kernel's row, and the ways it is split.

use std::collections::BTreeMap;

use capture::{Durations, Extremes};
use roofline::{Occupancy, Roofline};
use schemars::JsonSchema;
use serde::Serialize;

use super::{CallSite, Instruction, KernelPhase, Line, MainCallSite, StallFamily, Stalls, StaticCode, WarpStates};

/// All selected launches of the kernels with one name, on all GPUs.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Kernel {
    /// The kernel's name as it was recorded, which may be mangled.
    pub name: String,
    /// The name after demangling. It equals `name` if that is not mangled.
    pub demangled: String,
    /// A short name for people to read. Two kernels may share one.
    pub label: String,
    /// The kind of kernel, such as `gemm` or `attention`. It is inferred from the name alone.
    pub class: String,
    /// The library that the kernel comes from, such as `cuBLAS`. Null if the name does not show it.
    pub library: Option<String>,
    /// The size of one block's tile, such as `128x64` or `128x64x32`. Null if the name does not show it.
    pub tile: Option<String>,
    /// The type of the first operand, such as `bf16`, or of the weights where only they are quantized. Null if the name
    /// does not show it.
    pub data_type: Option<String>,
    /// The architecture that the kernel was written for, such as `sm90`. It may be older than the GPU. Null if the name
    /// does not show it.
    pub architecture: Option<String>,
    /// The operands' layouts in the library's letters, such as `TN`. Null if the name does not show them.
    pub layout: Option<String>,
    /// The number of launches, including those in graph replays.
    pub launches: u64,
    /// The number of launches that `time_ns` covers.
    pub timed_launches: u64,
    /// The durations of the timed launches, from start to end. Null if none was timed.
    pub time_ns: Option<Times>,
    /// The exclusive time: the total duration, minus the overlap with earlier kernels on the same stream. With
    /// programmatic dependent launch, a kernel starts early and waits during that overlap. Null if no launch was timed.
    pub own_time_ns: Option<u64>,
    /// Some of the time is estimated from graph replays that were timed as a whole.
    pub time_estimated: bool,
    /// The estimated part of `own_time_ns`.
    pub estimated_time_ns: u64,
    /// The share of all kernels' exclusive time, or of all samples if `totals.shares_are_of_samples` is true. Null if
    /// the kernel has no such figure.
    pub share: Option<f64>,
    /// The number of PC samples: the sum of `stalls`. Null without PC sampling.
    pub samples: Option<u64>,
    /// The samples were scaled by time, because the same sample buffers also cover launches outside the selection.
    /// Stall reasons, lines and instructions then describe all of those launches.
    pub samples_estimated: bool,
    /// The samples of warps that waited for the kernel before this one. They are not stalls of this kernel, and are in
    /// no other figure. Null without its SASS, which shows where it waits.
    pub dependency_wait_samples: Option<u64>,
    /// The PC samples by CUPTI's stall reason, including `selected` and `not_selected`. Null without PC sampling.
    pub stalls: Option<Stalls>,
    /// The part of `stalls` that was sampled in cycles when the warp's scheduler issued nothing. Null without PC
    /// sampling.
    pub not_issued: Option<Stalls>,
    /// The shares of the samples in which a warp issued, was ready or was stalled. Null without samples.
    pub warp_states: Option<WarpStates>,
    /// The stalled samples, by kind.
    pub stall_families: Vec<StallFamily>,
    /// The share of the samples that were taken in a cycle when the warp's scheduler issued an instruction. Null
    /// without CUPTI's `_not_issued` counts.
    pub issue_slot_use: Option<f64>,
    /// The SASS instructions that have samples or caused stalls, with the most samples first.
    pub instructions: Vec<Instruction>,
    /// The source lines that have samples or caused stalls, with the most samples first.
    pub lines: Vec<Line>,
    /// Why some of the samples have no source line. Null if all have one.
    pub lines_missing: Option<String>,
    /// The call site with the most time. Null without stacks.
    pub main_call_site: Option<MainCallSite>,
    /// The launches by host stack and torch module. Those of the main call site come first, and then the others by
    /// their time.
    pub call_sites: Vec<CallSite>,
    /// The launches by cubin, launch configuration and the step's token count, with the most time first.
    pub variants: Vec<Variant>,
    /// The launches by the phase of their step, with the most time first. Empty without steps.
    pub phases: Vec<KernelPhase>,
    /// The occupancy of the first variant. Null if it cannot be calculated.
    pub occupancy: Option<Occupancy>,
    /// The kernel's work and what limits it, estimated from PC samples. Null for the reason in `roofline_missing`.
    pub roofline: Option<Roofline>,
    /// Why there is no roofline. Null if there is one.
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
        // A step budget numbers the uses of one kernel.
        let numbered = wanted.rsplit_once(" #").filter(|(_, number)| number.parse::<u16>().is_ok());
        let wanted = numbered.map_or(wanted, |(label, _)| label).to_lowercase();
        [&self.name, &self.demangled, &self.label].iter().any(|name| name.to_lowercase().contains(&wanted))
    }
}

/// Whether overlap makes more than a part in fifty of `time_ns`. The timestamps of ordinary kernels overlap a little too.
pub(crate) fn overlap_matters(time_ns: Option<u64>, own_time_ns: Option<u64>) -> bool {
    time_ns.zip(own_time_ns).is_some_and(|(time, own)| time.saturating_sub(own) > time / 50)
}

/// Statistics of a set of durations, in nanoseconds. The percentiles are within 1%; the rest is exact.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Times {
    /// The sum of the durations.
    pub total: u64,
    /// The mean duration.
    pub mean: u64,
    /// The median duration.
    pub p50: u64,
    /// The 99th percentile of the durations.
    pub p99: u64,
    /// The shortest duration.
    pub min: u64,
    /// The longest duration.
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
    /// The exclusive time of these launches. Null if none was timed.
    pub own_time_ns: Option<u64>,
    /// Some of the time is estimated from graph replays that were timed as a whole.
    pub time_estimated: bool,
    /// The number of the kernel's PC samples that are attributed to these launches. Null without PC sampling.
    pub samples: Option<u64>,
    /// Some samples were divided in proportion to time, because one sample buffer covered several call sites or
    /// variants.
    pub samples_estimated: bool,
    /// The PC samples by stall reason, of only those samples that were not divided by time. Null if all were, and
    /// without PC sampling.
    pub stalls: Option<Stalls>,
}

/// A kernel's launches that have the same cubin, launch configuration and bucket of token counts.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Variant {
    /// A hash of the cubin's bytes. Null if the cubin is unknown, as in an imported file, or if several cubins define
    /// the name and the launch did not say which.
    pub module: Option<String>,
    /// The settings that Triton compiled it with. Null unless the kernel is known to be written in Triton.
    pub triton: Option<TritonSettings>,
    /// The number of blocks in x, y and z. Null if the launch configuration was not recorded.
    pub grid: Option<[u32; 3]>,
    /// The kernel has had so many grids that they are rounded, each size by at most 3%.
    pub grid_estimated: bool,
    /// The number of threads of a block in x, y and z. Null if the launch configuration was not recorded.
    pub block: Option<[u32; 3]>,
    /// The dynamic shared memory of one block. Null if the launch configuration was not recorded.
    pub dynamic_shared_bytes: Option<u32>,
    /// The smallest and largest token count in the bucket of its steps. Null outside steps, or if they have no token
    /// counts.
    pub tokens: Option<[u32; 2]>,
    /// The number of blocks of a cluster in x, y and z. Null without tracing, or if no cluster size was recorded.
    pub cluster: Option<[u8; 3]>,
    /// The number of registers that each thread uses. Null if unknown, as it is without tracing.
    pub registers_per_thread: Option<u32>,
    /// The static shared memory of one block. Null without tracing, and in a torch.profiler trace.
    pub static_shared_bytes: Option<u32>,
    /// The local memory of one thread. Null without tracing, and in a torch.profiler trace.
    pub local_bytes_per_thread: Option<u32>,
    /// The number of launches, including those in graph replays.
    pub launches: u64,
    /// The durations of the timed launches, from start to end. Null if none was timed.
    pub time_ns: Option<Times>,
    /// The exclusive times of its timed launches.
    #[serde(skip)]
    pub own: Extremes,
    /// The occupancy that this launch configuration allows. Null if it cannot be calculated.
    pub occupancy: Option<Occupancy>,
    #[serde(flatten)]
    pub sampled: SampleShare,
}

/// The settings that a Triton kernel was compiled with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct TritonSettings {
    /// The number of warps in a block. Where Triton's setting was not recorded, it is calculated from the block size.
    /// Null if unknown.
    pub num_warps: Option<u32>,
    /// The number of software pipeline stages for loops. Null if unknown.
    pub num_stages: Option<u32>,
    /// The arguments that were compiled in, such as block sizes. A Boolean is 0 or 1. Null if unknown.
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
