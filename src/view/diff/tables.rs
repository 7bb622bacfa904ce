//! The evidence for a diff's verdict.

use analyze::diff::*;
use analyze::report::tokens_label;
use sorting::SortRows;

use super::words::{self, amount, from_to, is_change, mark, relative, signed};
use crate::view::figures::{count, marked, percent};
use crate::view::sheet::Column::{Figure, Text};
use crate::view::sheet::Sheet;

pub fn settings(sheet: &mut Sheet, settings: &[SettingChange], top: usize) {
    let value = |value: &Option<String>| match value.as_deref() {
        None => "(not set)".into(),
        Some("") => "(set)".into(),
        Some(value) => value.to_owned(),
    };
    let rows = settings.iter().take(top).map(|change| [change.name.clone(), value(&change.old), value(&change.new)]);
    if !settings.is_empty() {
        sheet.blank();
        sheet.table([Text("setting"), Text("old"), Text("new")], rows.collect());
        sheet.more(settings.len(), top);
    }
}

pub fn steps(sheet: &mut Sheet, steps: &StepChanges, top: usize) {
    let StepFigures { p50_ns, p99_ns, mean_ns, split, .. } = steps.all;
    let whole = [("median", p50_ns), ("p99", p99_ns), ("mean", mean_ns)].map(|(name, change)| (name.into(), change));
    let parts = split.into_iter().flat_map(words::parts).filter(|(_, part)| part.old + part.new > 0.0);
    let rows = whole.into_iter().chain(parts.map(|(name, change)| (format!("  {name}"), change))).map(|(name, own)| {
        [name, amount(own.old, true), amount(own.new, true), signed(own.delta, true), relative(own), mark(own)]
    });
    sheet.blank();
    sheet.table(
        [Text("step time"), Figure("old"), Figure("new"), Figure("delta"), Figure("% of old"), Text("result")],
        rows.collect(),
    );
    if steps.by_rank.len() > 1 {
        step_rows(sheet, "rank", &steps.by_rank, top);
    }
    if steps.phases.len() > 1 && steps.by_tokens.len() > steps.phases.len() {
        step_rows(sheet, "phase", &steps.phases, top);
    }
    if steps.by_tokens.len() > 1 {
        step_rows(sheet, "phase, tokens", &steps.by_tokens, top);
    }
}

fn step_rows(sheet: &mut Sheet, title: &str, rows: &[StepRow], top: usize) {
    let row = |StepRow { rank, phase, tokens, figures, .. }: &StepRow| {
        let name = [rank.map(|rank| rank.to_string()), phase.map(str::to_owned), tokens.map(tokens_label)];
        let parts = figures.split.map(words::parts);
        let [compute, communication, copies, idle] = [0, 1, 2, 3].map(|index| {
            let part = parts.map(|parts| parts[index].1).filter(|part| part.old + part.new > 0.0);
            part.map_or("-".into(), |part| signed(part.delta, true))
        });
        [
            name.into_iter().flatten().collect::<Vec<_>>().join(" "),
            format!("{} / {}", count(Some(figures.old_steps)), count(Some(figures.new_steps))),
            from_to(figures.p50_ns, true),
            relative(figures.p50_ns),
            mark(figures.p50_ns),
            compute,
            communication,
            copies,
            idle,
        ]
    };
    let columns = [
        Text(title),
        Figure("old / new steps"),
        Figure("median step"),
        Figure("% of old"),
        Text("result"),
        Figure("compute"),
        Figure("in collectives"),
        Figure("copies"),
        Figure("idle"),
    ];
    sheet.blank();
    sheet.table(columns, rows.iter().take(top).map(row).collect());
    sheet.more(rows.len(), top);
    sheet.define("compute", "this column and the next ones show the change in mean time per step.");
}

/// For each phase whose step changed, the headline's first: the parts that account for a twentieth of that or more.
pub fn changed_budget(diff: &Diff) -> impl Iterator<Item = (&str, &[PartChange])> {
    let mut phases: Vec<_> = diff.steps.iter().flat_map(|steps| &steps.phases).collect();
    phases.sort_rows_by_key(|row| row.phase != diff.headline.phase);
    phases.into_iter().filter(|row| is_change(row.figures.mean_ns) || is_change(row.figures.p50_ns)).filter_map(|row| {
        let least = row.figures.mean_ns.delta.abs() / 20.0;
        let parts = &row.budget[..row.budget.partition_point(|part| part.delta_ns.abs() > least)];
        parts.first().and(Some((row.phase?, parts)))
    })
}

pub fn budgets(sheet: &mut Sheet, diff: &Diff, top: usize) {
    let row = |part: &PartChange| {
        [part.name.clone(), amount(part.old_ns, true), amount(part.new_ns, true), signed(part.delta_ns, true)]
    };
    for (phase, parts) in changed_budget(diff) {
        let title = format!("part of the mean {phase} step");
        sheet.blank();
        sheet.table(
            [Text(&title), Figure("old"), Figure("new"), Figure("delta")],
            parts.iter().take(top).map(row).collect(),
        );
        sheet.more(parts.len(), top);
    }
}

/// A kernel or a group of them, as a row.
struct Entry {
    name: String,
    status: Status,
    costs: Costs,
    note: String,
}

pub fn kernels(sheet: &mut Sheet, diff: &Diff, top: usize) {
    let entry = |kernel: &KernelChange| {
        let was = kernel.old_label.as_ref().zip(kernel.old_name.as_ref());
        let was = was.map(|(label, name)| format!("was {}", if *label == kernel.label { name } else { label }));
        let launch = kernel
            .launch
            .iter()
            .filter_map(|change| Some(format!("{} {} -> {}", change.name, change.old.as_ref()?, change.new.as_ref()?)));
        let note = was.into_iter().chain(launch).chain(grown_stall(&kernel.stalls)).collect::<Vec<_>>().join(", ");
        Entry { name: kernel.label.clone(), status: kernel.status, costs: kernel.costs, note }
    };
    costs(sheet, diff, "kernel", diff.kernels.iter().map(entry).collect(), top);
    let kinds = [(Status::New, "new"), (Status::Gone, "removed"), (Status::Renamed, "renamed")];
    let counts = kinds.map(|(status, word)| (diff.kernels.iter().filter(|own| own.status == status).count(), word));
    let counts: Vec<_> =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, word)| format!("{count} {word}")).collect();
    if diff.kernels.len() > top && !counts.is_empty() {
        sheet.paragraph("Of all kernels: ", &format!("{}.", counts.join(", ")));
    }
}

/// Unless kernels were asked for by name, a cut is shown only if something in it changed.
pub fn groups(sheet: &mut Sheet, diff: &Diff, top: usize, has_kernel: bool) {
    let entry = |group: &GroupChange| {
        let was = group.old_label.as_ref().map(|label| format!("was {label}"));
        let note = group.detail.clone().into_iter().chain(was).chain(grown_stall(&group.stalls));
        Entry {
            name: group.label.clone(),
            status: group.status,
            costs: group.costs,
            note: note.collect::<Vec<_>>().join("  "),
        }
    };
    let classes = if diff.classes.len() > 1 { &diff.classes[..] } else { &[] };
    for (title, groups) in [("class", classes), ("call site", &diff.call_sites), ("line", &diff.lines)] {
        if has_kernel || groups.iter().any(|group| words::main(&group.costs).is_some_and(is_change)) {
            costs(sheet, diff, title, groups.iter().map(entry).collect(), top);
        }
    }
}

fn costs(sheet: &mut Sheet, diff: &Diff, title: &str, entries: Vec<Entry>, top: usize) {
    let is_time = diff.all_kernels.time_ns.is_some();
    let row = |Entry { name, status, costs, note }: &Entry| {
        let main = words::main(costs)?;
        // Only a line has no launches, and its time comes from samples.
        let figure = |value| marked(amount(value, is_time), is_time && costs.launches.is_none());
        let size = match status {
            Status::New => "new".into(),
            Status::Gone => "removed".into(),
            Status::Both | Status::Renamed => relative(main),
        };
        Some([
            name.clone(),
            if *status == Status::New { "-".into() } else { figure(main.old) },
            if *status == Status::Gone { "-".into() } else { figure(main.new) },
            signed(main.delta, is_time),
            size,
            mark(main),
            costs.launches.map_or("-".into(), |launches| from_to(launches, false)),
            costs.mean_ns.map_or("-".into(), |mean| from_to(mean, true)),
            note.clone(),
        ])
    };
    let figure = match diff.all_kernels {
        Costs { time_ns: Some(_), .. } => "time",
        Costs { samples: Some(_), .. } => "samples",
        _ => "launches",
    };
    let title = format!("{title}, {figure} {}", if diff.basis == Basis::PerStep { "per step" } else { "in total" });
    let columns = [
        Text(&title),
        Figure("old"),
        Figure("new"),
        Figure("delta"),
        Figure("% of old"),
        Text("result"),
        Figure("launches"),
        Figure("time per launch"),
        Text("note"),
    ];
    if !entries.is_empty() {
        sheet.blank();
        sheet.table(columns, entries.iter().take(top).filter_map(row).collect());
        sheet.more(entries.len(), top);
    }
}

/// Such as `barrier 10.0% -> 35.0%`.
fn grown_stall(stalls: &[StallChange]) -> Option<String> {
    let StallChange { reason, share } =
        stalls.iter().find(|stall| is_change(stall.share) && stall.share.delta > 0.0)?;
    Some(format!("{} {} -> {}", analyze::plain_words(reason), percent(Some(share.old)), percent(Some(share.new))))
}

pub fn stalls(sheet: &mut Sheet, stalls: &[StallChange], top: usize, has_kernel: bool) {
    let row = |StallChange { reason, share }: &StallChange| {
        let points = format!("{:+.1}", 100.0 * share.delta);
        [analyze::plain_words(reason).into(), percent(Some(share.old)), percent(Some(share.new)), points, mark(*share)]
    };
    if stalls.iter().any(|stall| has_kernel || is_change(stall.share)) {
        sheet.blank();
        let columns = [
            Text("warp state, % of samples"),
            Figure("old"),
            Figure("new"),
            Figure("percentage points"),
            Text("result"),
        ];
        sheet.table(columns, stalls.iter().take(top).map(row).collect());
        sheet.more(stalls.len(), top);
    }
}
