//! Where a report's figures come from.

use std::collections::BTreeMap;

use capture::Span;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SourceKind {
    Gpu,
    /// At least part of the data comes from the stand-in driver, and is not a measurement.
    Simulated,
    /// At least part of the data comes from another profiler's file.
    Import,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Source {
    pub kind: SourceKind,
    /// What really ran: `sample`, `trace`, both or neither.
    pub modes: Vec<&'static str>,
    /// Each thing that was switched off or went wrong, with its cause and fix.
    pub notes: Vec<String>,
    /// A collector is still writing.
    pub live: bool,
}

/// If processes differ, this describes the first one. `processes` has the environment of each process.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Environment {
    pub pping_version: Option<String>,
    /// `torch.profiler`, `Nsight Systems`, `JAX` or `Proton`.
    pub imported_from: Option<String>,
    pub host: Option<String>,
    /// With `<redacted>` for each value that is not known to be harmless.
    pub command: Vec<String>,
    /// The version of the NVIDIA kernel module.
    pub driver_version: Option<String>,
    /// The newest CUDA release that the driver runs.
    pub cuda_driver_version: Option<String>,
    /// As `cuptiGetVersion` gives it.
    pub cupti_version: Option<u32>,
    pub cupti_release: Option<String>,
    pub cupti_path: Option<String>,
    /// Versions of the engine's Python packages.
    pub packages: BTreeMap<String, String>,
    /// The settings in effect: mode, period, stacks, hardware_buffer_bytes, and the retention limits.
    pub settings: BTreeMap<String, serde_json::Value>,
}

/// Nanoseconds since 1970; of a file that states no date, on its own clock.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Interval {
    pub from_ns: u64,
    pub to_ns: u64,
}

impl From<Span> for Interval {
    fn from(span: Span) -> Self {
        Self { from_ns: span.from, to_ns: span.to }
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Window {
    /// From the first event in the report to the last. Kernels count when they were launched, samples when their buffer
    /// was read.
    pub events: Option<Interval>,
    /// The period for which the capture has individual events. Any time window within it is exact.
    pub retained_events: Option<Interval>,
    /// The period for which the capture has summaries.
    pub retained_summaries: Option<Interval>,
    /// The periods around unusually slow steps, whose individual events are kept as long as summaries.
    pub retained_spikes: Vec<Interval>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Device {
    /// The CUDA ordinal, or the next free number where processes number their GPUs differently.
    pub index: u32,
    pub name: String,
    pub compute_capability: Option<String>,
    pub sm_count: Option<u64>,
    pub uuid: Option<String>,
    /// The other attributes that the driver reports.
    pub attributes: BTreeMap<String, u64>,
    /// The peak rates calculated from the attributes, at the rated clocks. For an imported file they come from the
    /// datasheet.
    pub peaks: Option<roofline::Peaks>,
    /// NVML's readings of the whole device, four per second. Names without a unit are shares; a reading that the device
    /// lacks is null.
    pub metrics: Option<BTreeMap<&'static str, Option<Level>>>,
    /// Why there are no readings.
    pub metrics_missing: Option<String>,
}

impl Device {
    pub fn metric(&self, name: &str) -> Option<Level> {
        *self.metrics.as_ref()?.get(name)?
    }
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Level {
    pub mean: f64,
    pub min: f64,
    pub max: f64,
    pub readings: u64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Process {
    pub pid: u32,
    pub name: String,
    /// Its job in the engine, such as `api server`, `engine core` or `worker`.
    pub role: Option<String>,
    /// Among all the GPU processes of its engine or job.
    pub rank: Option<u32>,
    pub world_size: Option<u32>,
    /// Its rank in each kind of parallelism: `tp`, `pp`, `dp`, `ep`.
    pub parallel: BTreeMap<String, u32>,
    pub host: String,
    pub command: Vec<String>,
    /// Indices in `devices`.
    pub devices: Vec<u32>,
    pub modes: Vec<&'static str>,
    /// Its versions and settings.
    pub facts: BTreeMap<String, String>,
}
