//! Where the wall time went.

use schemars::JsonSchema;
use serde::Serialize;

use super::{CollectiveSize, ExpertBalance, GapCause, HostCode, Idle, IdleCause, Interval, PhaseIdle, Place, Times};

/// Calculated from individual events. Its times are added up over all of `devices`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Timeline {
    /// From the first operation that it covers to the last.
    pub span: Interval,
    /// The share of the window's kernel time that it covers. Under 1 for a long capture, whose latest events are read.
    pub coverage: f64,
    /// The profiler traced Python calls, which slows the host: idle time is an upper bound.
    pub python_tracing: bool,
    #[serde(flatten)]
    pub time: WallTime,
    /// One row for each process on each GPU, by rank.
    pub devices: Vec<DeviceTime>,
    /// The times of these causes add up to `unknown_ns`.
    pub unknown_causes: Vec<UnknownTime>,
    pub idle: Idle,
    /// The idle time within the steps of each phase.
    pub phases: Vec<PhaseIdle>,
    /// At most 20.
    pub longest_gaps: Vec<Gap>,
    /// Copies from or to host memory that is not pinned, by call site.
    pub pageable_copies: Vec<PageableCopies>,
    /// Null if no collective ran.
    pub collective_time: Option<CollectiveTime>,
    /// One entry for each set of ranks that run collectives together.
    pub collectives: Vec<Collectives>,
    /// By kind, size and kernel.
    pub collective_sizes: Vec<CollectiveSize>,
    /// For each of those sets of ranks, and each phase in which they ran experts.
    pub expert_balance: Vec<ExpertBalance>,
    pub threads: Vec<HostThread>,
}

/// Each instant counts once, in the first of compute, communication, copies, unknown, profiler and idle that applies.
#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct WallTime {
    pub wall_ns: u64,
    pub compute_ns: u64,
    /// Communication that overlaps no compute.
    pub communication_ns: u64,
    /// The part of `communication_ns` in which the GPU is known to have waited for a late rank.
    pub waiting_for_ranks_ns: u64,
    /// Copies and memsets that overlap no kernel.
    pub copies_ns: u64,
    /// Nothing is known to have run, but work that was lost or not timed may have.
    pub unknown_ns: u64,
    /// The profiler's pauses: nothing ran, and a drain of the sampler held the engine's thread.
    pub profiler_ns: u64,
    pub idle_ns: u64,
    /// The part of `compute_ns` in which communication ran too.
    pub overlapped_communication_ns: u64,
    /// The time in which copies overlapped a kernel.
    pub overlapped_copies_ns: u64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct DeviceTime {
    #[serde(flatten)]
    pub owner: Owner,
    #[serde(flatten)]
    pub time: WallTime,
    pub causes: Vec<IdleCause>,
    /// From the beginning of a launch to the start of its first operation.
    pub launch_delay_ns: Option<Times>,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct UnknownTime {
    pub cause: UnknownCause,
    pub time_ns: u64,
}

/// Why work may have run that the timeline does not hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UnknownCause {
    NoCollector,
    LostRecords,
    UntimedLaunches,
    OutsideWindow,
    BeforeTrace,
}

/// A process on a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
pub struct Owner {
    pub rank: Option<u32>,
    /// An `index` in the report's devices.
    pub device: u32,
    pub pid: u32,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Gap {
    #[serde(flatten)]
    pub owner: Owner,
    pub from_ns: u64,
    pub duration_ns: u64,
    /// The cause of most of the gap.
    pub cause: GapCause,
    /// The labels of the operations before and after the gap.
    pub previous: String,
    pub next: String,
    /// At most three.
    pub host_code: Vec<HostCode>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PageableCopies {
    pub site: Option<Place>,
    pub to_device: bool,
    pub count: u64,
    pub bytes: u64,
    pub time_ns: u64,
}

/// The exclusive time of the communication kernels, whether or not they overlapped compute.
#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct CollectiveTime {
    /// The sum of `waiting_ns`, `transfer_ns` and `unmatched_ns`.
    pub total_ns: u64,
    /// The time until the last rank had joined.
    pub waiting_ns: u64,
    /// The time after the last rank had joined.
    pub transfer_ns: u64,
    /// In kernels that no other rank's kernel matches, so that waiting and transfer cannot be told apart.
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

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Collectives {
    /// The number of collectives that were found on at least two of the ranks.
    pub instances: u64,
    /// `end times`, up to an offset between clocks; or `order`, where they do not end together.
    pub matched_by: &'static str,
    /// Over all of `ranks`: the time until the last one had joined, and from then on.
    pub waiting_ns: u64,
    pub transfer_ns: u64,
    /// Sorted by the time that each rank kept the others waiting.
    pub ranks: Vec<CollectiveRank>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CollectiveRank {
    #[serde(flatten)]
    pub owner: Owner,
    pub instances: u64,
    /// The number of collectives in which this rank arrived last, which means that its kernel was the shortest.
    pub arrived_last: u64,
    /// The time by which this rank's kernels were longer than the shortest kernel of each collective.
    pub waited_ns: u64,
    /// The total time that the other ranks waited when this rank arrived last.
    pub kept_waiting_ns: u64,
}

/// Over the whole window.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HostThread {
    pub pid: u32,
    pub thread: u32,
    pub name: Option<String>,
    /// The thread launched work that the timeline covers.
    pub launches: bool,
    pub watched_ns: u64,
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
