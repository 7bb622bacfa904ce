//! The step budget: where each millisecond of the mean step goes.

use std::cmp::Reverse;

use analyze::report::{BudgetKind, BudgetPart, Report, SourceKind, StepGroup, StepTimes};
use sorting::SortRows;

use super::figures::*;
use super::sheet::Column::{Figure, Text};
use super::sheet::Sheet;

/// The first screen has room for this many phases, and for this many parts over all of them.
const LEADING_PHASES: usize = 2;
const LEADING_PARTS: usize = 16;
/// A phase with less of the steps' wall time is not on it.
const MIN_PHASE_SHARE: f64 = 0.05;
const AT_PEAK: [&str; 2] = ["us at peak", "ms at peak"];

/// The overview's part, with `top` parts for each phase if that was chosen. Returns whether there was a budget to show.
pub fn leading(sheet: &mut Sheet, report: &Report, top: Option<usize>) -> bool {
    let phases = || report.steps.iter().flat_map(|steps| &steps.phases);
    let least = MIN_PHASE_SHARE * phases().map(|group| group.wall_ns.total as f64).sum::<f64>();
    let mut shown: Vec<_> =
        phases().filter(|group| group.timed_steps > 0 && group.wall_ns.total as f64 >= least).collect();
    // Each token waits for a decode step.
    shown.sort_rows_by_key(|group| Reverse(group.phase == "decode"));
    shown.truncate(LEADING_PHASES);
    tables(sheet, report, &shown, top.unwrap_or(LEADING_PARTS / shown.len().max(1)));
    !shown.is_empty()
}

/// A table with at most `most` parts for each group, and one legend for all.
pub fn tables(sheet: &mut Sheet, report: &Report, groups: &[&StepGroup], most: usize) {
    let mut shows_floor = false;
    for group in groups {
        table(sheet, report, group, most);
        shows_floor |= AT_PEAK.iter().any(|title| sheet.shows(title));
    }
    legend(sheet, report, groups, shows_floor);
}

pub fn legend(sheet: &mut Sheet, report: &Report, groups: &[&StepGroup], shows_floor: bool) {
    let parts = || groups.iter().flat_map(|group| &group.budget);
    let products = || parts().filter(|part| part.class.as_deref() == Some("gemm"));
    let lacks_shapes = report.source.kind == SourceKind::Import
        && products().next().is_some()
        && products().all(|part| part.detail.is_none());
    let at_peak = "\"At peak\" is the time that the same work would take at the GPU's peak FLOP/s or bandwidth, \
                   calculated from tensor shapes.";
    let shapes = "To compare with the GPU's peak rates, profile with record_shapes=True. For CUDA graphs, also pass a \
                  trace of the graph capture.";
    let ordinals = "\"#1\" and \"#2\" are the first and the second use of one kernel in a layer.";
    let has_ordinals = parts().any(|part| part.name.ends_with(" #1") || part.name.ends_with(" #2"));
    let notes = [shows_floor.then_some(at_peak), has_ordinals.then_some(ordinals), lacks_shapes.then_some(shapes)];
    if let notes @ [_, ..] = &notes.into_iter().flatten().collect::<Vec<_>>()[..] {
        sheet.paragraph("", &notes.join(" "));
    }
}

pub fn table(sheet: &mut Sheet, report: &Report, group: &StepGroup, most: usize) {
    let wall = group.wall_ns.mean;
    // A step of microseconds would be a column of zeros.
    let (unit, title, at_peak) =
        if wall < 1_000_000 { (1e3, "us/step", AT_PEAK[0]) } else { (1e6, "ms/step", AT_PEAK[1]) };
    let time = |time: u64| match time as f64 / unit {
        ..0.005 => "<0.01".into(),
        time => format!("{time:.2}"),
    };
    let row = |part: &BudgetPart| {
        [
            marked(time(part.time_ns), part.estimated),
            percent(share(part.time_ns, Some(wall))),
            part.floor_ns.map_or("-".into(), |floor| marked(time(floor), part.work_estimated)),
            part.name.clone(),
            work(part),
            reached(part).unwrap_or_default(),
        ]
    };
    let (shown, rest) = group.budget.split_at(if group.budget.len() <= most + 1 { group.budget.len() } else { most });
    let others = BudgetPart {
        name: format!("{} more (--top {})", rest.len(), group.budget.len()),
        time_ns: rest.iter().map(|part| part.time_ns).sum(),
        estimated: rest.iter().any(|part| part.estimated),
        ..BudgetPart::default()
    };
    sheet.blank();
    sheet.heading(&heading(group));
    [longest_step(group), median_step(report, group), limits(group)]
        .iter()
        .flatten()
        .for_each(|text| sheet.paragraph("", text));
    let columns = [Figure(title), Figure("% of step"), Figure(at_peak), Text("part"), Text("work"), Text("achieved")];
    sheet.table(columns, shown.iter().chain(rest.first().map(|_| &others)).map(row).collect());
}

fn heading(group: &StepGroup) -> String {
    let name = match group.phase {
        "other" => "Steps of unknown phase".into(),
        phase => phase[..1].to_uppercase() + &phase[1..],
    };
    let tokens = group.prefill_tokens.zip(group.decode_tokens).map(|(prefill, decode)| prefill as f64 + decode as f64);
    let load = match (tokens.map(|tokens| tokens / group.count.max(1) as f64), group.requests) {
        (Some(tokens), _) => format!(", {}", amount(tokens, "token")),
        (None, Some(requests)) => format!(", {}", amount(requests, "request")),
        (None, None) => String::new(),
    };
    let (mean, median) = (precise(Some(group.wall_ns.mean)), precise(Some(group.wall_ns.p50)));
    match group.finished() {
        1 => format!("{name}{load}: one step of {mean}."),
        steps => {
            format!("{name}{load}: {mean} per step (mean of {} steps). The median is {median}.", count(Some(steps)))
        }
    }
}

/// One step can make up much of the mean, and of each of its parts.
fn longest_step(group: &StepGroup) -> Option<String> {
    let (mean, longest) = (group.wall_ns.mean as f64, group.wall_ns.max);
    let rest = mean - (longest as f64 - mean) / (group.finished() as f64 - 1.0);
    let [longest, rest_mean] = [longest, rest as u64].map(|time| precise(Some(time)));
    (group.finished() > 2 && rest > 0.0 && rest < 0.9 * mean)
        .then(|| format!("The longest step takes {longest}. Without that step, the mean is about {rest_mean}."))
}

/// A few long steps can make the mean unlike the usual step.
fn median_step(report: &Report, group: &StepGroup) -> Option<String> {
    let median = Some(group.wall_ns.p50).filter(|_| group.finished() > 2)?;
    let is_near = |wall: u64| wall.abs_diff(median) <= median / 20;
    let own = report.steps.as_ref()?.each.iter().filter(|step| step.phase == group.phase && is_near(step.wall_ns));
    let times: Vec<_> = own.filter_map(|step| step.gpu).collect();
    let mean = |time: fn(&StepTimes) -> u64| times.iter().map(time).sum::<u64>().checked_div(times.len() as u64);
    let parts = [
        ("computes", mean(|own| own.compute_ns)?),
        ("is in collectives", mean(|own| own.communication_ns)?),
        ("copies", mean(|own| own.copies_ns)?),
        ("is idle", mean(|own| own.idle_ns)?),
    ];
    let words = parts
        .iter()
        .filter(|(_, time)| *time > median / 50)
        .map(|(verb, time)| format!("{verb} for {}", precise(Some(*time))));
    let mut words = Some(words.collect::<Vec<_>>()).filter(|_| !is_near(group.wall_ns.mean))?;
    let last = words.pop()?;
    let others = if words.is_empty() { String::new() } else { words.join(", ") + " and " };
    Some(format!("In a median step the GPU {others}{last}."))
}

fn limits(group: &StepGroup) -> Option<String> {
    let known = || group.budget.iter().filter_map(|part| Some((part.time_ns, part.floor_ns?)));
    let (time, floor) = (known().map(|(time, _)| time).sum::<u64>(), known().map(|(_, floor)| floor).sum());
    // A sum over a small part of the kernels would pass for the whole step's.
    let computed = group.budget.iter().filter(|part| part.kind == BudgetKind::Compute && part.floor_ns.is_some());
    let computed: u64 = computed.map(|part| part.time_ns).sum();
    group.per_step.filter(|times| computed > times.compute_ns / 5)?;
    let (time, floor) = (precise(Some(time)), precise(Some(floor)));
    Some(format!("The parts with known FLOPs or bytes take {time}. At the GPU's peak rates they would take {floor}."))
}

pub fn work(part: &BudgetPart) -> String {
    match (part.kind, &part.detail, part.launches) {
        (BudgetKind::Communication, Some(size), Some(launches)) => format!("{} of {size}", amount(launches, "call")),
        (_, Some(detail), _) => detail.clone(),
        (_, None, Some(launches)) => {
            // The hottest kernel's class would not describe the others.
            let class = part.class.as_ref().filter(|class| part.kernels.len() == 1 && *class != "other");
            amount(launches, &class.map_or("kernel".into(), |class| format!("{class} kernel")))
        }
        (_, None, None) => String::new(),
    }
}

fn reached(part: &BudgetPart) -> Option<String> {
    Some(format!("{} of {}", marked(whole_percent(part.share_of_peak()?), part.work_estimated), peak_of(part.bound)))
}
