//! An operator at one set of shapes: its work, and how near that comes to the device's peaks.

use roofline::{Bound, Estimate};
use schemars::JsonSchema;
use serde::Serialize;

use super::Figures;
use crate::operators::OperatorCalls;

/// What a group of `--by operator` has besides its times. Amounts are of all its calls, and rates are over `time_ns`.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct OperatorFigures {
    /// Such as `aten::mm`. Null for the kernels whose operator is unknown.
    pub operator: Option<String>,
    /// The shapes of its inputs, in order; an input that is not a tensor has no sizes. Null if they were not recorded.
    pub shapes: Option<Vec<Vec<u64>>>,
    /// One call in a few words. For a matrix multiplication, M x N x K.
    pub size: Option<String>,
    pub calls: Option<u64>,
    /// The modules that call it, hottest first.
    pub modules: Vec<String>,
    /// What the shapes imply, padding included. A multiply-add counts as two. Null too where data is only moved.
    pub flops: Option<f64>,
    /// The bytes moved if each input is read once and each output is written once.
    pub bytes: Option<f64>,
    pub flops_per_second: Option<f64>,
    pub bytes_per_second: Option<f64>,
    /// The share of the FLOPs, or else of the bytes, that is spent on rows added as padding for a CUDA graph.
    pub padding_share: Option<f64>,
    /// The work is based on an assumption, such as that tokens are routed evenly to experts.
    pub work_estimated: bool,
    /// The least time that the device needs for the work without its padding.
    pub floor_ns: Option<u64>,
    /// Which of the device's peaks sets that time.
    pub bound: Option<Bound>,
    /// `floor_ns` divided by `time_ns`. Null if that is above 1.
    pub share_of_peak: Option<f64>,
    /// It ran faster than the peak allows: a cache held its data, or the formula does not fit it.
    pub above_peak: bool,
    /// What PC samples say of its main kernel.
    pub from_samples: Option<SampledWork>,
}

/// A kernel's roofline from samples, beside what the shapes of all its calls imply. FLOPs are for one launch.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct SampledWork {
    /// A `name` in `kernels`.
    pub kernel: String,
    pub flops: Option<u64>,
    pub flops_from_shapes: Option<f64>,
    pub bound: Option<Bound>,
    pub roof_share: Option<Estimate>,
    /// How the two contradict each other, if they do.
    pub disagreement: Option<String>,
}

/// What names a row of `--by module`. The default is the row of the launches without a stack.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ModuleRow {
    pub label: String,
    pub detail: Option<String>,
}

impl Default for ModuleRow {
    fn default() -> Self {
        Self { label: "(no stack)".into(), detail: None }
    }
}

/// A kernel's launches in one module, for one operator at one set of shapes.
#[derive(Clone, Debug)]
pub struct KernelOperator {
    /// `None` for the launches whose operator is unknown.
    pub calls: Option<OperatorCalls>,
    pub via_graph: bool,
    pub figures: Figures,
    pub timed_launches: u64,
    /// With their own times.
    pub modules: Vec<(String, u64)>,
    pub module_row: ModuleRow,
    /// The index in the kernel's `call_sites` of the one with the most time in these launches.
    pub call_site: Option<usize>,
}
