//! Energy by phase, for each step and for each token.

use std::collections::{BTreeMap, BTreeSet};

use capture::{EnergyTally, Phase, ProcessId};
use sorting::SortRows;

use super::{Devices, Input};
use crate::report::{EnergyUse, PhaseEnergy, Steps};

const UNMETERED: &str = "the energy counter of some ranks' GPUs gave no reading during these steps";

/// A process in one input, with a phase.
type Worker = (usize, ProcessId, Phase);

pub fn describe(inputs: &[Input], devices: &Devices, steps: Option<&Steps>) -> Option<EnergyUse> {
    let (mut gpus, mut phases) = (BTreeSet::new(), BTreeMap::<Phase, EnergyTally>::new());
    let mut metered = BTreeMap::<(Worker, u32), EnergyTally>::new();
    for (input, Input { selected, .. }) in inputs.iter().enumerate() {
        for (key, used) in &selected.summary.energy {
            gpus.insert(devices.index(input, key.process, key.device));
            phases.entry(key.scope.phase).or_default().merge(used);
            metered.entry(((input, key.process, key.scope.phase), key.device)).or_default().merge(used);
        }
    }
    let total = phases.values().map(joules).reduce(|a, b| a + b)?;
    let of_steps = energy_of_all_steps(inputs, &metered);
    let groups = steps.map_or(&[][..], |steps| &steps.phases);
    let per = |joules: Option<f64>, count: u64| joules.filter(|_| count > 0).map(|joules| joules / count as f64);
    let row = |(phase, used): (&Phase, &EnergyTally)| {
        let group = groups.iter().find(|group| group.phase == phase.name());
        let tokens = group.and_then(|group| Some(group.prefill_tokens?.saturating_add(group.decode_tokens?)));
        let whole = of_steps.get(phase).copied().flatten();
        PhaseEnergy {
            phase: phase.name(),
            estimated: true,
            joules: joules(used),
            watts: joules(used) * 1e9 / used.duration.max(1) as f64,
            joules_per_step: per(whole, group.map_or(0, |group| group.count)),
            joules_per_token: per(whole, tokens.unwrap_or(0)),
        }
    };
    let mut rows: Vec<_> =
        phases.iter().filter(|(phase, _)| steps.is_some() && **phase != Phase::BETWEEN).map(row).collect();
    rows.sort_rows_by(|a, b| b.joules.total_cmp(&a.joules));

    let outside_steps: f64 = phases.iter().filter(|(phase, _)| !phase.is_step()).map(|(_, used)| joules(used)).sum();
    let whole = of_steps.values().copied().sum::<Option<f64>>().map(|in_steps| in_steps + outside_steps);
    let prefill_tokens = groups.iter().filter_map(|group| group.prefill_tokens).fold(0, u64::saturating_add);
    let decode_tokens = groups.iter().filter_map(|group| group.decode_tokens).fold(0, u64::saturating_add);
    Some(EnergyUse {
        gpus: gpus.len(),
        joules: total,
        joules_per_token: per(whole, prefill_tokens.saturating_add(decode_tokens)),
        joules_per_decode_token: per(whole, decode_tokens),
        per_token_missing: whole.is_none().then_some(UNMETERED),
        phases: rows,
        idle: phases.get_key_value(&Phase::BETWEEN).map(row),
    })
}

fn joules(used: &EnergyTally) -> f64 {
    used.microjoules as f64 / 1e6
}

/// The joules of all the steps that the report counts, by phase. `None` if one of their processes has no readings.
///
/// Readings do not cover just the same steps: the latest wait for their next reading, and a counter may begin again.
/// So each GPU's energy is scaled from the steps that were covered to all of them.
fn energy_of_all_steps(
    inputs: &[Input],
    metered: &BTreeMap<(Worker, u32), EnergyTally>,
) -> BTreeMap<Phase, Option<f64>> {
    let mut tokens_and_time = BTreeMap::<Worker, (f64, f64)>::new();
    for (input, Input { selected, .. }) in inputs.iter().enumerate() {
        for (key, tally) in &selected.summary.steps {
            let (tokens, time) = tokens_and_time.entry((input, key.process, key.scope.phase)).or_default();
            (*tokens, *time) = (*tokens + tally.load.tokens() as f64, *time + tally.wall.total as f64);
        }
    }
    let mut phases = BTreeMap::new();
    for (worker @ (input, process, phase), (tokens, time)) in tokens_and_time {
        // A process that only schedules the steps has no GPU.
        if inputs[input].definitions.processes.get(&process).is_none_or(|process| process.devices.is_empty()) {
            continue;
        }
        let scaled = metered.range((worker, 0)..=(worker, u32::MAX)).map(|(_, used)| match used.tokens() {
            0 => joules(used) * time / used.duration.max(1) as f64,
            covered => joules(used) * tokens / covered as f64,
        });
        let sum = phases.entry(phase).or_insert(Some(0.0));
        *sum = sum.zip(scaled.reduce(|a, b| a + b)).map(|(sum, own)| sum + own);
    }
    phases
}
