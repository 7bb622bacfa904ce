//! Who held the device's memory.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Frame, Place};

/// The device memory that one process used on one GPU, or that was used on the whole GPU.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Memory {
    /// An `index` in the report's devices.
    pub device: u32,
    /// The process id. Null where the figures are NVML's.
    pub pid: Option<u32>,
    /// The rank of the process. Null if it has none, and where the figures are NVML's.
    pub rank: Option<u32>,
    /// `allocations` of one process, or where none were recorded `nvml`, which reads the whole device.
    pub source: &'static str,
    /// The most memory that was in use at one time.
    pub peak_bytes: u64,
    /// The timestamp of that peak. Null if NVML's reading of it is not among the individual events that were read.
    pub peak_at_ns: Option<u64>,
    /// The highest memory use in each of up to 100 equal intervals. It covers only the individual events that were
    /// read.
    pub over_time: Vec<MemoryLevel>,
    /// The stacks that allocated memory, sorted by what each held at the peak. Empty where the figures are NVML's.
    pub sites: Vec<MemorySite>,
}

/// The device memory in use during one interval.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct MemoryLevel {
    /// The timestamp at which the interval begins.
    pub time_ns: u64,
    /// The most memory that was in use in the interval.
    pub bytes: u64,
}

/// The device memory that was allocated from one host stack.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct MemorySite {
    /// The innermost frame outside framework code, or else the innermost frame. Null without a stack.
    pub site: Option<Place>,
    /// The host stack, innermost frame first.
    pub frames: Vec<Arc<Frame>>,
    /// The memory from this stack that was still allocated at the process's peak.
    pub at_peak_bytes: u64,
    /// The number of allocations within the time window.
    pub allocations: u64,
    /// The total size of those allocations.
    pub allocated_bytes: u64,
    /// The bytes that were freed within the time window, of what this stack allocated at any time.
    pub freed_bytes: u64,
    /// The time from this site's first allocation to its last, as a share of the time in which the process launched
    /// work after start-up.
    pub active_share: Option<f64>,
}
