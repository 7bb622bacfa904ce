//! Where a report's figures come from.

use std::collections::BTreeMap;

use capture::Span;
use schemars::JsonSchema;
use serde::Serialize;

/// Where the data comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SourceKind {
    /// pping recorded all of the data on real GPUs.
    Gpu,
    /// At least part of the data comes from the stand-in driver, and is not a measurement.
    Simulated,
    /// At least part of the data comes from another profiler's file.
    Import,
}

/// How the data was recorded.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Source {
    /// Whether the data was recorded on a GPU, simulated or imported.
    pub kind: SourceKind,
    /// The modes that really ran: `sample` (PC sampling), `trace`, both or neither.
    pub modes: Vec<&'static str>,
    /// Each thing that was switched off or went wrong, with its cause and fix.
    pub notes: Vec<String>,
    /// A collector is still writing.
    pub live: bool,
    /// How many separate runs the inputs seem to be, judged by their times and processes. Above 1, the figures mix them.
    pub runs: usize,
}

impl Source {
    /// It is also the first of the notes.
    pub fn about_runs(&self) -> Option<String> {
        (self.runs > 1).then(|| {
            format!(
                "the inputs look like {} separate runs, and these figures mix them. Pass one run, or compare two with \
                 `pping diff`",
                self.runs
            )
        })
    }
}

/// The versions and settings of the recording. If processes differ, this describes the first one. `processes` has the
/// environment of each process.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Environment {
    /// The version of pping that recorded the capture. Null for an imported file.
    pub pping_version: Option<String>,
    /// The profiler that wrote an imported file: `torch.profiler`, `Nsight Systems`, `JAX` or `Proton`. Null for
    /// pping's own recordings.
    pub imported_from: Option<String>,
    /// The name of the machine. Null if unknown.
    pub host: Option<String>,
    /// The profiled command line, with `<redacted>` for each value that is not known to be harmless.
    pub command: Vec<String>,
    /// The version of the NVIDIA kernel module. Null if unknown.
    pub driver_version: Option<String>,
    /// The newest CUDA release that the driver runs. Null if unknown.
    pub cuda_driver_version: Option<String>,
    /// CUPTI's version as `cuptiGetVersion` gives it. Null if unknown.
    pub cupti_version: Option<u32>,
    /// The release that `cupti_version` stands for, such as `13.0.1`. Null if unknown.
    pub cupti_release: Option<String>,
    /// The path of the CUPTI library that was loaded. Null if unknown.
    pub cupti_path: Option<String>,
    /// Versions of the engine's Python packages.
    pub packages: BTreeMap<String, String>,
    /// The settings in effect: mode, period, stacks, hardware_buffer_bytes, and the retention limits.
    pub settings: BTreeMap<String, serde_json::Value>,
}

/// A period between two timestamps. They are nanoseconds since 1970, or on an imported file's own clock if it states no
/// date.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Interval {
    /// The timestamp at which the period begins.
    pub from_ns: u64,
    /// The timestamp at which the period ends.
    pub to_ns: u64,
}

impl From<Span> for Interval {
    fn from(span: Span) -> Self {
        Self { from_ns: span.from, to_ns: span.to }
    }
}

/// The period that a report covers, and the periods for which its inputs have data.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Window {
    /// From the first event in the report to the last. Kernels count when they were launched, samples when their buffer
    /// was read. Null without events.
    pub events: Option<Interval>,
    /// The period for which the capture has individual events. Any time window within it is exact. Null if it has none.
    pub retained_events: Option<Interval>,
    /// The period for which the capture has summaries. Null if it has none.
    pub retained_summaries: Option<Interval>,
    /// The periods around unusually slow steps, whose individual events are kept as long as summaries.
    pub retained_spikes: Vec<Interval>,
}

/// A GPU.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Device {
    /// The CUDA ordinal, or the next free number where processes number their GPUs differently.
    pub index: u32,
    /// The GPU's model, such as `NVIDIA H100 80GB HBM3`.
    pub name: String,
    /// The compute capability, such as `9.0`. Null if unknown.
    pub compute_capability: Option<String>,
    /// The number of streaming multiprocessors (SMs). Null if unknown.
    pub sm_count: Option<u64>,
    /// The GPU's UUID. Null if unknown.
    pub uuid: Option<String>,
    /// The other attributes that the driver reports.
    pub attributes: BTreeMap<String, u64>,
    /// The peak rates calculated from the attributes, at the rated clocks. For an imported file without clock rates
    /// they come from the datasheet.
    pub peaks: Option<roofline::Peaks>,
    /// NVML's readings of the whole device, four per second. Names without a unit are shares; a reading that the device
    /// lacks is null. The whole field is null if there are no readings.
    pub metrics: Option<BTreeMap<&'static str, Option<Level>>>,
    /// Why there are no readings. Null if there are some, and usually for an imported file.
    pub metrics_missing: Option<String>,
}

impl Device {
    pub fn metric(&self, name: &str) -> Option<Level> {
        *self.metrics.as_ref()?.get(name)?
    }
}

/// The readings of one NVML metric in the time window. The metric's name gives the unit.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Level {
    /// The mean of the readings.
    pub mean: f64,
    /// The lowest reading.
    pub min: f64,
    /// The highest reading.
    pub max: f64,
    /// The number of readings.
    pub readings: u64,
}

/// A profiled process.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Process {
    /// The process id.
    pub pid: u32,
    /// The name of the process, such as `VLLM::Worker_TP0`.
    pub name: String,
    /// Its job in the engine, such as `api server`, `engine core` or `worker`. Null if unknown.
    pub role: Option<String>,
    /// Its rank among all the GPU processes of its engine or job. Null if it has none.
    pub rank: Option<u32>,
    /// The number of ranks in its engine or job. Null if unknown.
    pub world_size: Option<u32>,
    /// Its rank in each kind of parallelism: `tp`, `pp`, `dp`, `ep`.
    pub parallel: BTreeMap<String, u32>,
    /// The name of its machine. Empty if unknown.
    pub host: String,
    /// Its command line, with `<redacted>` for each value that is not known to be harmless.
    pub command: Vec<String>,
    /// The `index` of each GPU that it uses.
    pub devices: Vec<u32>,
    /// The modes that really ran in it: `sample` (PC sampling), `trace`, both or neither.
    pub modes: Vec<&'static str>,
    /// Its versions and settings.
    pub facts: BTreeMap<String, String>,
}
