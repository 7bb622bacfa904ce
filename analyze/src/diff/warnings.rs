//! What the reader must know before trusting a comparison.

use super::SIDES;
use super::document::{Basis, Diff, Warning};
use super::gate::few_matched;
use crate::report::{Report, SourceKind};

/// Totals over launch counts that differ by more are mostly a matter of length.
const LIKE_LENGTH: f64 = 0.05;
/// Clocks that differ by more move compute-bound kernels well beyond noise.
const LIKE_CLOCKS: f64 = 0.02;

/// `blurred` are the phases that were matched without their tokens.
pub fn collect(reports: [&Report; 2], diff: &Diff, blurred: &[&str]) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let mut warn = |id, text: Option<String>| warnings.extend(text.map(|text| Warning { id, text }));
    let only = |test: &dyn Fn(&Report) -> bool| match reports.map(test) {
        [true, false] => Some(SIDES[0]),
        [false, true] => Some(SIDES[1]),
        _ => None,
    };
    let changed = |kind: &str| {
        let both = diff.settings.iter().filter(|change| change.kind == kind);
        let both = both
            .filter_map(|change| Some(format!("{} {} -> {}", change.name, change.old.as_ref()?, change.new.as_ref()?)));
        Some(both.collect::<Vec<_>>().join(", ")).filter(|list| !list.is_empty())
    };

    let simulated = only(&|report| report.source.kind == SourceKind::Simulated);
    warn(
        "simulated",
        simulated.map(|side| format!("only the {side} side is simulated, so its figures are not measurements")),
    );
    warn("gpu", changed("gpu").map(|list| format!("the GPUs differ: {list}")));
    warn("clocks", clocks(reports));
    warn("versions", changed("version").map(|list| format!("versions differ: {list}")));
    let recorders = reports.map(|report| report.environment.imported_from.as_deref());
    let [old, new] =
        recorders.map(|recorder| recorder.map_or("a capture".into(), |name| format!("imported from {name}")));
    let text = format!("the old side is {old} and the new side is {new}; profilers slow the host by different amounts");
    warn("imported", (old != new).then_some(text));
    let traces_python = only(&|report| report.processes.iter().any(|own| own.facts.contains_key("python_tracing")));
    let text = |side| format!("only the {side} side traced Python calls, which lengthens its steps and its idle time");
    warn("python_tracing", traces_python.map(text));
    let timed = only(&|report| report.totals.time_ns.is_some());
    warn(
        "untimed",
        timed.map(|side| format!("only the {side} side timed its kernels, so their times are not compared")),
    );
    for (side, report) in SIDES.iter().zip(reports) {
        warn("loss", loss(report).map(|lost| format!("the {side} side {lost}, so its figures may be too low")));
        let text = format!("the {side} side timed graphs as a whole, so the times of their kernels are estimates");
        warn("estimated", (report.totals.estimated_time_ns > 0).then_some(text));
    }

    let stepped = only(&|report| report.steps.as_ref().is_some_and(|steps| steps.count > 0));
    warn("steps", stepped.map(|side| format!("only the {side} side has steps, so totals are compared")));
    let text = format!("one side has no token counts, so {} steps are matched by phase alone", blurred.join(" and "));
    warn("tokens", (!blurred.is_empty()).then_some(text));
    for (side, figures) in SIDES.iter().zip([&diff.old, &diff.new]) {
        let text =
            |(own, all)| format!("only {own} of the {side} side's {all} steps match a similar step on the other side");
        warn("unmatched", few_matched(figures).map(text));
    }
    let launches = diff.all_kernels.launches.filter(|_| diff.basis == Basis::Total);
    let uneven = launches.filter(|change| change.relative.is_some_and(|relative| relative.abs() > LIKE_LENGTH));
    let text = uneven.map(|launches| {
        format!(
            "the new side has {} launches and the old side {}. If one side simply ran longer, use --metric kernel-mean",
            launches.new, launches.old
        )
    });
    warn("length", text);
    warnings
}

fn clocks(reports: [&Report; 2]) -> Option<String> {
    let [old, new] = reports.map(|report| {
        let clocks = report.devices.iter().filter_map(|device| device.metric("busy_sm_clock_hz"));
        clocks.map(|clock| clock.mean / 1e6).reduce(f64::min)
    });
    let (old, new) = old.zip(new).filter(|(old, new)| (new - old).abs() > LIKE_CLOCKS * old)?;
    Some(format!("the slowest GPU ran at {old:.0} MHz on the old side, and at {new:.0} MHz on the new side"))
}

fn loss(report: &Report) -> Option<String> {
    let loss = &report.loss;
    let lost = [
        (loss.records, "records"),
        (loss.samples, "samples"),
        (loss.stacks, "stacks"),
        (loss.launches, "launch times"),
    ];
    let lost: Vec<_> =
        lost.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect();
    match lost[..] {
        [] => loss.is_lower_bound.then(|| "lost an unknown amount of data".into()),
        _ => Some(format!("lost {}", lost.join(", "))),
    }
}
