//! What a slow step's time went to.

use schemars::JsonSchema;
use serde::Serialize;

use crate::units::duration;

/// What a part of a slow step's time was spent on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CauseKind {
    /// Python's garbage collection.
    GarbageCollection,
    /// Compilation of kernels by Triton, torch.compile or another compiler, including autotuning.
    Compilation,
    /// Loading of a CUDA module or a Python module.
    ModuleLoading,
    /// The capture of a CUDA graph.
    GraphCapture,
    /// Allocating or freeing memory through CUDA.
    DeviceAllocation,
    /// Any other call of CUDA.
    CudaCall,
    /// The cgroup had used up its CPU quota.
    CpuThrottling,
    /// The thread was ready to run, but waited for a CPU core.
    WaitingForCore,
    /// The whole process was stopped or frozen.
    Stopped,
    /// Waiting for a mutex, a condition, a queue, or another thread's end.
    Lock,
    /// Waiting for Python's global interpreter lock.
    Gil,
    /// Waiting for a file, a pipe or a socket.
    Io,
    /// The thread slept.
    Sleep,
    /// Starting a child process, or waiting for one.
    ChildProcess,
    /// The thread waited on a page fault.
    PageFault,
    /// Any other system call.
    SystemCall,
    /// The host ran this Python function, or native code under it.
    Python,
    /// The host ran code without Python frames.
    HostCode,
    /// The GPU worked, or the host waited for it.
    Gpu,
    /// Collectives ran, and may have waited for other ranks.
    Communication,
    /// Reading the PC sample buffer blocked the engine's thread.
    Profiler,
    /// No sample or recorded call explains this time.
    Unknown,
}

/// One part of a slow step's wall time.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct StepCause {
    /// What the time was spent on.
    pub kind: CauseKind,
    /// Such as `garbage collection (generation 2) in schedule (scheduler.py:310)`.
    pub name: String,
    /// The time that this cause took in the step.
    pub time_ns: u64,
    /// The time is from samples, or was scaled down to the time in which the GPU idled.
    pub estimated: bool,
    /// The source file of the function in `name`. Null if unknown, or if `name` has no function.
    pub file: Option<String>,
    /// The line in `file` that took the most time. Null if unknown.
    pub line: Option<u32>,
}

impl CauseKind {
    /// Whether it tells what the host did.
    pub fn is_on_host(self) -> bool {
        !matches!(self, Self::Gpu | Self::Communication | Self::Profiler | Self::Unknown)
    }
}

impl StepCause {
    /// Such as `about 1.2 s of Triton compilation of add_kernel in forward (model.py:12)`.
    pub fn words(&self) -> String {
        let about = if self.estimated { "about " } else { "" };
        let link = if matches!(self.kind, CauseKind::Python | CauseKind::HostCode) { "in" } else { "of" };
        format!("{about}{} {link} {}", duration(self.time_ns), self.name)
    }
}
