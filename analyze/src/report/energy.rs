//! The energy that the GPUs used, and how much of it a token takes.

use schemars::JsonSchema;
use serde::Serialize;

/// The energy from NVML's counters. They count whole GPUs, with the work of any other program on them.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct EnergyUse {
    /// The number of GPUs whose counters were read.
    pub gpus: usize,
    /// The energy of all these GPUs. With steps, it is the sum of `phases` and `idle`.
    pub joules: f64,
    /// The energy of all phases and of idle time, divided by the number of prefill and decode tokens. Null if there are
    /// no tokens, or for the reason in `per_token_missing`.
    pub joules_per_token: Option<f64>,
    /// The same energy, including that of prefill and idle time, divided by the number of decode tokens. Null if there
    /// are none, or for the reason in `per_token_missing`.
    pub joules_per_decode_token: Option<f64>,
    /// Why steps with tokens have no energy per token. Null if nothing is missing.
    pub per_token_missing: Option<&'static str>,
    /// The energy of each phase, largest first. Empty without steps.
    pub phases: Vec<PhaseEnergy>,
    /// The energy that was used outside steps, after the first one. Null if there is no reading for such time.
    pub idle: Option<PhaseEnergy>,
}

/// The energy that the GPUs used in one phase.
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
    /// The energy of all ranks' GPUs for one step. A step counts once, however many ranks run it. Null outside steps,
    /// or if a rank's GPU has no readings.
    pub joules_per_step: Option<f64>,
    /// The energy of this phase's steps, divided by their prefill and decode tokens. Null without tokens, or if a
    /// rank's GPU has no readings.
    pub joules_per_token: Option<f64>,
}
