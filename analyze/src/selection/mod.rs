//! Choosing a part of the inputs by where it ran and by what the engine was doing.

mod events;
mod filter;
mod kernels;

use std::ops::RangeInclusive;

use capture::Phase;

pub(crate) use self::events::{SelectedTimes, touches};
pub use self::filter::Filter;
pub(crate) use self::filter::Verdict;
pub(crate) use self::kernels::SelectedKernels;

/// An empty list selects everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    /// Indices of the report's devices.
    pub devices: Vec<u32>,
    pub ranks: Vec<u32>,
    pub phases: Vec<Phase>,
    pub tokens: Vec<RangeInclusive<u32>>,
    /// Numbers of capture ranges, or names of annotated ones.
    pub ranges: Vec<String>,
    pub include_startup: bool,
}

impl Selection {
    /// Whoever names a range or a phase has said what they want.
    pub fn keeps_startup(&self) -> bool {
        self.include_startup || !self.phases.is_empty() || !self.ranges.is_empty()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SelectionError {
    #[error("the input has no device {0}. Its devices are: {list}", list = listed(.1))]
    Device(u32, Vec<u32>),
    #[error("the input has no rank {0}. Its ranks are: {list}", list = listed(.1))]
    Rank(u32, Vec<u32>),
    #[error("the input has no range {0:?}. `pping report --by range` lists the capture ranges and the NVTX ranges")]
    Range(String),
    #[error(
        "the input has no steps, so it cannot be split by phase or tokens. Record with pping-vllm, or mark steps with pping_cupti.step"
    )]
    NoSteps,
}

fn listed(numbers: &[u32]) -> String {
    if numbers.is_empty() { "none".into() } else { Vec::from_iter(numbers.iter().map(u32::to_string)).join(", ") }
}
