//! Why the GPU idled, and what the host did meanwhile.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Idle {
    /// The times of the causes add up to the idle time.
    pub causes: Vec<IdleCause>,
    /// What the launching thread ran while the GPU waited for it: the causes `host_late` and `synchronization`.
    pub host_code: Vec<HostCode>,
    /// Where the host waited for the GPU, by the idle time that followed.
    pub synchronizations: Vec<Synchronization>,
    /// Gaps under a millisecond before an operation that was launched by itself, outside a graph.
    pub launch_gaps: u64,
    /// The time of those gaps that is attributed to `host_late` and `launch_latency`.
    pub launch_gaps_ns: u64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PhaseIdle {
    pub phase: &'static str,
    /// The number of steps that the timeline covers, counted separately for each rank.
    pub steps: u64,
    pub wall_ns: u64,
    #[serde(flatten)]
    pub idle: Idle,
}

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
    /// The next operation's launch was not recorded, or was much earlier.
    Unexplained,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct IdleCause {
    pub cause: GapCause,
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
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HostCode {
    #[serde(flatten)]
    pub place: Place,
    pub time_ns: u64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Synchronization {
    /// Such as `cudaStreamSynchronize`, or a copy that blocks.
    pub call: String,
    pub site: Option<Place>,
    pub count: u64,
    /// How long the host was blocked.
    pub wait_ns: u64,
    /// The idle time that came right after.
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
