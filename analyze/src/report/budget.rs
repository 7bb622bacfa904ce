//! The step budget: the parts of a mean step, and the least time that the hardware would need for each.

use schemars::JsonSchema;
use serde::Serialize;

use super::Bound;

/// The name of idle time that is not known to be a wait for the host.
pub(crate) const IDLE: &str = "GPU idle";

/// One part of the wall time of the mean step.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct BudgetPart {
    /// A module, a part of the engine, an operator, a kernel, or a kind of time outside kernels. Unique in its budget.
    pub name: String,
    /// What the GPU does in this part.
    pub kind: BudgetKind,
    /// The time that this part adds to the mean step on one rank. Time in which kernels run concurrently is attributed
    /// to the earlier kernel.
    pub time_ns: u64,
    /// The time that the same work would take at the device's peak rates, calculated from shapes. Null if the work or
    /// the peaks are unknown, if the part computes nothing, or if the result would exceed the measured time.
    pub floor_ns: Option<u64>,
    /// The peak rate that determines `floor_ns`. Null without `floor_ns`, and for a collective, which is limited by
    /// link bandwidth.
    pub bound: Option<Bound>,
    /// The time is an estimate: it was not measured for this part in all of these steps.
    pub estimated: bool,
    /// `floor_ns` is based on an assumption, such as that tokens are routed evenly to experts.
    pub work_estimated: bool,
    /// The size of the work, such as `32 x 12288 x 4096`; for idle time, the host's code or the causes. Null if
    /// unknown.
    pub detail: Option<String>,
    /// Kernel launches in the mean step on one rank. Null for a part that has no known kernels.
    pub launches: Option<f64>,
    /// The class of `kernel`, such as `gemm`. Null for a part that has no known kernels.
    pub class: Option<String>,
    /// The `name` of this part's kernel with the most time. Null for a part that has no known kernels.
    pub kernel: Option<String>,
    /// The names of all its kernels.
    #[serde(skip)]
    pub kernels: Vec<String>,
    /// The share of its arithmetic that is spent on padded rows, and the share by which padding would raise `floor_ns`.
    #[serde(skip)]
    pub padding_share: f64,
    #[serde(skip)]
    pub padding_over_floor: f64,
}

/// What the GPU does in a part of a step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BudgetKind {
    /// Kernels other than communication.
    #[default]
    Compute,
    /// Communication that overlaps no compute. It includes the wait for other ranks where that cannot be separated.
    Communication,
    /// Time in collectives before the last rank had joined.
    WaitingForRanks,
    /// Copies and memsets that overlap no kernel.
    Copies,
    /// Nothing ran, and reading the PC sample buffer blocked the engine's thread.
    Profiler,
    /// Nothing ran on the GPU.
    Idle,
    /// Steps whose kernels were not all timed.
    Unknown,
}

impl BudgetPart {
    /// The share of the device's peak rate that it reaches.
    pub fn share_of_peak(&self) -> Option<f64> {
        self.floor_ns.filter(|_| self.time_ns > 0).map(|floor| floor as f64 / self.time_ns as f64)
    }
}

/// Simple kernels that run one after another, several times in each step. The figures are of the mean step.
#[derive(Clone, Debug)]
pub struct KernelChain {
    /// Indices into the report's kernels.
    pub kernels: Vec<usize>,
    pub module: Option<String>,
    pub repeats: f64,
    pub time_ns: f64,
    /// The part of that time which is not its longest kernel's.
    pub excess_ns: f64,
}

/// A kernel's place in a graph.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct GraphPosition {
    /// The graph's number, counted from 1 for the graph with the most time. Graphs that run the same kernels with other
    /// grids count as one.
    pub graph: usize,
    /// The number of replays that the figures cover. In a long capture these are the latest replays.
    pub replays: u64,
    /// How often the graph repeats its layer; 1 if none was found.
    pub layers: usize,
    /// The kernel's place in the graph, counted from 1: first what runs before the layers, then one layer, then what
    /// runs after them.
    pub position: usize,
    /// How often this position occurs in one replay.
    pub repeats: u64,
    /// The class of the kernel with the most time at this position, such as `gemm`.
    pub class: String,
    /// The name of its kernel with the most time.
    #[serde(skip)]
    pub kernel: String,
}
