//! Times in which an engine made no progress.

use schemars::JsonSchema;
use serde::Serialize;

use super::Frame;

/// A period in which an engine made no progress.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Hang {
    /// Whether the hang is still going on, or how it ended.
    pub state: HangState,
    /// The timestamp at which the engine stopped making progress.
    pub from_ns: u64,
    /// When the hang ended, or else the last time at which the engine is known to have been stuck.
    pub to_ns: u64,
    /// What the evidence points to. It is an inference.
    pub cause: HangCause,
    /// The engine's processes that made no progress, by rank.
    pub processes: Vec<HangProcess>,
}

/// Whether a hang is still going on, or how it ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HangState {
    /// The engine is still stuck.
    Ongoing,
    /// The engine made progress again.
    Recovered,
    /// A process of the engine ended before the engine made progress again.
    ProcessEnded,
    /// The collector was stopped or killed while the engine was stuck.
    RecordingEnded,
}

/// The most likely reason for a hang.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HangCause {
    /// One of the engine's processes has ended.
    ProcessEnded,
    /// One of the engine's processes is stopped or frozen.
    ProcessStopped,
    /// The thread that runs the steps is compiling code in one of the processes.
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

/// The state of one of the engine's processes during a hang.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HangProcess {
    /// The process id.
    pub pid: u32,
    /// Its job in the engine, such as `engine core` or `worker`. Null if unknown.
    pub role: Option<String>,
    /// Its rank among all the GPU processes of its engine or job. Null if it has none.
    pub rank: Option<u32>,
    /// The number of ranks in its engine or job. Null if unknown.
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
    /// Its latest step. Null if it has begun none.
    pub step: Option<HangStep>,
    /// The number of requests that its scheduler could run. Null in a process that is not a scheduler.
    pub runnable_requests: Option<u64>,
    /// The number of requests that wait for a transfer of their KV cache. Null in a process that is not a scheduler.
    pub transferring_requests: Option<u64>,
    /// Where the thread that runs the steps was last seen. Null without a host sample or a launch.
    pub thread: Option<HangThread>,
    /// One of its threads is in a synchronization or a blocking copy.
    pub waits_for_gpu: bool,
    /// The timestamp of its latest launch. Null if none was seen.
    pub last_launch_ns: Option<u64>,
    /// Launches that are not known to have finished. CUPTI holds back the records of finished kernels that share a
    /// buffer with an unfinished one. Null without tracing, after lost records, or if the process does not run.
    pub unfinished_launches: Option<u64>,
    /// The earliest of the unfinished launches. Null if none is known.
    pub oldest_unfinished: Option<HangLaunch>,
    /// The first communication kernel among the unfinished launches. Null if none is known.
    pub unfinished_collective: Option<HangLaunch>,
    /// The share of time in which a kernel of any process ran on its GPU, by NVML's latest reading. Null without a
    /// reading from the last 5 seconds.
    pub gpu_busy: Option<f64>,
}

/// The latest step of a process in a hang.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HangStep {
    /// The step's number, counted from 1 in its process.
    pub number: u32,
    /// The host has begun the step, and has not ended it.
    pub is_open: bool,
    /// `prefill`, `decode`, `mixed` or `other`. Null if the step's beginning was not recorded.
    pub phase: Option<&'static str>,
    /// The number of prefill and decode tokens in the step. Null if unknown.
    pub tokens: Option<u64>,
    /// The number of requests in the step. Null if unknown.
    pub requests: Option<u64>,
    /// Up to 32 request ids, in the processes that report them.
    pub request_ids: Vec<String>,
    /// The number of communication kernels that were launched since the step began. Null if records were lost.
    pub collectives: Option<u64>,
}

/// Where the thread that runs the steps was last seen.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HangThread {
    /// The operating system's id of the thread.
    pub id: u32,
    /// `host_sample`, or `last_launch` where there is no later sample.
    pub source: &'static str,
    /// The timestamp of that sample or launch.
    pub seen_at_ns: u64,
    /// The thread's state in a host sample, such as `running` or `system_call`. Null if unknown.
    pub state: Option<&'static str>,
    /// The name of the system call that the thread was in, such as `futex`. Null if none is known.
    pub system_call: Option<String>,
    /// Such as `Triton compilation`, if the sample is inside a compiler.
    pub compilation: Option<&'static str>,
    /// The innermost frame outside framework code and Python's standard library, or else the innermost frame. Null
    /// without a stack.
    pub headline: Option<Frame>,
    /// The thread's stack, innermost frame first.
    pub stack: Vec<Frame>,
}

/// A launch that is not known to have finished on the GPU.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HangLaunch {
    /// The timestamp of the launch on the host.
    pub launched_at_ns: u64,
    /// The kernel's label. Null for a graph of which no kernel is known to have finished.
    pub kernel: Option<String>,
    /// The launch is a replay of a CUDA graph.
    pub via_graph: bool,
    /// The innermost frame of `stack` outside framework code, or else its innermost frame. Null without a stack.
    pub call_site: Option<Frame>,
    /// The stack that launched the kernel or captured it into the graph, or else that of the graph launch. The
    /// innermost frame comes first.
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
