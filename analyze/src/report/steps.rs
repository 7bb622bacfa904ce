//! The engine's steps, and the other scopes that its work is split by.

use std::collections::BTreeMap;

use capture::{Extremes, Phase, StepTally, Tokens};
use schemars::JsonSchema;
use serde::Serialize;

use super::{BudgetPart, Interval, KernelChain, SiteId, StepCause, Times};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Steps {
    /// A step that several ranks run together counts once.
    pub count: u64,
    /// The steps that were not seen to end, as when their process was killed or records were lost. They have no times.
    pub unfinished: u64,
    /// The unfinished steps whose beginning was lost too. Their phase is not known, so they are in no row below.
    pub lost: u64,
    /// One row for each phase.
    pub phases: Vec<StepGroup>,
    /// One row for each phase and bucket of token counts.
    pub by_tokens: Vec<StepGroup>,
    /// For each process and phase.
    pub by_rank: Vec<StepGroup>,
    /// The work that was launched outside steps.
    pub between: Option<Work>,
    /// What ran before the first step. It is in no other figure of the report, unless `--include-startup` is given.
    pub startup: Option<Work>,
    /// Steps that took at least three times as long as similar ones before them, and those that compiled code before
    /// there were enough similar ones; the worst first, and at most 32.
    pub slow: Vec<Step>,
    /// Individual steps, in order of time. For a long capture, only the latest, and at most 10,000.
    pub each: Vec<Step>,
    /// The whole model's roofline, calculated from its sizes and not measured.
    pub model: Option<ModelRoofline>,
    /// Why there is no model roofline.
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

#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct Work {
    pub launches: u64,
    /// The sum of the kernels' durations.
    pub time_ns: Option<u64>,
    /// The sum of the kernels' exclusive times.
    #[serde(skip)]
    pub own_time_ns: Option<u64>,
    /// Some of the time is a share of graph replays that were timed as wholes.
    pub time_estimated: bool,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct StepGroup {
    /// `prefill`, `decode`, `mixed`, or `other` for steps that do not say.
    pub phase: &'static str,
    /// The phase was inferred from counts of requests, not of tokens.
    pub inferred: bool,
    /// In `by_tokens`: the smallest and largest token count in the bucket.
    pub tokens: Option<[u32; 2]>,
    /// In `by_rank`.
    pub rank: Option<u32>,
    pub pid: Option<u32>,
    /// This and the tokens count a step that several ranks run together once. The times are over all ranks.
    pub count: u64,
    pub prefill_tokens: Option<u64>,
    pub decode_tokens: Option<u64>,
    /// The tokens that the model really ran with, after padding to the sizes of graphs.
    pub padded_tokens: Option<u64>,
    /// The mean per step.
    pub requests: Option<f64>,
    pub wall_ns: Times,
    pub launches: u64,
    /// For the steps whose kernels were all timed: their number, their kernels' exclusive time, and their GPU idle
    /// time.
    pub timed_steps: u64,
    pub kernel_ns: Option<u64>,
    pub idle_ns: Option<u64>,
    /// The mean of those steps.
    pub per_step: Option<StepTimes>,
    /// The parts of the mean step, the longest first. Their times add up to `wall_ns.mean`. Empty in `by_rank`.
    pub budget: Vec<BudgetPart>,
    #[serde(skip)]
    pub chains: Vec<KernelChain>,
}

/// The last five add up to the wall time: each instant counts once, in the first of them that applies.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct StepTimes {
    /// The sum of the kernels' exclusive times. Kernels on different streams each count in full.
    pub kernel_ns: u64,
    pub compute_ns: u64,
    pub communication_ns: u64,
    pub copies_ns: u64,
    /// Pauses caused by the profiler: nothing ran, and reading the PC sample buffer blocked the engine's thread.
    pub profiler_ns: u64,
    pub idle_ns: u64,
}

impl StepTimes {
    pub fn wall_ns(&self) -> u64 {
        [self.compute_ns, self.communication_ns, self.copies_ns, self.profiler_ns]
            .into_iter()
            .fold(self.idle_ns, u64::saturating_add)
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Step {
    /// Counted from 1 in its process.
    pub number: u32,
    pub pid: u32,
    pub rank: Option<u32>,
    pub phase: &'static str,
    pub prefill_tokens: Option<u64>,
    pub decode_tokens: Option<u64>,
    /// The tokens that the model really ran with, after padding to the sizes of graphs.
    pub padded_tokens: Option<u64>,
    pub requests: Option<u64>,
    /// When the host began and ended it. A window takes the steps that began in it.
    pub host: Interval,
    /// The start of the interval that is attributed to this step.
    pub from_ns: u64,
    pub wall_ns: u64,
    /// The median wall time of earlier similar steps.
    pub usual_wall_ns: Option<u64>,
    /// How long reading the PC sample buffer blocked the engine's thread in this step, whether or not the GPU had work.
    pub held_by_profiler_ns: u64,
    pub launches: u64,
    /// Null unless all of its kernels were timed.
    pub gpu: Option<StepTimes>,
    /// The breakdown of the step's time, largest part first. Only the steps in `slow` have this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub causes: Option<Vec<StepCause>>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ModelRoofline {
    /// Always `analytic`.
    pub method: &'static str,
    pub name: String,
    /// Without the embedding table, unless it is shared with the output layer.
    pub parameters: u64,
    /// The parameters that one token passes through.
    pub active_parameters: u64,
    /// Some pipeline stages were not recorded, so the parameter counts are scaled up from the other stages.
    pub parameters_estimated: bool,
    /// The share of the weights' bytes that is in modules of unknown kinds. They count as read once, without FLOPs.
    pub weights_without_formula: f64,
    /// How many GPUs share a step. The work below is one GPU's.
    pub gpus: u32,
    pub peak_flops_per_second: Option<f64>,
    pub peak_bytes_per_second: Option<f64>,
    /// The tokens per step above which the matrix multiplications take longer than reading the weights.
    pub ridge_tokens: Option<u64>,
    /// The engine gave the requests' lengths, so attention and the reads of the KV cache are counted.
    pub includes_attention: bool,
    pub phases: Vec<ModelPhase>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ModelPhase {
    pub phase: &'static str,
    /// The mean per step.
    pub tokens: f64,
    pub flops: u64,
    pub bytes: u64,
    pub intensity: f64,
    /// By what share the bytes would grow with twice the requests: their caches are read too, and more experts.
    pub growth_at_twice_the_batch: f64,
    /// Model FLOPs utilization: the FLOPs per second of wall time, as a share of the peak. Null unless the kernels were
    /// timed.
    pub mfu: Option<f64>,
    pub bandwidth_use: Option<f64>,
    /// Why a utilization is null although the kernels were timed: the result was above the device's peak.
    pub missing: Option<&'static str>,
    /// The peak rate that limits this work: `memory` or `compute`.
    pub bound: Option<roofline::Bound>,
}

/// A kernel's part in one phase, or in `between` or `startup`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct KernelPhase {
    pub phase: &'static str,
    pub launches: u64,
    pub time_ns: Option<Times>,
    pub own_time_ns: Option<u64>,
    /// Some of the time is estimated from graph replays that were timed as a whole.
    pub time_estimated: bool,
    pub samples: Option<u64>,
    /// The samples were divided in proportion to time, because one sample buffer covered several phases.
    pub samples_estimated: bool,
}

/// An NVTX range or an annotation, with the kernels that were launched inside it or inside its nested ranges.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct AnnotatedRange {
    pub name: String,
    pub domain: Option<String>,
    /// The names of the ranges around it, outermost first.
    pub within: Vec<String>,
    #[serde(flatten)]
    pub work: Work,
    pub own_time_ns: Option<u64>,
    /// The share of all kernels' exclusive time.
    pub share: Option<f64>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CaptureRange {
    /// What `--range` takes.
    pub number: u32,
    /// Such as `cudaProfilerApi`, `ctl` or `steps 10-20`.
    pub opened_by: String,
    pub from_ns: u64,
    /// Null while it is open.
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
