//! The engine's steps, and the other scopes that its work is split by.

use std::collections::BTreeMap;

use capture::{Extremes, Phase, StepTally, Tokens};
use schemars::JsonSchema;
use serde::Serialize;

use super::{BudgetPart, Interval, KernelChain, SiteId, StepCause, Times};

/// The engine's steps. A step is one iteration of its scheduler, usually one forward pass over one batch.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Steps {
    /// The number of steps, including unfinished ones. A step that several ranks run together counts once.
    pub count: u64,
    /// The steps that were not seen to end, as when their process was killed or records were lost. They have no times.
    pub unfinished: u64,
    /// The unfinished steps whose beginning was lost too. Their phase is not known, so they are in none of the lists.
    pub lost: u64,
    /// One row for each phase.
    pub phases: Vec<StepGroup>,
    /// One row for each phase and bucket of token counts.
    pub by_tokens: Vec<StepGroup>,
    /// One row for each process and phase.
    pub by_rank: Vec<StepGroup>,
    /// The kernels that were launched outside steps, after the first one. Null if there are none.
    pub between: Option<Work>,
    /// The kernels that were launched before the first step; null if there are none. They are in no other figure of the
    /// report, unless `--include-startup` is given.
    pub startup: Option<Work>,
    /// Steps that took at least three times as long as similar ones before them, and those that compiled code before
    /// there were enough similar ones; the worst first, and at most 32.
    pub slow: Vec<Step>,
    /// Individual steps, in order of time. For a long capture, only the latest, and at most 10,000.
    pub each: Vec<Step>,
    /// The whole model's roofline, calculated from its sizes and not measured. Null for the reason in `model_missing`.
    pub model: Option<ModelRoofline>,
    /// Why there is no model roofline. Null if there is one.
    pub model_missing: Option<String>,
    /// The finest split, which a diff needs to compare like with like.
    #[serde(skip)]
    pub cells: Vec<StepCell>,
    /// By the kernel's name.
    #[serde(skip)]
    pub kernel_cells: BTreeMap<String, Vec<KernelCell>>,
}

/// One process's steps of one phase and class of tokens.
#[derive(Clone, Debug)]
pub struct StepCell {
    pub rank: Option<u32>,
    /// Of the ranks that run the same steps, this is the one that is counted.
    pub leads: bool,
    pub phase: Phase,
    pub tokens: Tokens,
    pub tally: StepTally,
}

/// Some timed launches of a kernel, in steps of one phase and class of tokens.
#[derive(Clone, Copy, Debug)]
pub struct KernelCell {
    pub phase: Phase,
    pub tokens: Tokens,
    /// Each launch is in two cells: one of its site's, and one of its shape's, which has no site.
    pub site: Option<SiteId>,
    pub own_times: Extremes,
}

/// The totals of some kernel launches, on all GPUs.
#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct Work {
    /// The number of kernel launches.
    pub launches: u64,
    /// The sum of the kernels' durations. Null if none was timed.
    pub time_ns: Option<u64>,
    /// The sum of the kernels' exclusive times.
    #[serde(skip)]
    pub own_time_ns: Option<u64>,
    /// Some of the time is estimated from graph replays that were timed as a whole.
    pub time_estimated: bool,
}

/// The steps of one phase: all of them, or those of one bucket of token counts, or those of one process.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct StepGroup {
    /// `prefill`, `decode`, `mixed`, or `other` for steps that do not say.
    pub phase: &'static str,
    /// The phase was inferred from counts of requests, not of tokens.
    pub inferred: bool,
    /// The smallest and largest token count in the bucket. Null except in `by_tokens`.
    pub tokens: Option<[u32; 2]>,
    /// The rank of the process, if it has one. Null except in `by_rank`.
    pub rank: Option<u32>,
    /// The process id. Null except in `by_rank`.
    pub pid: Option<u32>,
    /// The number of steps. A step that several ranks run together counts once, and so do its tokens.
    pub count: u64,
    /// How many of those were not seen to end. They have no times.
    pub unfinished: u64,
    /// The total prefill tokens of these steps. Null if they have no token counts.
    pub prefill_tokens: Option<u64>,
    /// The total decode tokens of these steps. Null if they have no token counts.
    pub decode_tokens: Option<u64>,
    /// The total tokens that the model really ran with, after padding to the sizes of graphs. Null if unknown.
    pub padded_tokens: Option<u64>,
    /// The mean number of requests in a step. Null if unknown.
    pub requests: Option<f64>,
    /// The steps' wall times. Each rank's step counts separately, so `total` is added up over the ranks.
    pub wall_ns: Times,
    /// The number of kernel launches in these steps, added up over the ranks.
    pub launches: u64,
    /// The number of steps whose kernels were all timed. Unlike in `count`, each rank's step counts separately.
    pub timed_steps: u64,
    /// The total exclusive time of the kernels in the `timed_steps`. Null if there are no such steps.
    pub kernel_ns: Option<u64>,
    /// The total GPU idle time in the `timed_steps`. Null if there are no such steps.
    pub idle_ns: Option<u64>,
    /// The mean of the `timed_steps`, which is for one rank. Null if there are no such steps.
    pub per_step: Option<StepTimes>,
    /// The parts of the mean step, the longest first. Their times add up to `wall_ns.mean`. Empty in `by_rank`.
    pub budget: Vec<BudgetPart>,
    #[serde(skip)]
    pub chains: Vec<KernelChain>,
}

impl StepGroup {
    /// The number of steps that `wall_ns` describes.
    pub fn finished(&self) -> u64 {
        self.count.saturating_sub(self.unfinished)
    }
}

/// The GPU's time in one step on one rank. Compute, communication, copies, profiler and idle time add up to the wall
/// time: each instant counts once, in the first of them that applies.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct StepTimes {
    /// The sum of the kernels' exclusive times. Kernels on different streams each count in full.
    pub kernel_ns: u64,
    /// The time in which at least one kernel other than communication ran.
    pub compute_ns: u64,
    /// The time in which communication kernels ran, and no other kernel. It includes waiting for other ranks.
    pub communication_ns: u64,
    /// The time in which copies or memsets ran, and no kernel.
    pub copies_ns: u64,
    /// Pauses caused by the profiler: nothing ran, and reading the PC sample buffer blocked the engine's thread.
    pub profiler_ns: u64,
    /// The time in which nothing ran on the GPU, without `profiler_ns`.
    pub idle_ns: u64,
}

impl StepTimes {
    pub fn wall_ns(&self) -> u64 {
        [self.compute_ns, self.communication_ns, self.copies_ns, self.profiler_ns]
            .into_iter()
            .fold(self.idle_ns, u64::saturating_add)
    }
}

/// One step of one process.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Step {
    /// The step's number, counted from 1 in its process.
    pub number: u32,
    /// The process id.
    pub pid: u32,
    /// The rank of the process. Null if it has none.
    pub rank: Option<u32>,
    /// `prefill`, `decode`, `mixed`, or `other` for a step that does not say.
    pub phase: &'static str,
    /// The number of prefill tokens in the step. Null if it has no token counts.
    pub prefill_tokens: Option<u64>,
    /// The number of decode tokens in the step. Null if it has no token counts.
    pub decode_tokens: Option<u64>,
    /// The tokens that the model really ran with, after padding to the sizes of graphs. Null if unknown.
    pub padded_tokens: Option<u64>,
    /// The number of requests in the step. Null if unknown.
    pub requests: Option<u64>,
    /// When the host began and ended the step. A time window selects the steps that began in it.
    pub host: Interval,
    /// The timestamp at which the step's wall time begins. It can differ from `host.from_ns`.
    pub from_ns: u64,
    /// The time from `from_ns` until both the host and the GPU had finished the step. It includes a pause before a
    /// decode step if one of its requests was waiting.
    pub wall_ns: u64,
    /// The median wall time of earlier similar steps. Null while there have been too few.
    pub usual_wall_ns: Option<u64>,
    /// How long reading the PC sample buffer blocked the engine's thread in this step, whether or not the GPU had work.
    pub held_by_profiler_ns: u64,
    /// The number of kernel launches in the step, including those in graph replays.
    pub launches: u64,
    /// What the GPU did in the step's wall time. Null unless all of its kernels were timed.
    pub gpu: Option<StepTimes>,
    /// The breakdown of the step's time, largest part first. Only the steps in `slow` have this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub causes: Option<Vec<StepCause>>,
}

/// The model's work in a step, calculated from its sizes and compared with the GPU's peak rates.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ModelRoofline {
    /// Always `analytic`.
    pub method: &'static str,
    /// The model's name or path, as the engine gives it.
    pub name: String,
    /// The number of the model's parameters. The embedding table counts only if it is shared with the output layer.
    pub parameters: u64,
    /// The number of parameters that one token passes through.
    pub active_parameters: u64,
    /// Some pipeline stages were not recorded, so the parameter counts are scaled up from the other stages.
    pub parameters_estimated: bool,
    /// The share of the weights' bytes that is in modules of unknown kinds. They count as read once, without FLOPs.
    pub weights_without_formula: f64,
    /// How many GPUs share a step. The FLOPs and bytes in `phases` are those of one GPU.
    pub gpus: u32,
    /// One GPU's peak FLOP/s at the precision in which the model computes. Null if unknown.
    pub peak_flops_per_second: Option<f64>,
    /// One GPU's peak DRAM bandwidth. Null if unknown.
    pub peak_bytes_per_second: Option<f64>,
    /// The tokens per step above which the matrix multiplications take longer than reading the weights. Null if
    /// unknown.
    pub ridge_tokens: Option<u64>,
    /// The engine gave the requests' lengths, so attention and the reads of the KV cache are counted.
    pub includes_attention: bool,
    /// One row for each phase whose steps have token counts, with the most wall time first.
    pub phases: Vec<ModelPhase>,
}

/// The model's calculated work in the mean step of one phase, on one GPU.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ModelPhase {
    /// The phase of the steps, such as `prefill`, `decode` or `mixed`.
    pub phase: &'static str,
    /// The mean number of tokens in a step.
    pub tokens: f64,
    /// The floating-point operations of the mean step on one GPU, without padding.
    pub flops: u64,
    /// The bytes of device memory that the mean step reads and writes on one GPU.
    pub bytes: u64,
    /// The arithmetic intensity: `flops` divided by `bytes`.
    pub intensity: f64,
    /// The share by which `bytes` would grow with twice the requests, because more of the KV cache and more experts are
    /// read. 0 means no growth.
    pub growth_at_twice_the_batch: f64,
    /// Model FLOPs utilization: the FLOPs per second of wall time, as a share of the peak. Null if the kernels were not
    /// timed, if the peak is unknown, or for the reason in `missing`.
    pub mfu: Option<f64>,
    /// The bytes per second of wall time, as a share of the peak DRAM bandwidth. Null if the kernels were not timed, if
    /// the peak is unknown, or for the reason in `missing`.
    pub bandwidth_use: Option<f64>,
    /// Why a utilization is null although the kernels were timed: the result was above the device's peak.
    pub missing: Option<&'static str>,
    /// The peak rate that limits this work: `memory` or `compute`. Null if a peak is unknown.
    pub bound: Option<roofline::Bound>,
}

/// A kernel's launches in one phase.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct KernelPhase {
    /// `prefill`, `decode`, `mixed` or `other`; outside steps, `between` or `startup`.
    pub phase: &'static str,
    /// The number of launches, including those in graph replays.
    pub launches: u64,
    /// The durations of the timed launches, from start to end. Null if none was timed.
    pub time_ns: Option<Times>,
    /// The exclusive time of these launches. Null if none was timed.
    pub own_time_ns: Option<u64>,
    /// Some of the time is estimated from graph replays that were timed as a whole.
    pub time_estimated: bool,
    /// The number of the kernel's PC samples that are attributed to this phase. Null without PC sampling.
    pub samples: Option<u64>,
    /// The samples were divided in proportion to time, because one sample buffer covered several phases.
    pub samples_estimated: bool,
}

/// An NVTX range or an annotation, with the kernels that were launched inside it or inside its nested ranges.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct AnnotatedRange {
    /// The text of the range or annotation.
    pub name: String,
    /// The name of the range's domain. Null if it has none.
    pub domain: Option<String>,
    /// The names of the ranges around it, outermost first.
    pub within: Vec<String>,
    #[serde(flatten)]
    pub work: Work,
    /// The sum of the kernels' exclusive times. Null if none was timed.
    pub own_time_ns: Option<u64>,
    /// The share of all kernels' exclusive time. Null without times, or if `totals.shares_are_of_samples` is true.
    pub share: Option<f64>,
}

/// A numbered part of the run that was marked while recording, with its kernels that are in this report.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CaptureRange {
    /// The number that selects it with `--range`.
    pub number: u32,
    /// What began the range, such as `cudaProfilerApi`, `ctl` or `steps 10-20`.
    pub opened_by: String,
    /// The timestamp at which the range began.
    pub from_ns: u64,
    /// The timestamp at which the range ended. Null while it is open.
    pub to_ns: Option<u64>,
    /// Its part in this report.
    #[serde(flatten)]
    pub work: Work,
}

/// The fewest and the most tokens that a class stands for, if they are known.
pub(crate) fn token_class(tokens: Tokens) -> Option<[u32; 2]> {
    (tokens.0 > 0).then(|| [*tokens.counts().start(), tokens.0])
}

/// Such as `4` or `65-72`.
pub fn tokens_label([low, high]: [u32; 2]) -> String {
    if low == high { low.to_string() } else { format!("{low}-{high}") }
}
