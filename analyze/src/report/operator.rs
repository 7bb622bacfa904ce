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
    /// The size of one call in a few words. For a matrix multiplication, M x N x K. Null if unknown.
    pub size: Option<String>,
    /// The number of calls of the operator. Null if the operator is unknown.
    pub calls: Option<u64>,
    /// The torch modules that call the operator, with the most time first.
    pub modules: Vec<String>,
    /// The floating-point operations of all calls, calculated from the shapes, with padding. A multiply-add counts as
    /// two. Null if unknown, or if the operator only moves data.
    pub flops: Option<f64>,
    /// The bytes that all calls move, if each input is read once and each output is written once. Null if unknown.
    pub bytes: Option<f64>,
    /// `flops` divided by the kernels' total duration in seconds. Null if either is unknown.
    pub flops_per_second: Option<f64>,
    /// `bytes` divided by the kernels' total duration in seconds. For a collective, the wait for late ranks is left
    /// out. Null if either is unknown.
    pub bytes_per_second: Option<f64>,
    /// The share of the FLOPs, or else of the bytes, that is spent on rows added as padding for a CUDA graph.
    pub padding_share: Option<f64>,
    /// The work is based on an assumption, such as that tokens are routed evenly to experts.
    pub work_estimated: bool,
    /// The time that all calls would take at the device's peak rates, without padding. Null if the work or the peaks
    /// are unknown.
    pub floor_ns: Option<u64>,
    /// The peak rate that determines `floor_ns`. Null if unknown.
    pub bound: Option<Bound>,
    /// `floor_ns` divided by the measured time. Null if either is unknown, or if the result is above 1.
    pub share_of_peak: Option<f64>,
    /// It ran faster than the peak allows: a cache held its data, or the formula does not fit it.
    pub above_peak: bool,
    /// The work of the operator's kernel with the most time, estimated from PC samples. Null if that kernel has no
    /// roofline, or if the operator is unknown.
    pub from_samples: Option<SampledWork>,
}

/// A kernel's roofline from samples, beside what the shapes of all its calls imply. FLOPs are for one launch.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct SampledWork {
    /// A `name` in `kernels`.
    pub kernel: String,
    /// The floating-point operations of a mean launch, estimated from PC samples. Null where the code does not show the
    /// size of its matrix instructions.
    pub flops: Option<u64>,
    /// The floating-point operations of a mean launch, calculated from the operators' shapes, with padding. Null unless
    /// the work of all the kernel's calls is known.
    pub flops_from_shapes: Option<f64>,
    /// What limits the kernel, according to the samples. Null if they do not show it.
    pub bound: Option<Bound>,
    /// The share of its limiting peak rate that the kernel reaches, according to the samples. Null if unknown.
    pub roof_share: Option<Estimate>,
    /// How the figures from samples and from shapes contradict each other. Null if they do not.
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
