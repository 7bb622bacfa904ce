//! Why the GPU idled, and what the host did meanwhile.

use schemars::JsonSchema;
use serde::Serialize;

/// Why the GPUs were idle. Times and counts are added up over all GPUs and processes.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Idle {
    /// The idle time by cause, longest first. The times add up to the idle time.
    pub causes: Vec<IdleCause>,
    /// What the launching thread ran while the GPU waited for it: the causes `host_late` and `synchronization`.
    pub host_code: Vec<HostCode>,
    /// The calls in which the host waited for the GPU, sorted by the idle time that followed.
    pub synchronizations: Vec<Synchronization>,
    /// The number of gaps under a millisecond before an operation that was launched by itself, outside a graph. Only
    /// gaps with `host_late` or `launch_latency` time count.
    pub launch_gaps: u64,
    /// The time of those gaps that is attributed to `host_late` and `launch_latency`.
    pub launch_gaps_ns: u64,
}

/// The idle time within the steps of one phase.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PhaseIdle {
    /// `prefill`, `decode`, `mixed` or `other`.
    pub phase: &'static str,
    /// The number of steps that the timeline covers, counted separately for each rank.
    pub steps: u64,
    /// The wall time of those steps that the timeline covers, busy or idle, added up over all ranks.
    pub wall_ns: u64,
    #[serde(flatten)]
    pub idle: Idle,
}

/// Why a GPU was idle between two operations, which are kernels, copies or memsets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum GapCause {
    /// The next operation had not been launched yet.
    HostLate,
    /// The next operation had not been launched yet, right after the host had waited for the GPU to finish.
    Synchronization,
    /// The next operation had been launched, and waited for work on another stream.
    StreamWait,
    /// The next operation had been launched, and had not yet reached the GPU.
    LaunchLatency,
    /// Between the nodes of one graph.
    GraphNodes,
    /// The engine was in no step: it waited for requests.
    BetweenSteps,
    /// Another recorded process was using the GPU.
    OtherProcess,
    /// The next operation's launch was not recorded or was much earlier, or the host's and the GPU's clocks differ too
    /// much to tell.
    Unexplained,
}

/// The idle time that has one cause.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct IdleCause {
    /// Why the GPU was idle.
    pub cause: GapCause,
    /// The total idle time with this cause.
    pub time_ns: u64,
    /// The number of gaps that this cause contributes to.
    pub gaps: u64,
}

/// A piece of the host's code.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
pub struct Place {
    /// Such as `cudaGraphLaunch`, `scheduler` or `_to_list (gpu_model_runner.py:5474)`.
    pub name: String,
    /// `call`, `component`, `python`, `native`, `operator`, `range`, `between` two launches' call sites, or
    /// `sampled`: what samples of the thread showed in a long gap. The time of that is an estimate.
    pub kind: &'static str,
    /// The source file. Null if unknown, or if this is not a place in source code.
    pub file: Option<String>,
    /// The line number in `file`. Null if unknown.
    pub line: Option<u32>,
}

/// Host code that ran while the GPU was idle and waited for the host.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HostCode {
    #[serde(flatten)]
    pub place: Place,
    /// The GPU's idle time during which the launching thread ran this code.
    pub time_ns: u64,
}

/// The calls from one place in which the host waited for the GPU.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Synchronization {
    /// The CUDA function, such as `cudaStreamSynchronize`, or a copy that blocks.
    pub call: String,
    /// The host code that made the calls. Null if unknown.
    pub site: Option<Place>,
    /// The number of waits. A blocking copy and the synchronization right after it count as one.
    pub count: u64,
    /// The total time for which the host was blocked.
    pub wait_ns: u64,
    /// The total GPU idle time that came right after these waits.
    pub idle_ns: u64,
    /// The part of `idle_ns` that the host could have avoided by working ahead: for each gap, at most the time it was
    /// blocked.
    pub avoidable_ns: u64,
}

impl HostCode {
    pub fn is_estimated(&self) -> bool {
        self.place.kind == "sampled"
    }

    /// Such as `scheduler 0.17 ms`, given that time.
    pub fn with_time(&self, time: &str) -> String {
        format!("{}{} {time}", self.place.name, if self.is_estimated() { " about" } else { "" })
    }
}

impl Idle {
    pub(crate) fn time_of(&self, cause: GapCause) -> u64 {
        self.causes.iter().find(|row| row.cause == cause).map_or(0, |row| row.time_ns)
    }

    /// The time that `host_code` explains, as far as it is known.
    pub fn waiting_for_host_ns(&self) -> u64 {
        self.time_of(GapCause::HostLate).saturating_add(self.time_of(GapCause::Synchronization))
    }
}

impl GapCause {
    pub fn words(self) -> &'static str {
        match self {
            Self::HostLate => "waiting for the host",
            Self::Synchronization => "after a synchronization",
            Self::StreamWait => "waiting for another stream",
            Self::LaunchLatency => "launch latency",
            Self::GraphNodes => "between graph nodes",
            Self::BetweenSteps => "waiting for requests",
            Self::OtherProcess => "another process",
            Self::Unexplained => "unexplained",
        }
    }
}

impl Synchronization {
    /// The site's name, or else the call's.
    pub fn label(&self) -> &str {
        self.site.as_ref().map_or(&self.call, |site| &site.name)
    }
}
