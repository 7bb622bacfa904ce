//! Divides the mean step into parts that add up to its wall time. `docs/reference/steps.md` gives the method.
//!
//! The steps' own measurements say how long the GPU computed, communicated, copied and idled. The kernels' times only
//! divide the first two, so a budget adds up whatever is missing from it.

mod chains;
mod critical_path;
mod names;
mod tally;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ::names::Rules;
use capture::{Phase, StepTally, Tokens};
use sorting::SortRows;

use self::chains::Chains;
use self::critical_path::CriticalPath;
use self::names::PartNames;
use self::tally::{Contribution, Contributions, PartTally};
use crate::divide::divide;
use crate::identity::Devices;
use crate::operators::{Operators, Work};
use crate::positions::Positions;
use crate::report::*;
use crate::selection::SelectedKernels;
use crate::timeline::Matched;
use crate::units::precise_duration;

/// Sums that differ by less than this part are taken to be of the same kernels.
const TOLERANCE: f64 = 0.01;

pub struct Sources<'a> {
    pub inputs: &'a [SelectedKernels<'a>],
    pub kernels: &'a [Kernel],
    pub positions: &'a Positions,
    pub collectives: &'a Matched<'a>,
    pub timeline: Option<&'a Timeline>,
    pub devices: &'a Devices,
    pub rules: &'a Rules,
    /// Some graphs' kernels have no rows.
    pub has_unknown_graphs: bool,
}

pub fn fill(steps: &mut Steps, sources: &Sources) {
    let Sources { inputs, kernels, positions, collectives, devices, rules, .. } = *sources;
    let (mut tally, mut names) = (PartTally::default(), PartNames::new(kernels, rules));
    for (index, input) in inputs.iter().enumerate() {
        let operators = Operators::of(index, input.input, devices, rules);
        let path = CriticalPath::of(index, input, &positions.ordinals[index], kernels, collectives);
        tally.add_input((index, input), (&operators, &path), &mut names, kernels);
    }
    let chains = Chains::of(inputs, kernels);
    let Steps { phases, by_tokens, cells, .. } = steps;
    for group in phases.iter_mut().chain(by_tokens) {
        let Some(phase) = cells.iter().map(|cell| cell.phase).find(|phase| phase.name() == group.phase) else {
            continue;
        };
        let tokens = group.tokens.map(|[_, most]| Tokens(most));
        let mut measured = StepTally::default();
        let own = cells.iter().filter(|cell| cell.phase == phase && tokens.is_none_or(|tokens| tokens == cell.tokens));
        own.for_each(|cell| measured.merge(&cell.tally));
        let contributions = tokens.map_or_else(|| tally.of_phase(phase), |tokens| tally.of_class(phase, tokens));
        let mut parts = kernel_parts(&contributions, &tally, &measured, sources);
        parts.extend(other_parts(&measured, idle_of(phase, sources.timeline).filter(|_| tokens.is_none())));
        group.budget = per_step(parts, group.wall_ns.mean);
        if tokens.is_none() {
            // The steps' own times also hold the kernels that `--range` leaves out.
            let selected: f64 = contributions.values().map(|contribution| contribution.times.own).sum();
            group.chains =
                chains.in_steps(phase, selected.min(measured.kernel_time as f64) / measured.timed.max(1) as f64);
        }
    }
}

/// A part with its time over all the steps, and the share of that which is its floor.
struct Total {
    part: BudgetPart,
    time: f64,
    floor_share: Option<f64>,
}

impl Total {
    fn named(name: &str, kind: BudgetKind, time: f64) -> Self {
        Self { part: BudgetPart { name: name.into(), kind, ..BudgetPart::default() }, time, floor_share: None }
    }
}

fn kernel_parts(all: &Contributions, tally: &PartTally, measured: &StepTally, sources: &Sources) -> Vec<Total> {
    let own: f64 = all.values().map(|contribution| contribution.times.own).sum();
    // The kernels of steps that have no times are among the contributions too.
    let in_timed_steps = (measured.kernel_time as f64 / own.max(1.0)).min(1.0);
    let has_other_steps = measured.timed < measured.count();
    let scale = if has_other_steps || !sources.inputs.iter().all(|own| own.input.has_all_events) {
        in_timed_steps
    } else {
        1.0
    };
    let mut by_part = BTreeMap::<(BudgetKind, usize), Vec<(&Kernel, &Contribution)>>::new();
    for (&(part, row), contribution) in all {
        let kernel = &sources.kernels[row];
        let kind = if kernel.class == "communication" { BudgetKind::Communication } else { BudgetKind::Compute };
        by_part.entry((kind, part)).or_default().push((kernel, contribution));
    }
    let launches_per_step = scale / measured.wall.count.max(1) as f64;
    let (mut compute, mut communication) = (Vec::new(), Vec::new());
    for ((kind, part), own) in by_part {
        let mut total = kernel_part(&tally.names[part], kind, own, launches_per_step);
        total.time *= scale;
        total.part.estimated |= scale < 1.0 - TOLERANCE;
        if kind == BudgetKind::Compute { &mut compute } else { &mut communication }.push(total);
    }
    let mut waiting = Total::named("waiting for other ranks", BudgetKind::WaitingForRanks, 0.0);
    waiting.time = scale * all.values().map(|contribution| contribution.times.waited).sum::<f64>();
    waiting.part.estimated = !sources.inputs.iter().all(|own| own.input.has_all_events);
    communication.push(waiting);

    let rest = if sources.has_unknown_graphs { "graphs whose kernels are unknown" } else { "other kernels" };
    fit(&mut compute, Total::named(rest, BudgetKind::Compute, measured.split.compute as f64));
    fit(
        &mut communication,
        Total::named("other collectives", BudgetKind::Communication, measured.split.communication as f64),
    );
    compute.into_iter().chain(communication).collect()
}

fn kernel_part(name: &str, kind: BudgetKind, mut own: Vec<(&Kernel, &Contribution)>, launches_per_step: f64) -> Total {
    own.sort_rows_by(|a, b| b.1.times.own.total_cmp(&a.1.times.own));
    let (hottest, mut sum) = (own[0].0, own[0].1.clone());
    own[1..].iter().for_each(|(_, contribution)| sum.add(contribution));
    let working = sum.times.own - sum.times.waited;
    let floor_share =
        sum.work.and_then(|work| Some(work.floor_ns? / working)).filter(|share| *share > 0.0 && *share <= 1.0);
    let work = sum.work.filter(|_| floor_share.is_some() && kind == BudgetKind::Compute);
    let part = BudgetPart {
        name: name.into(),
        kind,
        bound: work.map(|work| if work.compute_ns > work.memory_ns { Bound::Compute } else { Bound::Memory }),
        padding_share: work.and_then(Work::padding_share).unwrap_or(0.0),
        padding_over_floor: work.and_then(|work| Some(work.padding_ns / work.floor_ns?)).unwrap_or(0.0),
        work_estimated: floor_share.and(sum.work).is_some_and(|work| work.is_estimate),
        estimated: sum.is_estimated,
        detail: sum.size.map(|(size, _)| if sum.has_other_sizes { size + " and others" } else { size }),
        launches: Some((sum.times.launches * launches_per_step * 100.0).round() / 100.0),
        class: Some(hottest.class.clone()),
        kernel: Some(hottest.name.clone()),
        kernels: own.iter().map(|(kernel, _)| kernel.name.clone()).collect(),
        ..BudgetPart::default()
    };
    Total { part, time: sum.times.exposed, floor_share }
}

/// Makes `parts` add up to the time of `whole`. What they leave unexplained keeps its name.
fn fit(parts: &mut Vec<Total>, mut whole: Total) {
    let sum: f64 = parts.iter().map(|part| part.time).sum();
    if sum < (1.0 - TOLERANCE) * whole.time {
        whole.time -= sum;
        return parts.push(whole);
    }
    for total in parts.iter_mut().filter(|_| sum > 0.0) {
        total.time *= whole.time / sum;
        total.part.estimated |= sum > (1.0 + TOLERANCE) * whole.time;
    }
}

/// With whether its causes are known for only some of the steps.
fn idle_of(phase: Phase, timeline: Option<&Timeline>) -> Option<(&PhaseIdle, bool)> {
    Some((timeline?.phase(phase.name())?, timeline?.coverage < 1.0))
}

fn other_parts(measured: &StepTally, causes: Option<(&PhaseIdle, bool)>) -> Vec<Total> {
    let (split, untimed) = (measured.split, measured.wall.total.saturating_sub(measured.split.total()));
    let mut idle = Total::named(IDLE, BudgetKind::Idle, split.idle as f64);
    let mut for_host = Total::named("GPU idle, waiting for the host", BudgetKind::Idle, 0.0);
    if let Some((PhaseIdle { idle: causes, .. }, is_estimated)) = causes {
        let scale = idle.time / causes.causes.iter().map(|cause| cause.time_ns as f64).sum::<f64>().max(1.0);
        let listed = |times: Vec<(&str, u64)>| {
            let mean = |time: u64| precise_duration((time as f64 * scale / measured.wall.count.max(1) as f64) as u64);
            let words = times.iter().take(2).map(|(name, time)| format!("{name} {}", mean(*time)));
            Some(words.collect::<Vec<_>>().join(", ")).filter(|text| !text.is_empty())
        };
        for_host.time = scale * causes.waiting_for_host_ns() as f64;
        for_host.part.detail = listed(causes.host_code.iter().map(|own| (&*own.place.name, own.time_ns)).collect());
        let others =
            causes.causes.iter().filter(|own| ![GapCause::HostLate, GapCause::Synchronization].contains(&own.cause));
        idle.time -= for_host.time;
        idle.part.detail = listed(others.map(|own| (own.cause.words(), own.time_ns)).collect());
        (idle.part.estimated, for_host.part.estimated) = (is_estimated, is_estimated);
    }
    vec![
        for_host,
        idle,
        Total::named("copies and memsets", BudgetKind::Copies, split.copies as f64),
        Total::named("paused by the profiler", BudgetKind::Profiler, split.paused as f64),
        Total::named("steps without GPU times", BudgetKind::Unknown, untimed as f64),
    ]
}

/// The longest first.
fn per_step(mut totals: Vec<Total>, mean_wall: u64) -> Vec<BudgetPart> {
    totals.retain(|total| total.time >= 0.5);
    totals.sort_rows_by(|a, b| a.part.name.cmp(&b.part.name));
    let times = divide(mean_wall, &Vec::from_iter(totals.iter().map(|total| total.time)));
    let part = |(Total { part, floor_share, .. }, time_ns): (Total, u64)| BudgetPart {
        time_ns,
        floor_ns: floor_share.map(|share| (share * time_ns as f64).ceil() as u64),
        ..part
    };
    let mut parts: Vec<_> = totals.into_iter().zip(times).map(part).filter(|part| part.time_ns > 0).collect();
    parts.sort_rows_by_key(|part| Reverse(part.time_ns));
    parts
}
