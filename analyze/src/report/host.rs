//! The host profile: what the threads that launch GPU work were doing.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::Frame;

/// Every time is an estimate: the sum of the intervals that the samples stand for.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct HostProfile {
    pub samples: u64,
    /// Wall time, added up over the threads.
    pub time_ns: u64,
    pub threads: Vec<SampledThread>,
    /// Sorted by the time in which each function was the innermost Python function.
    pub functions: Vec<HostFunction>,
    #[serde(skip)]
    pub stacks: Vec<HostStack>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct SampledThread {
    pub pid: u32,
    pub rank: Option<u32>,
    pub thread: u32,
    pub name: Option<String>,
    #[serde(flatten)]
    pub time: HostTime,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HostFunction {
    /// With the line that took the most time. A native frame where there is no Python one; null without any frame.
    pub frame: Option<Arc<Frame>>,
    /// The first frame outside framework code, in its stack with the most time, if that is another one.
    pub caller: Option<Arc<Frame>>,
    #[serde(flatten)]
    pub time: HostTime,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct HostTime {
    pub samples: u64,
    pub time_ns: u64,
    /// The times of the states add up to `time_ns`.
    pub states: Vec<HostState>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HostState {
    /// Such as `running`, `waiting for the GIL` or `in the system call futex`.
    pub state: String,
    pub time_ns: u64,
}

/// The samples of one thread that have the same frames and the same state.
#[derive(Clone, Debug)]
pub struct HostStack {
    /// Such as `rank 0, MainThread (41)`.
    pub thread: Arc<str>,
    /// Innermost first.
    pub frames: Vec<Arc<Frame>>,
    pub state: String,
    pub samples: u64,
    pub time_ns: u64,
}

impl SampledThread {
    pub fn label(&self) -> String {
        let owner = self.rank.map_or_else(|| format!("pid {}", self.pid), |rank| format!("rank {rank}"));
        format!("{owner}, {} ({})", self.name.as_deref().unwrap_or("thread"), self.thread)
    }
}
