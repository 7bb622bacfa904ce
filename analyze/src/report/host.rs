//! The host profile: what the threads that launch GPU work were doing.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::Frame;

/// What the host threads were doing, from samples of their stacks. Every time is an estimate: the sum of the intervals
/// that the samples stand for.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct HostProfile {
    /// The number of samples of all threads.
    pub samples: u64,
    /// Wall time, added up over the threads.
    pub time_ns: u64,
    /// The sampled threads, sorted by rank and process.
    pub threads: Vec<SampledThread>,
    /// The functions, sorted by the time in which each was the innermost Python function.
    pub functions: Vec<HostFunction>,
    #[serde(skip)]
    pub stacks: Vec<HostStack>,
}

/// The samples of one host thread.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct SampledThread {
    /// The id of the thread's process.
    pub pid: u32,
    /// The rank of that process. Null if it has none.
    pub rank: Option<u32>,
    /// The operating system's id of the thread.
    pub thread: u32,
    /// The thread's name. Null if unknown.
    pub name: Option<String>,
    #[serde(flatten)]
    pub time: HostTime,
}

/// The host samples, of all threads, in which one function was the innermost Python function.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HostFunction {
    /// The function, with the line that took the most time. It is a native frame where the stack has no Python frame,
    /// and null without a stack.
    pub frame: Option<Arc<Frame>>,
    /// The innermost frame outside framework code, in the function's stack with the most time. Null if that is `frame`
    /// itself, or if there is none.
    pub caller: Option<Arc<Frame>>,
    #[serde(flatten)]
    pub time: HostTime,
}

/// The host samples of a thread or a function.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct HostTime {
    /// The number of host samples.
    pub samples: u64,
    /// The wall time that those samples stand for, whether the thread ran or waited. It is an estimate.
    pub time_ns: u64,
    /// That time by the thread's state, longest first. The times add up to `time_ns`.
    pub states: Vec<HostState>,
}

/// The time that host threads spent in one state.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HostState {
    /// Such as `running`, `waiting for the GIL` or `in the system call futex`.
    pub state: String,
    /// The wall time in this state, estimated from samples.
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
