//! A change as people read it.

use analyze::diff::{Change, Costs, Diff, ENOUGH_STEPS, Gate, Headline, PhaseVerdict, Split, Verdict};

use crate::view::figures::{count, precise};

/// A time, or a count that may be a mean.
pub fn amount(value: f64, is_time: bool) -> String {
    match value {
        _ if is_time && value >= 1e9 => format!("{:.3} s", value / 1e9),
        _ if is_time && (1e5..1e6).contains(&value) => format!("{:.1} us", value / 1e3),
        _ if is_time => precise(Some(value.round() as u64)),
        _ if value.fract() == 0.0 || value >= 1000.0 => count(Some(value.round() as u64)),
        _ if value < 10.0 => format!("{value:.2}"),
        _ => format!("{value:.1}"),
    }
}

pub fn signed(delta: f64, is_time: bool) -> String {
    match delta {
        0.0 => "0".into(),
        _ => format!("{}{}", if delta < 0.0 { '-' } else { '+' }, amount(delta.abs(), is_time)),
    }
}

pub fn from_to(change: Change, is_time: bool) -> String {
    let [old, new] = [change.old, change.new].map(|value| amount(value, is_time));
    if old == new { old } else { format!("{old} -> {new}") }
}

pub fn relative(change: Change) -> String {
    change.relative.map_or("-".into(), |relative| format!("{:+.1}%", 100.0 * relative))
}

pub fn is_change(change: Change) -> bool {
    change.verdict == Verdict::Change
}

pub fn mark(change: Change) -> String {
    match change.verdict {
        Verdict::Change => "changed",
        Verdict::Noise => "within noise",
        Verdict::TooFew => "too little data",
    }
    .into()
}

/// The figure that a row is ranked by.
pub fn main(costs: &Costs) -> Option<Change> {
    costs.time_ns.or(costs.samples).or(costs.launches)
}

pub fn parts(split: Split) -> [(&'static str, Change); 4] {
    [
        ("compute", split.compute_ns),
        ("in collectives", split.communication_ns),
        ("copies", split.copies_ns),
        ("idle", split.idle_ns),
    ]
}

pub fn verdict(Headline { metric, label, change, .. }: &Headline, any_change: bool) -> String {
    let lead = match (change.verdict, metric.is_time(), change.delta > 0.0) {
        (Verdict::Noise, ..) if any_change => "CHANGED IN PARTS",
        (Verdict::Noise, ..) => "NO CHANGE beyond noise",
        (Verdict::TooFew, ..) => "TOO LITTLE DATA",
        (_, true, true) => "SLOWER",
        (_, true, false) => "FASTER",
        (_, false, true) => "MORE",
        (_, false, false) => "FEWER",
    };
    let [old, new] = [change.old, change.new].map(|value| amount(value, metric.is_time()));
    let size = change.relative.map(|_| {
        let noise = change.margin.map(|margin| format!("; noise is up to {:.1}%", 100.0 * margin / change.old));
        format!(" ({}{})", relative(*change), noise.unwrap_or_default())
    });
    let is_partial = change.verdict == Verdict::Noise && any_change;
    let parts = if is_partial { " That is within noise, but other figures changed." } else { "" };
    format!("{lead}: {label} went from {old} to {new}{}.{parts}", size.unwrap_or_default())
}

/// The phases that the headline is not about, as paragraphs with their leads.
pub fn phases(diff: &Diff) -> Vec<(&'static str, String)> {
    let words = |&PhaseVerdict { phase, matched_steps: steps, judged, change }: &PhaseVerdict| match change {
        Some(change) if judged => format!("{phase} {} ({})", relative(change), mark(change)),
        Some(change) => format!(
            "{phase} ({}) has only {steps} matched step{} on one side, and {ENOUGH_STEPS} are needed",
            relative(change),
            if steps == 1 { "" } else { "s" }
        ),
        None if steps == 0 => format!("no step of the phase \"{phase}\" matches a step on the other side"),
        None => format!("{phase} does not have this figure on both sides"),
    };
    let paragraph = |(lead, judged)| {
        let rows = diff.phases.iter().filter(|row| row.judged == judged && Some(row.phase) != diff.headline.phase);
        let rows: Vec<_> = rows.map(words).collect();
        (!rows.is_empty()).then(|| (lead, format!("{}.", rows.join("; "))))
    };
    [("Other phases: ", true), ("No verdict: ", false)].into_iter().filter_map(paragraph).collect()
}

pub fn gate_in_words(gate: &Gate) -> String {
    let Headline { label, change, .. } = &gate.worst;
    let growth = match change.relative {
        _ if change.delta == 0.0 => "stayed the same".into(),
        Some(relative) => format!("{} by {:.2}%", if relative > 0.0 { "grew" } else { "fell" }, 100.0 * relative.abs()),
        None => "grew from zero".into(),
    };
    let doubt = match change.verdict {
        Verdict::TooFew => ". There is too little data to separate this from noise: record for longer",
        Verdict::Noise if gate.failed => ". That is within noise: record for longer, or raise the limit",
        _ if !gate.failed
            && change.margin.is_some_and(|noise| 100.0 * (change.delta + noise) > gate.limit_percent * change.old) =>
        {
            ". Noise could hide growth beyond the limit, so this result is unreliable: record for longer"
        }
        _ => "",
    };
    let outcome = if gate.failed { "failed" } else { "passed" };
    format!("Gate {outcome}: {label} {growth}, and the limit is {}%{doubt}", gate.limit_percent)
}
