//! The model's roofline by phase: its analytic work over the steps' measured wall time.

use std::collections::BTreeMap;

use capture::{Model, Phase};
use sorting::SortRows;

use super::steps::Row;
use super::{Devices, Input};
use crate::model_work::{MeanLoad, RankModel, precisions};
use crate::report::{Bound, ModelPhase, ModelRoofline};

#[derive(Default)]
struct Sums {
    steps: f64,
    wall: u64,
    timed_seconds: f64,
    timed_flops: f64,
    timed_bytes: f64,
    tokens: f64,
    flops: f64,
    bytes: f64,
    bytes_at_twice_the_batch: f64,
}

/// Where inputs serve different models, of the one with the most wall time. The error says why there is none.
pub fn roofline(inputs: &[Input], rows: &[Row], devices: &Devices) -> Result<ModelRoofline, String> {
    let rows: Vec<_> = rows.iter().filter(|row| row.tally.load.tokens() > 0).collect();
    let hottest = rows.iter().max_by_key(|row| (row.process.model.is_some(), row.tally.wall.total));
    let hottest = hottest.ok_or("the steps have no token counts")?;
    let hottest_rank = RankModel::of(hottest.process)?;
    let model = hottest.process.model.as_ref().ok_or("the engine did not report its model")?;

    let ordinal = hottest.process.devices.keys().next();
    let peaks = ordinal.and_then(|&ordinal| devices.peaks(hottest.input, hottest.key.process, ordinal));
    let peak_flops =
        peaks.and_then(|peaks| precisions(hottest_rank.arithmetic()).iter().find_map(|&precision| peaks.of(precision)));
    let peak_bytes = peaks.and_then(|peaks| peaks.dram_bytes_per_second);
    let ridge = peak_flops.zip(peak_bytes).map(|(flops, bytes)| flops / bytes);

    let rows: Vec<_> =
        rows.iter().filter(|row| row.process.model.as_ref() == Some(model) && row.tally.count() > 0).collect();
    let mut phases = BTreeMap::<Phase, Sums>::new();
    for Row { key, tally, process, .. } in &rows {
        let rank = RankModel::of(process)?;
        // A row's steps have about as many tokens, so their mean serves where the work is not linear in them.
        let (steps, load) = (tally.count() as f64, MeanLoad::of(&tally.load, tally.count()));
        let (work, sums) = (rank.work(&load), phases.entry(key.scope.phase).or_default());
        sums.steps += steps;
        sums.wall = sums.wall.saturating_add(tally.wall.total);
        // Without its kernels' times, a step's wall time may be no more than the host took to launch them.
        sums.timed_seconds += tally.split.total() as f64 / 1e9;
        sums.timed_flops += tally.timed as f64 * work.flops;
        sums.timed_bytes += tally.timed as f64 * work.bytes;
        sums.tokens += steps * load.tokens;
        sums.flops += steps * work.flops;
        sums.bytes += steps * work.bytes;
        let mut twice = tally.load;
        twice.combine(&tally.load, u64::saturating_add);
        sums.bytes_at_twice_the_batch += steps * rank.work(&MeanLoad::of(&twice, tally.count())).bytes;
    }
    let mut phases: Vec<_> = phases.into_iter().collect();
    phases.sort_rows_by_key(|(_, sums)| std::cmp::Reverse(sums.wall));
    let row = |(phase, sums): (Phase, Sums)| {
        let Sums { steps, tokens, flops, bytes, timed_seconds: seconds, .. } = sums;
        let share =
            |work: f64, peak: Option<f64>| peak.map(|peak| work / seconds / peak).filter(|share| share.is_finite());
        let (mfu, bandwidth_use) = (share(sums.timed_flops, peak_flops), share(sums.timed_bytes, peak_bytes));
        let missing = beyond_peak(mfu, bandwidth_use);
        ModelPhase {
            phase: phase.name(),
            tokens: tokens / steps,
            flops: (flops / steps).round() as u64,
            bytes: (bytes / steps).round() as u64,
            intensity: flops / bytes,
            growth_at_twice_the_batch: sums.bytes_at_twice_the_batch / bytes - 1.0,
            mfu: mfu.filter(|&share| share <= 1.0),
            bandwidth_use: bandwidth_use.filter(|&share| share <= 1.0),
            missing,
            bound: ridge.map(|ridge| if flops / bytes < ridge { Bound::Memory } else { Bound::Compute }),
        }
    };
    let stages = stages(inputs, model);
    let unseen = if hottest_rank.is_whole { 1.0 } else { f64::from(model.pipeline_parallel) / stages.len() as f64 };
    let sum = |figure: &dyn Fn(&RankModel) -> f64| stages.iter().map(figure).sum::<f64>() * unseen.max(1.0);
    let without_formula = sum(&|stage| stage.weight_bytes_without_formula()) / sum(&|stage| stage.weight_bytes());
    Ok(ModelRoofline {
        method: "analytic",
        name: model.name.clone(),
        parameters: sum(&|stage| stage.parameters()) as u64,
        active_parameters: sum(&|stage| stage.active_parameters()) as u64,
        parameters_estimated: unseen > 1.0,
        weights_without_formula: if without_formula.is_finite() { without_formula } else { 0.0 },
        gpus: hottest_rank.gpus,
        peak_flops_per_second: peak_flops,
        peak_bytes_per_second: peak_bytes,
        ridge_tokens: ridge.and_then(|ridge| hottest_rank.ridge_tokens(ridge)),
        includes_attention: rows.iter().all(|row| row.tally.load.context > 0),
        phases: phases.into_iter().map(row).collect(),
    })
}

/// One rank of each pipeline stage that was recorded, whatever is selected. Sizes of the whole model count once.
fn stages<'a>(inputs: &[Input<'a>], model: &Model) -> Vec<RankModel<'a>> {
    let processes = inputs.iter().flat_map(|input| input.definitions.processes.values());
    let by_stage = processes.filter(|process| process.model.as_ref() == Some(model)).filter_map(|process| {
        let rank = RankModel::of(process).ok()?;
        Some((process.parallel.get("pp").filter(|_| !rank.is_whole).copied(), rank))
    });
    BTreeMap::from_iter(by_stage).into_values().collect()
}

/// No GPU exceeds its peak, so such a share only shows that the formulas count work which the engine does not do.
fn beyond_peak(mfu: Option<f64>, bandwidth_use: Option<f64>) -> Option<&'static str> {
    match (mfu > Some(1.0), bandwidth_use > Some(1.0)) {
        (false, false) => None,
        (false, true) => Some(
            "the formulas count more bytes than this GPU can read in that time. Tokens may be routed to the same \
             experts, requests may share a cached prefix, or the data may fit in the L2 cache",
        ),
        (true, _) => Some(
            "the formulas count more work than this GPU can do in that time. The engine may compute in a lower \
             precision than the model's configuration says, or skip a part of the work",
        ),
    }
}
