//! Who held the device's memory.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Frame, Place};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Memory {
    pub device: u32,
    /// Null where the figures are NVML's.
    pub pid: Option<u32>,
    pub rank: Option<u32>,
    /// `allocations` of one process, or where none were recorded `nvml`, which reads the whole device.
    pub source: &'static str,
    pub peak_bytes: u64,
    pub peak_at_ns: Option<u64>,
    /// The highest level in each of up to 100 equal intervals of the individual events that were read, where it is
    /// known.
    pub over_time: Vec<MemoryLevel>,
    /// Sorted by the memory that each call site held at the peak.
    pub sites: Vec<MemorySite>,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct MemoryLevel {
    pub time_ns: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct MemorySite {
    pub site: Option<Place>,
    /// Innermost first.
    pub frames: Vec<Arc<Frame>>,
    pub at_peak_bytes: u64,
    /// The allocations, like the allocated and freed bytes, are counted within the time window.
    pub allocations: u64,
    pub allocated_bytes: u64,
    /// The bytes that were freed of what this site allocated at any time.
    pub freed_bytes: u64,
    /// The time from this site's first allocation to its last, as a share of the time in which the process launched
    /// work after start-up.
    pub active_share: Option<f64>,
}
