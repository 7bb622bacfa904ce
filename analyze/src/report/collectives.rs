//! Collectives by their kind and size, and the ranks' time in experts.

use schemars::JsonSchema;
use serde::Serialize;

use super::Owner;

/// The operation that a communication kernel performs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CollectiveKind {
    /// Every rank gets the reduction, such as the sum, of all ranks' data.
    AllReduce,
    /// Every rank gets the data of all ranks.
    AllGather,
    /// Each rank gets one part of the reduction of all ranks' data.
    ReduceScatter,
    /// Each rank sends different data to each other rank.
    AllToAll,
    /// One rank sends the same data to all others.
    Broadcast,
    /// One rank gets the reduction of all ranks' data.
    Reduce,
    /// One rank gets the data of all ranks.
    Gather,
    /// One rank sends a different part of its data to each rank.
    Scatter,
    /// Point-to-point sends and receives.
    SendReceive,
    /// Tokens go to the ranks of their experts.
    Dispatch,
    /// The experts' results come back.
    Combine,
    /// Such as a barrier, or a kernel whose name does not tell.
    Other,
}

impl CollectiveKind {
    pub fn words(self) -> &'static str {
        match self {
            Self::AllReduce => "all-reduce",
            Self::AllGather => "all-gather",
            Self::ReduceScatter => "reduce-scatter",
            Self::AllToAll => "all-to-all",
            Self::Broadcast => "broadcast",
            Self::Reduce => "reduce",
            Self::Gather => "gather",
            Self::Scatter => "scatter",
            Self::SendReceive => "send and receive",
            Self::Dispatch => "dispatch",
            Self::Combine => "combine",
            Self::Other => "other",
        }
    }

    /// What nccl-tests multiply the algorithm bandwidth by, to get the bus bandwidth.
    pub(crate) fn bus_factor(self, ranks: Option<u64>) -> Option<f64> {
        let of_others = ranks.map(|ranks| 1.0 - 1.0 / ranks as f64);
        match self {
            Self::AllReduce => of_others.map(|share| 2.0 * share),
            Self::AllGather | Self::ReduceScatter | Self::AllToAll | Self::Gather | Self::Scatter => of_others,
            Self::Broadcast | Self::Reduce | Self::SendReceive => Some(1.0),
            Self::Dispatch | Self::Combine | Self::Other => None,
        }
    }

    /// Whether an engine runs it among its tensor-parallel ranks.
    pub(crate) fn has_one_group(self) -> bool {
        matches!(self, Self::AllReduce | Self::AllGather | Self::ReduceScatter)
    }
}

/// The kind and size of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Collective {
    /// The operation, such as `all_reduce`.
    pub kind: CollectiveKind,
    /// The message size of one launch, as nccl-tests count it: for an all-gather or a reduce-scatter, the parts of all
    /// ranks together. Null if unknown.
    pub bytes: Option<u64>,
    /// The size was not recorded. It is the mean token count of such steps times the size of the model's hidden state.
    pub bytes_estimated: bool,
    /// The number of ranks that take part. Null if unknown.
    pub ranks: Option<u64>,
    /// Such as `ring`, `tree`, `one-shot`, `two-shot` or `multimem`. Null if unknown.
    pub algorithm: Option<&'static str>,
    /// Such as `LL`, `Simple` or `Lamport`. Null if unknown.
    pub protocol: Option<&'static str>,
    /// `algorithm` and `protocol` are inferred from the kernel's name and block size, because NCCL runs several of them
    /// in one kernel.
    pub algorithm_estimated: bool,
}

impl Collective {
    /// Such as `256 KiB`, or `~256 KiB` for an estimate.
    pub fn size(&self) -> Option<String> {
        let size = crate::units::bytes(self.bytes?).replace(".0 ", " ");
        Some(if self.bytes_estimated { format!("~{size}") } else { size })
    }
}

/// The launches of one kernel with one size of message, over all selected ranks.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct CollectiveSize {
    #[serde(flatten)]
    pub collective: Collective,
    /// A `name` in `kernels`.
    pub kernel: String,
    /// The number of launches. Each rank's launch counts separately.
    pub launches: u64,
    /// The exclusive time of these launches, without the excluded wait at the start of the recording.
    pub time_ns: u64,
    /// The part of `time_ns` that is known to be waiting for a late rank. Null if no launch was matched across ranks.
    pub waiting_ns: Option<u64>,
    /// The mean transfer time of one launch, counted from when the last rank joined.
    pub mean_transfer_ns: u64,
    /// Some ranks are missing from the inputs, so the transfer time may include waiting, and the bandwidths are lower
    /// bounds.
    pub may_include_waiting: bool,
    /// Some of the time is estimated from graph replays that were timed as a whole.
    pub time_estimated: bool,
    /// `bytes` divided by the mean transfer time in seconds. Null if the size is unknown.
    pub algorithm_bytes_per_second: Option<f64>,
    /// The algorithm bandwidth, scaled as in nccl-tests so that it can be compared with the speed of a link. Null if
    /// that bandwidth or the scale factor is unknown.
    pub bus_bytes_per_second: Option<f64>,
}

/// The time in expert kernels (the class `moe`) of ranks that run collectives together, in one phase.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ExpertBalance {
    /// The phase of the steps, such as `decode`. Null for work outside steps.
    pub phase: Option<&'static str>,
    /// The number of steps that ran these layers. Null for work outside steps.
    pub steps: Option<u64>,
    /// The number of layer executions: intervals between two collectives in which all the ranks ran experts.
    pub layers: u64,
    /// The mean of the ranks' `time_ns`. It is a total over all of `layers`.
    pub mean_ns: u64,
    /// The time by which each layer's slowest rank exceeded the mean of the ranks, added up over `layers`.
    pub imbalance_ns: u64,
    /// `imbalance_ns` divided by `steps`. Null for work outside steps.
    pub imbalance_per_step_ns: Option<u64>,
    /// The ranks, with the most time first.
    pub ranks: Vec<ExpertRank>,
}

/// One rank's time in expert kernels.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ExpertRank {
    #[serde(flatten)]
    pub owner: Owner,
    /// The exclusive time of its expert kernels, added up over the layers.
    pub time_ns: u64,
    /// The number of layer executions in which it took longer than all the other ranks.
    pub slowest_in: u64,
}
