//! The report: the document that `pping report --json` prints and `report.json` holds.
//!
//! The comments on these types are the descriptions in `pping schema`.

mod budget;
mod call_site;
mod causes;
mod code;
mod collectives;
mod energy;
mod frame;
mod hang;
mod host;
mod idle;
mod kernel;
mod memory;
mod operator;
mod provenance;
mod steps;
mod timeline;

use std::collections::BTreeMap;

pub use budget::*;
pub use call_site::*;
pub use causes::*;
pub use code::*;
pub use collectives::*;
pub use energy::*;
pub use frame::*;
pub use hang::*;
pub use host::*;
pub use idle::*;
pub use kernel::*;
pub use memory::*;
pub use operator::*;
pub use provenance::*;
pub use roofline::{Bound, Limiter, Occupancy, Roofline};
use schemars::JsonSchema;
use serde::Serialize;
pub use steps::*;
pub use timeline::*;

pub const SCHEMA: &str = "pping.report/1";

/// Samples by CUPTI's reason, without its prefix. Reasons with no samples are left out.
pub type Stalls = BTreeMap<String, u64>;

/// Where the GPU's time went, and why. Times are in nanoseconds and shares run from 0 to 1. Timestamps count from 1970,
/// or use an imported file's own clock if it states no date. What was not measured is null. Ranked lists start with the
/// largest item.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Report {
    /// The name and version of this format.
    #[schemars(extend("const" = SCHEMA))]
    pub schema: &'static str,
    /// Whether the data was measured, simulated or imported, and what went wrong while it was recorded.
    pub source: Source,
    /// The versions and settings with which the data was recorded.
    pub environment: Environment,
    /// The period that this report covers, and the periods that the capture still has.
    pub window: Window,
    /// The GPUs, sorted by `index`.
    pub devices: Vec<Device>,
    /// The profiled processes.
    pub processes: Vec<Process>,
    /// The engine's steps. Null if it marked none.
    pub steps: Option<Steps>,
    /// The energy that the GPUs used. Null if no GPU's energy counter was read.
    pub energy: Option<EnergyUse>,
    /// The intervals that were asked for with `--capture-range`, `--steps` or `pping ctl`, in order.
    pub capture_ranges: Vec<CaptureRange>,
    /// NVTX ranges and annotations in which kernels were launched.
    pub ranges: Vec<AnnotatedRange>,
    /// Where the wall time went. Null without individual events that have GPU times.
    pub timeline: Option<Timeline>,
    /// Device memory use. There is one row for each process and GPU whose allocations were recorded, and one row from
    /// NVML for each other GPU.
    pub memory: Vec<Memory>,
    /// The totals of all kernels in the time window, including those that `--kernel` or `--top` omit.
    pub totals: Totals,
    /// One row for each kernel name, with the largest `share` first.
    pub kernels: Vec<Kernel>,
    /// Copies and memsets, by kind. Empty without tracing.
    pub transfers: Vec<Transfer>,
    /// What the host threads were doing, from samples of their stacks. Only with `--host`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<HostProfile>,
    /// The rows of `--by`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<Group>>,
    /// The rows of `--by position`, which are calculated from individual events.
    #[serde(skip)]
    pub positions: Vec<Group>,
    /// The roots of `--tree`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tree: Option<Vec<TreeNode>>,
    /// The times in which an engine made no progress. Ongoing hangs come first, and then the latest.
    pub hangs: Vec<Hang>,
    // A collector replaces `hangs` and `findings` in its file as one piece, so nothing may come between them.
    /// The problems that were detected. They are sorted by estimated cost, after any `stuck_step` that the engine has
    /// not recovered from.
    pub findings: Vec<Finding>,
    /// The estimated cost of all findings together. Null unless a finding has an estimated share.
    pub findings_explain: Option<Explained>,
    /// The data that could not be recorded.
    pub loss: Loss,
    /// What profiling cost the engine.
    pub overhead: Overhead,
}

/// The totals of all selected kernels, on all GPUs.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Totals {
    /// The number of distinct kernel names.
    pub kernels: usize,
    /// The number of kernel launches. Each kernel of a graph counts once for each replay.
    pub launches: u64,
    /// The number of those launches that have a GPU time.
    pub timed_launches: u64,
    /// Every `share` is of samples and not of kernel time, because most launches have no time.
    pub shares_are_of_samples: bool,
    /// The sum of the kernels' durations. Kernels that overlap, or run on several GPUs, each count in full. Null if no
    /// launch was timed.
    pub time_ns: Option<u64>,
    /// The sum of the kernels' exclusive times, in which overlap between kernels on one stream counts once. Null if no
    /// launch was timed.
    pub own_time_ns: Option<u64>,
    /// The part of `own_time_ns` that is estimated from graph replays that were timed as a whole.
    pub estimated_time_ns: u64,
    /// The number of PC samples: the sum of `stalls`. Null without PC sampling.
    pub samples: Option<u64>,
    /// The PC samples by CUPTI's stall reason, including `selected` and `not_selected`. Null without PC sampling.
    pub stalls: Option<Stalls>,
    /// The shares of the samples in which a warp issued, was ready or was stalled. Null without samples.
    pub warp_states: Option<WarpStates>,
    /// The stalled samples, by kind.
    pub stall_families: Vec<StallFamily>,
    /// The share of the samples that were taken in a cycle when the warp's scheduler issued an instruction. Null
    /// without CUPTI's `_not_issued` counts.
    pub issue_slot_use: Option<f64>,
    /// Replays of unknown graphs that were timed as a whole, as Nsight Systems does by default. Each replay counts as
    /// one launch, and its kernels have no rows. Null if there are none.
    pub whole_graphs: Option<Work>,
    /// The number of PC samples in the driver's own kernels, which have no row. Null without PC sampling.
    pub driver_samples: Option<u64>,
}

impl Totals {
    /// Whether kernels start so early that their durations say too much about what they cost.
    pub fn kernels_start_early(&self) -> bool {
        overlap_matters(self.time_ns, self.own_time_ns)
    }

    /// A part's share of the kernels' own time, or of samples where nothing was timed.
    pub(crate) fn share_of(&self, own_time_ns: Option<u64>, samples: Option<u64>) -> Option<f64> {
        let (part, whole) =
            if !self.shares_are_of_samples { (own_time_ns?, self.own_time_ns?) } else { (samples?, self.samples?) };
        (whole > 0).then(|| part as f64 / whole as f64)
    }
}

/// A problem that was detected, with its evidence, advice and estimated cost.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Finding {
    /// The rule's name, which is also the name of its section in the thresholds file.
    pub id: &'static str,
    /// A short phrase for people to read. Programs should match on `id`.
    pub title: &'static str,
    /// A `name` in `kernels`; null for a finding about a device or the recording.
    pub kernel: Option<String>,
    /// What was measured, or read from the code.
    pub fact: String,
    /// What follows from the fact.
    pub inference: String,
    /// What to try in order to fix the problem.
    pub advice: String,
    /// An estimated upper bound on the GPU time that the problem costs. Findings about one kernel may overlap. Null if
    /// there is no estimate as a time.
    pub at_stake_ns: Option<u64>,
    /// The estimated cost as a share, which also exists without times. Findings are ranked by it. Null if there is no
    /// estimate.
    pub at_stake_share: Option<f64>,
    /// What `at_stake_share` is a share of. It is the same for all findings that have a share, and null for the others.
    pub at_stake_of: Option<ShareBase>,
    /// The estimated cost for one step on one rank. Null if the cost cannot be assigned to steps.
    pub at_stake_per_step_ns: Option<u64>,
    /// The phase of the steps that `at_stake_per_step_ns` is about. Null unless they all have the same phase.
    pub phase: Option<&'static str>,
    /// The source file of the strongest evidence. Null if the finding points to no source.
    pub file: Option<String>,
    /// The line number in `file`. Null if it is unknown.
    pub line: Option<u32>,
    /// The `pc` of each instruction that shows the problem, strongest evidence first.
    pub pcs: Vec<u64>,
    /// The names of the kernels that a finding about several is about.
    #[serde(skip)]
    pub covers: Vec<String>,
    /// The `ncu_command` of the finding's kernel.
    pub ncu_command: Option<String>,
}

/// The total that the costs of findings are shares of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ShareBase {
    /// The wall time, added up over all GPUs.
    WallTime,
    /// The exclusive time of all kernels, where the wall time is unknown or simulated.
    KernelTime,
    /// All PC samples, where most kernels were not timed.
    Samples,
}

impl ShareBase {
    pub fn words(self) -> &'static str {
        match self {
            Self::WallTime => "wall time",
            Self::KernelTime => "kernel time",
            Self::Samples => "samples",
        }
    }
}

/// An estimate of the total cost of all findings. Time that several findings may describe counts once.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Explained {
    /// The total cost as a time. Null if `of` is `samples`.
    pub time_ns: Option<u64>,
    /// The total cost as a share, at most 1.
    pub share: f64,
    /// What `share` is a share of.
    pub of: ShareBase,
}

/// The PC samples of a group of related stall reasons.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct StallFamily {
    /// `memory`, `shared memory`, `arithmetic`, `synchronization`, `control` or `other`.
    pub family: &'static str,
    /// The number of samples: the sum over `reasons`.
    pub samples: u64,
    /// The stall reasons of this group that have samples, with the most samples first.
    pub reasons: Vec<StallReason>,
}

/// One reason why warps could not issue an instruction.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct StallReason {
    /// CUPTI's name for the reason without its prefix, such as `long_scoreboard`.
    pub reason: String,
    /// The number of PC samples with this reason.
    pub samples: u64,
    /// The reason in plain words. Null for a reason that this release does not know.
    pub meaning: Option<&'static str>,
}

/// The shares of the PC samples in each state of a warp. They add up to 1.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct WarpStates {
    /// The warp issued an instruction (`selected`).
    pub issued: f64,
    /// The warp was ready to issue, but another warp was chosen (`not_selected`).
    pub ready: f64,
    /// The warp was stalled.
    pub stalled: f64,
}

/// The copies or memsets of one kind, on all GPUs.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Transfer {
    /// Such as `host to device` or `memset`.
    pub kind: &'static str,
    /// The number of copies or memsets.
    pub count: u64,
    /// The total bytes that they copied or set.
    pub bytes: u64,
    /// The sum of their durations on the GPU. Null if none was timed.
    pub time_ns: Option<u64>,
}

/// The figures of a part of the whole: a group, or a node of the tree.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Figures {
    /// The share of all kernels' exclusive time, or of all samples if `totals.shares_are_of_samples` is true. With
    /// `--by position`, the share of the time of all rows; in the tree of `--host`, of the threads' wall time. Null if
    /// this row has no such figure.
    pub share: Option<f64>,
    /// The number of kernel launches. Null for a source line, a stall reason, and in the tree of `--host`.
    pub launches: Option<u64>,
    /// The sum of the kernels' durations; null if none was timed. In the tree of `--host`, the threads' wall time.
    pub time_ns: Option<u64>,
    /// The sum of the kernels' exclusive times; null if none was timed. In the tree of `--host`, the same as `time_ns`.
    pub own_time_ns: Option<u64>,
    /// The number of PC samples; null without PC sampling, and with `--by position`. In the tree of `--host`, the
    /// number of host samples.
    pub samples: Option<u64>,
    /// Some samples were divided in proportion to time, or some time in proportion to samples.
    pub estimated: bool,
    /// Some of the time is estimated from graph replays that were timed as a whole, or from host samples.
    pub time_estimated: bool,
}

/// A row of `--by`: the kernels that have the same class, module, operator, call site or other property.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Group {
    /// What the row's kernels have in common, such as a class or a module path. Two rows may have the same label.
    pub label: String,
    /// More about the row, such as the module of a call site, the class of a module, the text of a line, the cubin of a
    /// shape, or the size of an operator. Null if there is nothing to add.
    pub detail: Option<String>,
    /// The labels of the kernels in the group.
    pub kernels: Vec<String>,
    #[serde(flatten)]
    pub figures: Figures,
    /// Only in `--by position`.
    #[serde(flatten)]
    pub position: Option<GraphPosition>,
    /// The PC samples by stall reason, of only those samples that are known to belong to this group. Null if that is
    /// not known for any.
    pub stalls: Option<Stalls>,
    /// Only with `--by operator`.
    #[serde(flatten)]
    pub operator: Option<OperatorFigures>,
}

/// A node of `--tree`. Its figures include those of its children.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct TreeNode {
    /// `python`, `native`, `graph`, `unknown`, `kernel` or `stall`; with `--host` also `thread` and `state`.
    pub kind: &'static str,
    /// The name of the frame, kernel, stall reason, thread or state, for people to read.
    pub label: String,
    #[serde(flatten)]
    pub figures: Figures,
    /// The nodes below this one, with the most time first.
    pub children: Vec<TreeNode>,
}

/// Counts of the data that could not be recorded.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Loss {
    /// Launch and trace records that were dropped by CUPTI, or because the buffer to the collector was full.
    pub records: u64,
    /// Launches that have no record with a GPU time, for any reason. In an import, a graph's replay counts as one.
    pub launches: u64,
    /// PC samples that were dropped by the hardware, or because the buffer to the collector was full.
    pub samples: u64,
    /// Launches whose stack could not be recorded.
    pub stacks: u64,
    /// Loads of cubins that were not copied, so that their kernels have no SASS or lines.
    pub cubins: u64,
    /// Kernel executions whose launch was not seen, so that they have no call site.
    pub unmatched_kernels: u64,
    /// More was lost than could be counted. `source.notes` says what.
    pub is_lower_bound: bool,
}

/// What profiling cost the engine on the host. Times and counts are added up over all processes.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Overhead {
    /// Time for which the engine's threads were blocked while PC samples were read, when modules or contexts changed.
    /// Null for imported files.
    pub engine_wait_ns: Option<u64>,
    /// How often a PC sample buffer was read (drained), in all processes. Null, like the other figures about drains, if
    /// that was not measured.
    pub drains: Option<u64>,
    /// The time that CUPTI took for those reads of the PC sample buffer. It probably delays launches during that time.
    pub drain_ns: Option<u64>,
    /// Time for which reads of the PC sample buffer were seen to block the engine's threads, for half a millisecond or
    /// more at once.
    pub pause_ns: Option<u64>,
    /// Time that the engine's threads spent in the profiler's callbacks. Null if the cost was not measured, as in an
    /// imported file.
    pub callback_ns: Option<u64>,
    /// Time that the engine's threads spent launching graphs whose nodes were traced. It includes the driver's own
    /// work. Null if the cost was not measured.
    pub graph_launch_ns: Option<u64>,
    /// The profiler's measured cost as a share of the wall time in which the engine worked, for the process where that
    /// is highest. What CUPTI adds on the GPU and to individual launches cannot be measured, and is not included. Null
    /// if the cost was not measured.
    pub share: Option<f64>,
    /// Samples of host threads that were dropped because the stack changed while it was read. Null if no host thread
    /// was sampled.
    pub torn_host_samples: Option<u64>,
    /// Samples of host threads that were dropped because the buffer to the collector was full. Null if no host thread
    /// was sampled.
    pub lost_host_samples: Option<u64>,
}

impl Report {
    /// The JSON Schema of what is written, in which a field that may be null is still required.
    pub fn json_schema() -> schemars::Schema {
        schemars::generate::SchemaSettings::draft2020_12()
            .for_serialize()
            .into_generator()
            .into_root_schema_for::<Self>()
    }

    pub fn kernel(&self, name: &str) -> Option<&Kernel> {
        self.kernels.iter().find(|kernel| kernel.name == name)
    }

    pub fn findings_about(&self, kernel: &Kernel) -> Vec<&Finding> {
        self.findings.iter().filter(|finding| finding.kernel.as_ref() == Some(&kernel.name)).collect()
    }

    /// Each model once, such as `2 x NVIDIA H100`.
    pub fn gpu_models(&self) -> Vec<String> {
        let mut counts = BTreeMap::<&str, usize>::new();
        self.devices.iter().for_each(|device| *counts.entry(&device.name).or_default() += 1);
        let words = |(name, count): (&str, usize)| if count > 1 { format!("{count} x {name}") } else { name.into() };
        counts.into_iter().map(words).collect()
    }

    /// Cuts every ranked list to its first `top` entries.
    pub fn keep_top(&mut self, top: usize) {
        self.kernels.truncate(top);
        self.findings.truncate(top);
        self.ranges.truncate(top);
        if let Some(steps) = &mut self.steps {
            steps.by_tokens.truncate(top);
            steps.slow.truncate(top);
            steps.each.drain(..steps.each.len().saturating_sub(top));
        }
        self.timeline.iter_mut().for_each(|timeline| timeline.keep_top(top));
        self.host.iter_mut().for_each(|host| host.functions.truncate(top));
        self.groups.iter_mut().for_each(|groups| groups.truncate(top));
        for kernel in &mut self.kernels {
            kernel.instructions.truncate(top);
            kernel.lines.truncate(top);
            kernel.call_sites.truncate(top);
            kernel.variants.truncate(top);
        }
    }
}
