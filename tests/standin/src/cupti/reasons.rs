//! The device's table of stall reasons, and a kernel's samples in its terms.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use crate::profile::{KernelProfile, profile};
use crate::release::Release;

const PREFIX: &str = "smsp__pcsamp_warps_issue_stalled_";
const TWIN_SUFFIX: &str = "_not_issued";
const SAMPLE_COUNT: &str = "smsp__pcsamp_sample_count";
const SAMPLES_DROPPED: &str = "smsp__pcsamp_samples_data_dropped";
const DOCUMENTED: &str = "barrier branch_resolving dispatch_stall drain imc_miss lg_throttle long_scoreboard \
    math_pipe_throttle membar mio_throttle misc no_instructions not_selected selected short_scoreboard sleeping \
    tex_throttle wait";

/// What one launch yields at one instruction.
pub struct PcSamples {
    pub offset: u64,
    /// Without twins and bookkeeping.
    pub total: u64,
    /// Indices of reasons, and their counts.
    pub counts: Vec<(u32, u32)>,
}

/// Indices by full name. They are sparse and in no meaningful order, as clients must expect.
pub fn table() -> &'static BTreeMap<String, u32> {
    static TABLE: LazyLock<BTreeMap<String, u32>> = LazyLock::new(|| {
        let listed = profile().kernels.values().flat_map(|kernel| kernel.samples.values()).flat_map(BTreeMap::keys);
        let reasons = DOCUMENTED.split(' ').chain(listed.map(|name| name.trim_end_matches(TWIN_SUFFIX)));
        let names = reasons.flat_map(|reason| [format!("{PREFIX}{reason}"), format!("{PREFIX}{reason}{TWIN_SUFFIX}")]);
        let names: BTreeSet<_> = names.chain([SAMPLE_COUNT.into(), SAMPLES_DROPPED.into()]).collect();
        // An odd factor permutes the residues of a power of two.
        let span = names.len().next_power_of_two() as u32 * 2;
        names.into_iter().zip(0..).map(|(name, position): (_, u32)| (name, (position * 37 + 11) % span)).collect()
    });
    &TABLE
}

/// The reasons that are collected unless the client chooses: all, but the bookkeeping only from 12.4.
pub fn default_selection() -> Vec<u32> {
    let wanted = |name: &str| name.starts_with(PREFIX) || profile().release >= Release::V12_4;
    table().iter().filter(|(name, _)| wanted(name)).map(|(_, &index)| index).collect()
}

pub fn samples_of(kernel: &KernelProfile) -> Vec<PcSamples> {
    let samples = kernel.samples.iter().map(|(offset, stalls)| {
        let bases = stalls.iter().filter(|(reason, _)| !reason.ends_with(TWIN_SUFFIX));
        let total: u64 = bases.map(|(_, &count)| u64::from(count)).sum();
        let counts = stalls.iter().map(|(reason, &count)| (table()[&format!("{PREFIX}{reason}")], count));
        let bookkeeping = (table()[SAMPLE_COUNT], u32::try_from(total).unwrap_or(u32::MAX));
        let mut counts: Vec<_> = counts.chain([bookkeeping]).filter(|&(_, count)| count > 0).collect();
        counts.sort_unstable();
        PcSamples { offset: offset.0, total, counts }
    });
    samples.filter(|samples| !samples.counts.is_empty()).collect()
}
