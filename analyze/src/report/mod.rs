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

/// Where the GPU's time went, and why. Times are in nanoseconds and shares run from 0 to 1. What was not measured is
/// null. Lists are sorted hottest first.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Report {
    #[schemars(extend("const" = SCHEMA))]
    pub schema: &'static str,
    pub source: Source,
    pub environment: Environment,
    pub window: Window,
    pub devices: Vec<Device>,
    pub processes: Vec<Process>,
    /// The engine's steps. Null if it marked none.
    pub steps: Option<Steps>,
    /// Null if no GPU's energy counter was read.
    pub energy: Option<EnergyUse>,
    /// The intervals that were asked for with `--capture-range`, `--steps` or `pping ctl`, in order.
    pub capture_ranges: Vec<CaptureRange>,
    /// NVTX ranges and annotations in which kernels were launched.
    pub ranges: Vec<AnnotatedRange>,
    /// Where the wall time went. Null without timed events.
    pub timeline: Option<Timeline>,
    /// Device memory, for each process and device whose allocations were recorded; else NVML's, for each device.
    pub memory: Vec<Memory>,
    /// Over all kernels of the window, including those that `--kernel` or `--top` omit.
    pub totals: Totals,
    /// One row for each name.
    pub kernels: Vec<Kernel>,
    /// Copies and memsets, by kind. Empty without tracing.
    pub transfers: Vec<Transfer>,
    /// Only with `--host`.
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
    /// Sorted by estimated cost, after any `stuck_step` that the engine has not recovered from.
    pub findings: Vec<Finding>,
    /// Null unless a finding has an estimated share.
    pub findings_explain: Option<Explained>,
    pub loss: Loss,
    pub overhead: Overhead,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Totals {
    /// Distinct kernel names.
    pub kernels: usize,
    pub launches: u64,
    pub timed_launches: u64,
    /// Every `share` is of samples and not of kernel time, because most launches have no time.
    pub shares_are_of_samples: bool,
    /// The sum of the kernels' durations. Kernels that overlap, or run on several GPUs, each count in full.
    pub time_ns: Option<u64>,
    /// The sum of the kernels' exclusive times, in which overlap between kernels on one stream counts once.
    pub own_time_ns: Option<u64>,
    /// The part of `own_time_ns` that is estimated from graph replays that were timed as a whole.
    pub estimated_time_ns: u64,
    pub samples: Option<u64>,
    pub stalls: Option<Stalls>,
    pub warp_states: Option<WarpStates>,
    /// The stalled samples, by kind.
    pub stall_families: Vec<StallFamily>,
    /// The share of the samples that were taken in a cycle when the warp's scheduler issued an instruction.
    pub issue_slot_use: Option<f64>,
    /// Replays of unknown graphs that were timed as a whole, as Nsight Systems does by default. Their kernels have no
    /// rows.
    pub whole_graphs: Option<Work>,
    /// Samples in the driver's own kernels, which have no row.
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
    pub advice: String,
    /// An estimated upper bound on the GPU time that the problem costs. Findings about one kernel may overlap.
    pub at_stake_ns: Option<u64>,
    /// The estimated cost as a share, which also exists without times. Findings are ranked by it.
    pub at_stake_share: Option<f64>,
    /// What `at_stake_share` is a share of. It is the same for all findings of a report.
    pub at_stake_of: Option<ShareBase>,
    /// The estimated cost for one step on one rank.
    pub at_stake_per_step_ns: Option<u64>,
    /// The phase of those steps, if they all have the same phase.
    pub phase: Option<&'static str>,
    /// The source file of the strongest evidence.
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The instructions that show the problem, strongest evidence first.
    pub pcs: Vec<u64>,
    /// The names of the kernels that a finding about several is about.
    #[serde(skip)]
    pub covers: Vec<String>,
    /// The `ncu_command` of the finding's kernel.
    pub ncu_command: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ShareBase {
    /// Added up over all GPUs.
    WallTime,
    /// The exclusive time of all kernels, where the wall time is unknown or simulated.
    KernelTime,
    /// Where most kernels were not timed.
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
    pub time_ns: Option<u64>,
    pub share: f64,
    pub of: ShareBase,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct StallFamily {
    /// `memory`, `shared memory`, `arithmetic`, `synchronization`, `control` or `other`.
    pub family: &'static str,
    pub samples: u64,
    pub reasons: Vec<StallReason>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct StallReason {
    /// CUPTI's name.
    pub reason: String,
    pub samples: u64,
    /// In plain words. Null for a reason that this release does not know.
    pub meaning: Option<&'static str>,
}

/// Shares of the samples.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct WarpStates {
    /// The warp issued an instruction (`selected`).
    pub issued: f64,
    /// The warp was ready to issue, but another warp was chosen (`not_selected`).
    pub ready: f64,
    /// The warp was stalled.
    pub stalled: f64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Transfer {
    /// Such as `host to device` or `memset`.
    pub kind: &'static str,
    pub count: u64,
    pub bytes: u64,
    pub time_ns: Option<u64>,
}

/// The figures of a part of the whole: a group, or a node of the tree.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Figures {
    /// Of the own time of all kernels; of samples where nothing was timed.
    pub share: Option<f64>,
    pub launches: Option<u64>,
    /// The sum of the kernels' durations.
    pub time_ns: Option<u64>,
    pub own_time_ns: Option<u64>,
    pub samples: Option<u64>,
    /// Some samples were divided in proportion to time, or some time in proportion to samples.
    pub estimated: bool,
    /// Some of the time is estimated from graph replays that were timed as a whole.
    pub time_estimated: bool,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Group {
    pub label: String,
    /// The module of a call site, the class of a module, the text of a line, the kernel of a shape, or the size of
    /// an operator.
    pub detail: Option<String>,
    /// The labels of the kernels in the group, hottest first.
    pub kernels: Vec<String>,
    #[serde(flatten)]
    pub figures: Figures,
    /// Only in `--by position`.
    #[serde(flatten)]
    pub position: Option<GraphPosition>,
    /// The stalls of only those samples that are known to belong to this group.
    pub stalls: Option<Stalls>,
    /// Only with `--by operator`.
    #[serde(flatten)]
    pub operator: Option<OperatorFigures>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct TreeNode {
    /// `python`, `native`, `graph`, `unknown`, `kernel` or `stall`; with `--host` also `thread` and `state`.
    pub kind: &'static str,
    pub label: String,
    #[serde(flatten)]
    pub figures: Figures,
    pub children: Vec<TreeNode>,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Loss {
    /// Launch and trace records that CUPTI or the ring dropped.
    pub records: u64,
    /// Launches that have no timed record of the GPU, for any reason. In an import, a graph's replay counts as one.
    pub launches: u64,
    /// PC samples that the hardware or the ring dropped.
    pub samples: u64,
    /// Launches whose stack could not be recorded.
    pub stacks: u64,
    /// Loads of cubins that were not copied, so that their kernels have no SASS or lines.
    pub cubins: u64,
    /// Kernel executions whose launch was not seen, so that they have no call site.
    pub unmatched_kernels: u64,
    /// More was lost than could be counted; the notes say what.
    pub is_lower_bound: bool,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Overhead {
    /// Time for which the engine's threads were blocked while PC samples were read, when modules or contexts changed.
    pub engine_wait_ns: u64,
    /// How often a PC sample buffer was read (drained), in all processes. Null, like the other figures about drains, if
    /// that was not measured.
    pub drains: Option<u64>,
    /// The time of those drains inside CUPTI, in which it probably delays launches.
    pub drain_ns: Option<u64>,
    /// Time for which drains were seen to block the engine's threads, for half a millisecond or more at once.
    pub pause_ns: Option<u64>,
    /// Time that the engine's threads spent in the profiler's callbacks. This and the next two are null where the cost
    /// was not measured, as in an imported file.
    pub callback_ns: Option<u64>,
    /// Time that the engine's threads spent launching graphs whose nodes were traced. It includes the driver's own
    /// work.
    pub graph_launch_ns: Option<u64>,
    /// These times and those of the drains, as a share of the wall time in which the engine worked, for the process
    /// where that is highest. What CUPTI adds on the GPU and to individual launches cannot be measured, and is not
    /// included.
    pub share: Option<f64>,
    /// Samples of host threads that were dropped because the stack changed while it was read, and because the ring was
    /// full. Both are null where no host thread was sampled.
    pub torn_host_samples: Option<u64>,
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
