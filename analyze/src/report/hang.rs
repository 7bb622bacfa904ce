//! Times in which an engine made no progress.

use schemars::JsonSchema;
use serde::Serialize;

use super::Frame;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Hang {
    pub state: HangState,
    pub from_ns: u64,
    /// When the hang ended, or else the last time at which the engine is known to have been stuck.
    pub to_ns: u64,
    /// What the evidence points to. It is an inference.
    pub cause: HangCause,
    /// The engine's processes that made no progress, by rank.
    pub processes: Vec<HangProcess>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HangState {
    Ongoing,
    Recovered,
    /// A process of the engine ended before the engine made progress again.
    ProcessEnded,
    /// The collector was stopped or killed while the engine was stuck.
    RecordingEnded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HangCause {
    ProcessEnded,
    ProcessStopped,
    Compilation,
    /// A rank has not progressed as far as the others.
    LateRank,
    /// Work on the GPU does not finish.
    Gpu,
    /// The step is still launching work.
    LongStep,
    /// No sign points to the GPU, so the thread is probably blocked in host code.
    Host,
}

impl HangCause {
    pub const NAMES: [(Self, &str); 7] = [
        (Self::ProcessEnded, "process_ended"),
        (Self::ProcessStopped, "process_stopped"),
        (Self::Compilation, "compilation"),
        (Self::LateRank, "late_rank"),
        (Self::Gpu, "gpu"),
        (Self::LongStep, "long_step"),
        (Self::Host, "host"),
    ];
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HangProcess {
    pub pid: u32,
    pub role: Option<String>,
    pub rank: Option<u32>,
    pub world_size: Option<u32>,
    /// When the other fields were observed.
    pub examined_at_ns: u64,
    /// `running`, `stopped`, `ended`, or `silent` if the profiler's thread in it does not run for an unknown reason.
    pub state: &'static str,
    /// Why it counts as stuck: `open_step`, `waits_for_gpu` or `no_step`. Null if it is only waiting for the other
    /// processes.
    pub symptom: Option<&'static str>,
    /// When the symptom began, or else when the process last began or ended a step.
    pub since_ns: u64,
    /// The evidence suggests that the other processes wait for this one.
    pub is_suspect: bool,
    /// Its latest step.
    pub step: Option<HangStep>,
    /// The requests that its scheduler could run, and those that wait for a transfer of their KV cache. Null in a
    /// process that is no scheduler.
    pub runnable_requests: Option<u64>,
    pub transferring_requests: Option<u64>,
    pub thread: Option<HangThread>,
    /// One of its threads is in a synchronization or a blocking copy.
    pub waits_for_gpu: bool,
    pub last_launch_ns: Option<u64>,
    /// Launches that are not known to have finished. CUPTI holds back the records of finished kernels that share a
    /// buffer with an unfinished one. Null without tracing, after lost records, or if the process does not run.
    pub unfinished_launches: Option<u64>,
    pub oldest_unfinished: Option<HangLaunch>,
    /// The first communication kernel among the unfinished launches.
    pub unfinished_collective: Option<HangLaunch>,
    /// The share of time in which a kernel of any process ran on its GPU, by NVML's latest reading.
    pub gpu_busy: Option<f64>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HangStep {
    pub number: u32,
    pub is_open: bool,
    pub phase: Option<&'static str>,
    pub tokens: Option<u64>,
    pub requests: Option<u64>,
    /// Up to 32 request ids, in the processes that report them.
    pub request_ids: Vec<String>,
    /// The communication kernels that were launched since the step began.
    pub collectives: Option<u64>,
}

/// Where the thread that runs the steps was last seen.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HangThread {
    pub id: u32,
    /// `host_sample`, or `last_launch` where there is no later sample.
    pub source: &'static str,
    pub seen_at_ns: u64,
    /// The thread's state in a host sample, such as `running` or `system_call`.
    pub state: Option<&'static str>,
    pub system_call: Option<String>,
    /// Such as `Triton compilation`, if the sample is inside a compiler.
    pub compilation: Option<&'static str>,
    /// The innermost frame that is not framework code.
    pub headline: Option<Frame>,
    /// Innermost first.
    pub stack: Vec<Frame>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HangLaunch {
    pub launched_at_ns: u64,
    /// The kernel's label. Null for a graph of which no kernel is known to have finished.
    pub kernel: Option<String>,
    pub via_graph: bool,
    pub call_site: Option<Frame>,
    /// Innermost first.
    pub stack: Vec<Frame>,
}

impl Hang {
    pub fn duration_ns(&self) -> u64 {
        self.to_ns.saturating_sub(self.from_ns)
    }
}

impl HangProcess {
    /// Such as `rank 1` or `the engine core`.
    pub fn label(&self) -> String {
        match (self.rank, &self.role) {
            (Some(rank), _) => format!("rank {rank}"),
            (None, Some(role)) => format!("the {role}"),
            (None, None) => format!("process {}", self.pid),
        }
    }
}

impl HangLaunch {
    /// Such as `NCCL AllReduce from LlamaMLP.forward, llama.py:92`.
    pub fn label(&self) -> String {
        let kernel = self.kernel.as_deref().unwrap_or(if self.via_graph { "a graph" } else { "a kernel" });
        self.call_site.as_ref().map_or(kernel.into(), |site| format!("{kernel} from {}", site.label()))
    }
}
