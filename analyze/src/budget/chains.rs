//! Runs of simple kernels, which one fused kernel could replace.

use std::collections::BTreeMap;

use capture::{Key, Phase};
use sorting::SortRows;

use crate::report::{Kernel, KernelChain};
use crate::selection::SelectedKernels;
use crate::stacks::folded_module;

/// Their time goes into starting and into moving data, which a fused kernel does once.
const SIMPLE_CLASSES: [&str; 8] =
    ["norm", "activation", "rope", "kv_cache", "quantize", "reduction", "elementwise", "memory"];
const MIN_KERNELS: usize = 3;
/// What runs once in a step, such as a sampler, is no part of the model's layers.
const MIN_REPEATS: f64 = 1.5;

#[derive(Default)]
pub struct Chains {
    /// With totals in place of the figures of a step.
    found: BTreeMap<(Phase, Vec<usize>), KernelChain>,
    /// Of all the kernels that were looked at.
    own_time: BTreeMap<Phase, f64>,
}

impl Chains {
    pub fn of(inputs: &[SelectedKernels], kernels: &[Kernel]) -> Self {
        let is_simple: Vec<_> = kernels.iter().map(|kernel| SIMPLE_CLASSES.contains(&kernel.class.as_str())).collect();
        let mut chains = Self::default();
        for input in inputs {
            let mut add = |sequence: &[(&Key, usize, u64)], count: u64| {
                let phase = sequence[0].0.scope.phase;
                let time = |run: &[(_, _, u64)]| run.iter().map(|(.., own)| *own as f64).sum::<f64>();
                *chains.own_time.entry(phase).or_default() += time(sequence);
                for run in sequence.split(|(_, row, _)| !is_simple[*row]).filter(|run| run.len() >= MIN_KERNELS) {
                    let &(key, _, longest) = run.iter().max_by_key(|(.., own)| *own).unwrap_or(&run[0]);
                    let rows = Vec::from_iter(run.iter().map(|(_, row, _)| *row));
                    let chain = chains.found.entry((phase, rows)).or_insert_with_key(|(_, rows)| KernelChain {
                        kernels: rows.clone(),
                        module: folded_module(input.input.definitions, key.site.stack),
                        repeats: 0.0,
                        time_ns: 0.0,
                        excess_ns: 0.0,
                    });
                    chain.repeats += count as f64;
                    chain.time_ns += time(run);
                    chain.excess_ns += time(run) - longest as f64;
                }
            };
            let owner = |key: &Key, step| (key.process, key.device, key.scope.phase, step);
            for step in input.timed.chunk_by(|a, b| owner(a.key, a.run.step) == owner(b.key, b.run.step)) {
                add(&Vec::from_iter(step.iter().map(|own| (own.key, own.row, own.run.own_time()))), 1);
            }
            for replays in &input.estimated {
                add(&Vec::from_iter(replays.nodes.iter().map(|own| (&own.key, own.row, own.own_time))), replays.count);
            }
        }
        chains
    }

    /// In a step whose kernels take `kernel_ns`. Those with the most to gain come first.
    pub fn in_steps(&self, phase: Phase, kernel_ns: f64) -> Vec<KernelChain> {
        let Some(seen) = self.own_time.get(&phase) else { return Vec::new() };
        let per_step = kernel_ns / seen.max(1.0);
        let own =
            self.found.iter().filter(|((own, _), chain)| *own == phase && chain.repeats * per_step >= MIN_REPEATS);
        let mean = |(_, chain): (_, &KernelChain)| KernelChain {
            repeats: chain.repeats * per_step,
            time_ns: chain.time_ns * per_step,
            excess_ns: chain.excess_ns * per_step,
            ..chain.clone()
        };
        let mut chains: Vec<_> = own.map(mean).collect();
        chains.sort_rows_by(|a, b| b.excess_ns.total_cmp(&a.excess_ns));
        chains
    }
}
