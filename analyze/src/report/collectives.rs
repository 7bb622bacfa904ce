//! Collectives by their kind and size, and the ranks' time in experts.

use schemars::JsonSchema;
use serde::Serialize;

use super::Owner;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CollectiveKind {
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Broadcast,
    Reduce,
    Gather,
    Scatter,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Collective {
    pub kind: CollectiveKind,
    /// Its message, as nccl-tests count it: for an all-gather or a reduce-scatter, the parts of all ranks together.
    pub bytes: Option<u64>,
    /// The size was not recorded. It is the tokens of such steps, on average, times the model's hidden state.
    pub bytes_estimated: bool,
    /// The number of ranks that take part.
    pub ranks: Option<u64>,
    /// Such as `ring`, `tree`, `one-shot`, `two-shot` or `multimem`.
    pub algorithm: Option<&'static str>,
    /// Such as `LL`, `Simple` or `Lamport`.
    pub protocol: Option<&'static str>,
    /// NCCL runs several algorithms and protocols in one kernel, so those two are inferred from its name and its block.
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
    /// The time is estimated from graph replays that were timed as a whole.
    pub time_estimated: bool,
    /// `bytes` divided by `mean_transfer_ns`.
    pub algorithm_bytes_per_second: Option<f64>,
    /// The algorithm bandwidth, scaled as in nccl-tests so that it can be compared with the speed of a link.
    pub bus_bytes_per_second: Option<f64>,
}

/// The time in expert kernels (the class `moe`) of ranks that run collectives together, in one phase.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ExpertBalance {
    /// Null outside steps.
    pub phase: Option<&'static str>,
    pub steps: Option<u64>,
    /// The intervals between two collectives in which all the ranks ran experts.
    pub layers: u64,
    /// Over those layers: the time of the mean rank, and by how much each layer's slowest rank exceeded it.
    pub mean_ns: u64,
    pub imbalance_ns: u64,
    pub imbalance_per_step_ns: Option<u64>,
    /// The ranks, with the most time first.
    pub ranks: Vec<ExpertRank>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ExpertRank {
    #[serde(flatten)]
    pub owner: Owner,
    pub time_ns: u64,
    /// The layers in which it took longer than all the others.
    pub slowest_in: u64,
}
