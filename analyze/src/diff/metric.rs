//! The one figure that a diff leads with, and that a gate judges.

use serde::{Serialize, Serializer};

use super::document::{Basis, Change, Costs, StepFigures};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    StepP50,
    StepP99,
    StepMean,
    Compute,
    Communication,
    Copies,
    Idle,
    KernelTime,
    KernelMean,
    Launches,
    Samples,
}

impl Metric {
    /// Each with its name, and its words in a sentence.
    pub const ALL: [(Self, &str, &str); 11] = [
        (Self::StepP50, "step-p50", "the median step time"),
        (Self::StepP99, "step-p99", "the p99 step time"),
        (Self::StepMean, "step-mean", "the mean step time"),
        (Self::Compute, "compute", "compute time per step"),
        (Self::Communication, "communication", "time in collectives per step"),
        (Self::Copies, "copies", "time in copies per step"),
        (Self::Idle, "idle", "idle time per step"),
        (Self::KernelTime, "kernel-time", "kernel time"),
        (Self::KernelMean, "kernel-mean", "the mean time per launch, weighted to the same mix of kernels"),
        (Self::Launches, "launches", "launches"),
        (Self::Samples, "samples", "samples"),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().find(|(_, own, _)| *own == name).map(|&(metric, ..)| metric)
    }

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    pub fn is_time(self) -> bool {
        !matches!(self, Self::Launches | Self::Samples)
    }

    pub(super) fn needs_steps(self) -> bool {
        self.is_time() && !matches!(self, Self::KernelTime | Self::KernelMean)
    }

    pub(super) fn label(self, basis: Basis, kernel: Option<&str>) -> String {
        let words = Self::ALL[self as usize].2;
        let label = match basis {
            _ if self.needs_steps() => return words.into(),
            _ if self == Self::KernelMean => words.into(),
            Basis::PerStep => format!("{words} per step"),
            Basis::Total => format!("total {words}"),
        };
        kernel.map_or(label.clone(), |kernel| format!("{label} (--kernel {kernel})"))
    }

    pub(super) fn read(self, steps: Option<&StepFigures>, kernels: &Costs) -> Option<Change> {
        match self {
            Self::StepP50 => Some(steps?.p50_ns),
            Self::StepP99 => Some(steps?.p99_ns),
            Self::StepMean => Some(steps?.mean_ns),
            Self::Compute => Some(steps?.split?.compute_ns),
            Self::Communication => Some(steps?.split?.communication_ns),
            Self::Copies => Some(steps?.split?.copies_ns),
            Self::Idle => Some(steps?.split?.idle_ns),
            Self::KernelTime => kernels.time_ns,
            Self::KernelMean => kernels.mean_ns,
            Self::Launches => kernels.launches,
            Self::Samples => kernels.samples,
        }
    }
}

impl Serialize for Metric {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
