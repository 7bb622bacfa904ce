//! The energy that the GPUs used, and how much of it a token takes.

use schemars::JsonSchema;
use serde::Serialize;

/// From NVML's energy counters. They count whole GPUs, with the work of any other program on them.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct EnergyUse {
    /// The GPUs whose counters were read.
    pub gpus: usize,
    /// The energy of all these GPUs: the sum of `phases` and `idle`.
    pub joules: f64,
    /// The energy per token, prefill or decode, and the energy per decode token. Null if there are no such tokens.
    pub joules_per_token: Option<f64>,
    pub joules_per_decode_token: Option<f64>,
    /// Why steps with tokens have no energy per token.
    pub per_token_missing: Option<&'static str>,
    /// The phase that used most comes first. Empty without steps.
    pub phases: Vec<PhaseEnergy>,
    /// Outside steps, after the first one.
    pub idle: Option<PhaseEnergy>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PhaseEnergy {
    /// The phase of the steps; `between` for idle time, and `startup` with `--include-startup`.
    pub phase: &'static str,
    /// Always true: the counter is far coarser than a step, so its division among phases is an estimate.
    pub estimated: bool,
    /// The energy of all GPUs.
    pub joules: f64,
    /// The mean power of one GPU.
    pub watts: f64,
    /// The energy of all ranks' GPUs. A step and its tokens count once, however many ranks run it.
    pub joules_per_step: Option<f64>,
    pub joules_per_token: Option<f64>,
}
