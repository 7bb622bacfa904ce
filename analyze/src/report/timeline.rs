//! Where the wall time went.

use schemars::JsonSchema;
use serde::Serialize;

use super::{CollectiveSize, ExpertBalance, GapCause, HostCode, Idle, IdleCause, Interval, PhaseIdle, Place, Times};

/// Where the GPUs' wall time went, calculated from individual events. Its times are added up over all of `devices`.
/// Each instant counts once, in the first of compute, communication, copies, unknown, profiler and idle that applies.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Timeline {
    /// The period from the first GPU operation that the timeline covers to the last.
    pub span: Interval,
    /// The share of the window's kernel time that the timeline covers. Under 1 for a long capture, of which only the
    /// latest events are read.
    pub coverage: f64,
    /// The profiler traced Python calls, which slows the host: idle time is an upper bound.
    pub python_tracing: bool,
    #[serde(flatten)]
    pub time: WallTime,
    /// One row for each process on each GPU, by rank.
    pub devices: Vec<DeviceTime>,
    /// Why some time is unknown. The times add up to `unknown_ns`.
    pub unknown_causes: Vec<UnknownTime>,
    /// The causes of `idle_ns`, and what the host did in that time.
    pub idle: Idle,
    /// The idle time within the steps of each phase.
    pub phases: Vec<PhaseIdle>,
    /// The longest periods in which a GPU was idle, longest first. There are at most 20.
    pub longest_gaps: Vec<Gap>,
    /// Copies from or to host memory that is not pinned, by call site.
    pub pageable_copies: Vec<PageableCopies>,
    /// The time of the communication kernels, divided into waiting and transfer. Null if no collective ran.
    pub collective_time: Option<CollectiveTime>,
    /// One entry for each set of ranks that run collectives together.
    pub collectives: Vec<Collectives>,
    /// The collectives by kind, message size and kernel, with the most time first.
    pub collective_sizes: Vec<CollectiveSize>,
    /// How evenly the ranks shared the work of experts, for each set of ranks in `collectives` and each phase in which
    /// they ran experts.
    pub expert_balance: Vec<ExpertBalance>,
    /// The CPU time of the host threads. Those that launched GPU work come first.
    pub threads: Vec<HostThread>,
}

/// Each instant counts once, in the first of compute, communication, copies, unknown, profiler and idle that applies.
#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct WallTime {
    /// The elapsed time that is covered: the sum of `compute_ns`, `communication_ns`, `copies_ns`, `unknown_ns`,
    /// `profiler_ns` and `idle_ns`.
    pub wall_ns: u64,
    /// The time in which at least one kernel other than communication ran.
    pub compute_ns: u64,
    /// Communication that overlaps no compute.
    pub communication_ns: u64,
    /// The part of `communication_ns` in which the GPU is known to have waited for a late rank.
    pub waiting_for_ranks_ns: u64,
    /// Copies and memsets that overlap no kernel.
    pub copies_ns: u64,
    /// Nothing is known to have run, but work that was lost or not timed may have.
    pub unknown_ns: u64,
    /// Pauses caused by the profiler: nothing ran, and reading the PC sample buffer blocked the engine's thread.
    pub profiler_ns: u64,
    /// The time in which none of the process's work ran on the GPU, without `unknown_ns` and `profiler_ns`.
    pub idle_ns: u64,
    /// The part of `compute_ns` in which communication ran too.
    pub overlapped_communication_ns: u64,
    /// The time in which copies overlapped a kernel.
    pub overlapped_copies_ns: u64,
}

/// Where the wall time of one process on one GPU went.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct DeviceTime {
    #[serde(flatten)]
    pub owner: Owner,
    #[serde(flatten)]
    pub time: WallTime,
    /// `idle_ns` by cause, longest first.
    pub causes: Vec<IdleCause>,
    /// The times from the beginning of a launch on the host to the start of its first operation on the GPU. Null if no
    /// such time is known.
    pub launch_delay_ns: Option<Times>,
}

/// The time that is unknown for one reason.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct UnknownTime {
    /// Why work may have run that the timeline does not have.
    pub cause: UnknownCause,
    /// The total unknown time with this cause.
    pub time_ns: u64,
}

/// Why work may have run that the timeline does not hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UnknownCause {
    /// The collector was restarted, and nothing was recorded until then.
    NoCollector,
    /// Records of this time were dropped.
    LostRecords,
    /// Work was launched that has no GPU times.
    UntimedLaunches,
    /// Work that was launched outside the time window, or outside the events that were read, may have run.
    OutsideWindow,
    /// Work that was launched before an imported trace began may have run.
    BeforeTrace,
}

/// A process on a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
pub struct Owner {
    /// The rank of the process. Null if it has none.
    pub rank: Option<u32>,
    /// An `index` in the report's devices.
    pub device: u32,
    /// The process id.
    pub pid: u32,
}

/// A period in which a GPU was idle between two operations of one process.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Gap {
    #[serde(flatten)]
    pub owner: Owner,
    /// The timestamp at which the gap begins.
    pub from_ns: u64,
    /// The idle time in the gap, without the profiler's pauses and any time outside the selection.
    pub duration_ns: u64,
    /// The cause of most of the gap.
    pub cause: GapCause,
    /// The label of the operation before the gap.
    pub previous: String,
    /// The label of the operation after the gap.
    pub next: String,
    /// The host code that ran longest while the GPU waited for the host in this gap. There are at most three entries.
    pub host_code: Vec<HostCode>,
}

/// The copies from one call site, in one direction, whose host memory is not pinned.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PageableCopies {
    /// The host code that began the copies. Null if unknown.
    pub site: Option<Place>,
    /// True for copies to the GPU, and false for copies to the host.
    pub to_device: bool,
    /// The number of copies.
    pub count: u64,
    /// The total bytes that they copied.
    pub bytes: u64,
    /// The sum of their durations on the GPU.
    pub time_ns: u64,
}

/// The exclusive time of the communication kernels, whether or not they overlapped compute. It is added up over the
/// ranks.
#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct CollectiveTime {
    /// The sum of `waiting_ns`, `transfer_ns` and `unmatched_ns`.
    pub total_ns: u64,
    /// The time until the last rank had joined.
    pub waiting_ns: u64,
    /// The time after the last rank had joined.
    pub transfer_ns: u64,
    /// The time of kernels that no other rank's kernel matches, so that waiting and transfer cannot be told apart.
    pub unmatched_ns: u64,
    /// The wait for ranks that began to record later. The kernels' times count it; the timeline and the steps do not.
    pub start_wait_ns: u64,
    /// The part of `waiting_ns` that is caused by extra idle time on the last rank since the previous collective. The
    /// rest is due to uneven work or a slower GPU.
    pub waiting_for_idle_ranks_ns: u64,
    /// The idle time of the last ranks that caused it.
    pub idle_of_late_ranks_ns: u64,
    /// The job has more ranks than the inputs contain, so `transfer_ns` is an upper bound.
    pub lacks_ranks: bool,
}

/// The collectives of one set of ranks that run them together.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Collectives {
    /// The number of collectives that were found on at least two of the ranks.
    pub instances: u64,
    /// How the ranks' kernels were matched: by `end times`, allowing for an offset between clocks; or by `order`, where
    /// they do not end together.
    pub matched_by: &'static str,
    /// The kernels' time until the last rank had joined, added up over `ranks`.
    pub waiting_ns: u64,
    /// The kernels' time after the last rank had joined, added up over `ranks`.
    pub transfer_ns: u64,
    /// The ranks, sorted by the time that each kept the others waiting.
    pub ranks: Vec<CollectiveRank>,
}

/// One rank's part in the collectives of its set of ranks.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CollectiveRank {
    #[serde(flatten)]
    pub owner: Owner,
    /// The number of those collectives that were found on this rank.
    pub instances: u64,
    /// The number of collectives in which this rank arrived last, which means that its kernel was the shortest.
    pub arrived_last: u64,
    /// The time by which this rank's kernels were longer than the shortest kernel of each collective.
    pub waited_ns: u64,
    /// The total time that the other ranks waited when this rank arrived last.
    pub kept_waiting_ns: u64,
}

/// The CPU time of one host thread, over the whole time window.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HostThread {
    /// The id of the thread's process.
    pub pid: u32,
    /// The operating system's id of the thread.
    pub thread: u32,
    /// The thread's name. Null if unknown.
    pub name: Option<String>,
    /// Whether the thread launched GPU work that the timeline covers.
    pub launches: bool,
    /// The wall time for which the thread's CPU use was measured.
    pub watched_ns: u64,
    /// The part of `watched_ns` in which the thread ran on a CPU core.
    pub on_cpu_ns: u64,
    /// The time in which the thread was ready to run, but waited for a CPU core.
    pub run_queue_ns: u64,
}

impl Timeline {
    /// An estimate for the whole window, from a time within what is covered.
    pub(crate) fn scaled(&self, time_ns: u64) -> u64 {
        if self.coverage > 0.0 { (time_ns as f64 / self.coverage) as u64 } else { time_ns }
    }

    pub(crate) fn phase(&self, name: &str) -> Option<&PhaseIdle> {
        self.phases.iter().find(|row| row.phase == name)
    }

    pub(super) fn keep_top(&mut self, top: usize) {
        for idle in self.phases.iter_mut().map(|phase| &mut phase.idle).chain([&mut self.idle]) {
            idle.host_code.truncate(top);
            idle.synchronizations.truncate(top);
        }
        self.longest_gaps.truncate(top);
        self.pageable_copies.truncate(top);
        self.collective_sizes.truncate(top);
        self.threads.truncate(top);
    }
}

impl WallTime {
    pub fn busy_ns(&self) -> u64 {
        self.compute_ns.saturating_add(self.communication_ns).saturating_add(self.copies_ns)
    }

    pub fn share(&self, time_ns: u64) -> f64 {
        time_ns as f64 / self.wall_ns.max(1) as f64
    }
}

impl Owner {
    /// Such as `rank 3` or `GPU 0 (pid 41)`.
    pub fn label(&self) -> String {
        self.rank.map_or_else(|| format!("GPU {} (pid {})", self.device, self.pid), |rank| format!("rank {rank}"))
    }
}
