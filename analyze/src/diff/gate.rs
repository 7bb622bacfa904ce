//! Judging each phase, and whether two sides can be judged at all.

use std::collections::BTreeSet;

use super::document::{Change, Gate, Headline, PhaseVerdict, Side, Verdict};
use super::metric::Metric;
use super::steps::Matching;
use super::{DiffError, SIDES};
use crate::report::Report;

/// A phase with fewer matched steps on a side is judged only if no phase has as many.
pub const ENOUGH_STEPS: u64 = 5;
/// With less of a side's steps matched, the figures may not speak for its traffic.
const ENOUGH_MATCHED: f64 = 0.8;

/// The metric in one phase, or in everything where totals are compared.
#[derive(Clone, Copy)]
pub struct Reading {
    pub phase: Option<&'static str>,
    /// The matched steps of the side that has fewer.
    pub steps: u64,
    /// `None` if the phase has no matched step, or a side did not measure the metric in it.
    pub change: Option<Change>,
}

/// A reading that counts.
#[derive(Clone, Copy)]
pub struct Judged {
    pub phase: Option<&'static str>,
    steps: u64,
    pub change: Change,
}

pub fn judged(readings: &[Reading]) -> Vec<Judged> {
    let known = |&Reading { phase, steps, change }| Some(Judged { phase, steps, change: change? });
    let mut judged: Vec<_> = readings.iter().filter_map(known).collect();
    if judged.iter().any(|own| own.steps >= ENOUGH_STEPS) {
        judged.retain(|own| own.steps >= ENOUGH_STEPS);
    }
    judged
}

fn growth(change: &Change) -> f64 {
    change.relative.unwrap_or(if change.delta > 0.0 { f64::INFINITY } else { 0.0 })
}

/// Growth by exactly the limit passes, however the arithmetic rounds.
fn exceeds(change: &Change, limit_percent: f64) -> bool {
    100.0 * change.delta > (limit_percent + 1e-9) * change.old
}

fn worst<'a>(judged: impl Iterator<Item = &'a Judged>) -> Option<&'a Judged> {
    judged.max_by(|a, b| growth(&a.change).total_cmp(&growth(&b.change)).then(a.steps.cmp(&b.steps)))
}

/// The phase to lead with: the worst that fails the gate, else the worst that changed, else the commonest.
pub fn leading(judged: &[Judged], limit_percent: Option<f64>) -> Option<&Judged> {
    worst(judged.iter().filter(|own| limit_percent.is_some_and(|limit| exceeds(&own.change, limit))))
        .or_else(|| worst(judged.iter().filter(|own| own.change.verdict == Verdict::Change)))
        .or_else(|| judged.iter().max_by_key(|own| own.steps))
}

pub fn phase_verdicts(readings: &[Reading], judged: &[Judged]) -> Vec<PhaseVerdict> {
    let row = |&Reading { phase, steps, change }| {
        let is_judged = judged.iter().any(|own| own.phase == phase);
        Some(PhaseVerdict { phase: phase?, matched_steps: steps, judged: is_judged, change })
    };
    readings.iter().filter_map(row).collect()
}

pub fn judge(judged: &[Judged], limit_percent: f64, headline: impl Fn(&Judged) -> Headline) -> Option<Gate> {
    let failed = worst(judged.iter().filter(|own| exceeds(&own.change, limit_percent)));
    Some(Gate { limit_percent, failed: failed.is_some(), worst: headline(failed.or(worst(judged.iter()))?) })
}

/// The matched steps of a side and all its finished ones, if too few are matched.
pub fn few_matched(side: &Side) -> Option<(u64, u64)> {
    let finished = side.steps.map(|steps| steps.saturating_sub(side.unfinished_steps));
    side.matched_steps.zip(finished).filter(|&(matched, all)| (matched as f64) < ENOUGH_MATCHED * all as f64)
}

/// A gate must not pass, or fail, on figures that do not compare like with like.
pub fn check(
    reports: [&Report; 2],
    sides: [&Side; 2],
    matching: Option<&Matching>,
    metric: Metric,
) -> Result<(), DiffError> {
    let refuse = |reason: String| Err(DiffError::CannotJudge(reason));
    let [old, new] = reports.map(named_gpus);
    if !old.is_empty() && !new.is_empty() && old != new {
        let [old, new] = [old, new].map(|names| Vec::from_iter(names).join(" and "));
        return refuse(format!("the GPU models differ: {old} and {new}. Record both sides on the same GPU model"));
    }
    for (index, name) in SIDES.iter().enumerate() {
        if let Some((matched, all)) = few_matched(sides[index]) {
            return refuse(format!(
                "only {matched} of the {name} side's {all} steps match a step of the other side, and at least \
                 80% must match. Record the same traffic on both, or select the common part with --phase and \
                 --tokens"
            ));
        }
        if loss_affects(metric, reports[index], matching.map(|own| own.has_untimed_steps(index))) {
            let what = if metric == Metric::Samples { "samples" } else { "records" };
            return refuse(format!(
                "the {name} side lost {what}, so its {} may be too low. `pping report` shows what is missing. \
                 Record it again, or select a complete part with --{name}-from and --{name}-to",
                metric.name()
            ));
        }
    }
    Ok(())
}

fn named_gpus(report: &Report) -> BTreeSet<&str> {
    let names = report.devices.iter().map(|device| device.name.as_str());
    names.filter(|name| !name.is_empty() && !name.starts_with("unnamed ")).collect()
}

/// `has_untimed_steps` is of the matched steps, and `None` where totals are compared.
fn loss_affects(metric: Metric, report: &Report, has_untimed_steps: Option<bool>) -> bool {
    let loss = &report.loss;
    let is_traced = report.totals.time_ns.is_some();
    match metric {
        Metric::Samples => loss.samples > 0 || loss.is_lower_bound && !is_traced && has_untimed_steps.is_none(),
        // A dropped record leaves no sign of where it belonged.
        _ if loss.records > 0 => true,
        // It is a mean of the launches that have a time.
        Metric::KernelMean => false,
        _ if is_traced => (loss.launches > 0 || loss.is_lower_bound) && has_untimed_steps.unwrap_or(true),
        _ => loss.is_lower_bound && metric == Metric::Launches,
    }
}
