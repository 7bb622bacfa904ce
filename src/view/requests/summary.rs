//! All requests in brief.

use request_logs::{Examples, Kind, Summary};
use requests::{Cause, counted};

use super::{SIMULATED, estimate, rounded, table};
use crate::output::quoted;
use crate::view::Page;
use crate::view::figures::{count, duration, percent, share};
use crate::view::sheet::Column::{Figure, Text};
use crate::view::sheet::Sheet;

pub fn summary(page: &Page, summary: &Summary) -> String {
    let mut sheet = Sheet::new(page.width);
    if summary.simulated {
        sheet.warning(SIMULATED);
    }
    let Summary { requests, completed, addresses, apps, .. } = *summary;
    let addresses = if addresses == 1 { "1 address".into() } else { format!("{addresses} addresses") };
    let completed = completed.map(|count| format!(", {count} completed")).unwrap_or_default();
    sheet.heading(&format!(
        "{}{completed}; {addresses}, {}",
        counted(requests, "request"),
        counted(apps, "application")
    ));
    sheet.blank();
    let rows = summary.all_latencies().map(|(name, figures)| {
        let [mean, p50, p95, p99, max] =
            [figures.mean, figures.p50, figures.p95, figures.p99, figures.max].map(|time| rounded(Some(time)));
        [name.into(), count(Some(figures.count as u64)), mean, p50, p95, p99, max]
    });
    table(
        &mut sheet,
        [
            Text("latency"),
            Figure("requests"),
            Figure("mean"),
            Figure("p50"),
            Figure("p95"),
            Figure("p99"),
            Figure("max"),
        ],
        rows,
        0,
    );
    let rows = summary.slowest.iter().map(|slow| {
        [
            duration(Some(slow.latency_ns.unsigned_abs())),
            duration(slow.ttft_ns.map(i64::unsigned_abs)),
            rounded(slow.tpot_ns),
            count(slow.output_tokens.map(u64::from)),
            estimate(slow.gpu_ns),
            slow.main_cause.map_or("-", Cause::label).into(),
            slow.request_id.clone(),
        ]
    });
    let columns = [
        Figure("slowest requests"),
        Figure("TTFT"),
        Figure("TPOT"),
        Figure("output tokens"),
        Figure("GPU time"),
        Text("largest part"),
        Text("request"),
    ];
    table(&mut sheet, columns, rows, 0);
    if let Some(causes) = summary.causes_ns {
        let total = causes.0.into_iter().reduce(u64::saturating_add);
        let parts = Cause::ALL.into_iter().zip(causes.0).filter(|(_, time)| *time > 0);
        let parts: Vec<_> =
            parts.map(|(cause, time)| format!("{} ~{}", cause.label(), percent(share(time, total)))).collect();
        sheet.paragraph("Time:    ", &format!("shares of all requests' latency: {}", parts.join(", ")));
    }
    if let Some(gpu) = &summary.gpu {
        let [steps, requests] = [gpu.steps_ns, gpu.requests_ns].map(|time| duration(Some(time)));
        let others = Some(gpu.without_row_ns).filter(|&time| time > 0);
        let others = others.map(|time| format!(", and {} to requests that are not in the table", duration(Some(time))));
        let whose = format!("of which {requests} belongs to these requests{}", others.unwrap_or_default());
        sheet.paragraph("GPU:     ", &format!("{steps} of kernel time in steps, {whose}. {}", gpu.method));
    }
    accounting(&mut sheet, summary);
    summary.notes.iter().for_each(|note| sheet.paragraph("Note:    ", note));
    summary.missing.iter().for_each(|hint| sheet.paragraph("Missing: ", hint));
    sheet.legend();
    if let Some(slow) = summary.slowest.first() {
        let inputs: Vec<_> = page.inputs.iter().map(|input| quoted(input)).collect();
        sheet.blank();
        sheet.line(&format!("Next: pping requests {} --id {}", inputs.join(" "), quoted(&slow.request_id)));
    }
    sheet.into_text()
}

/// What was read, and what became of each record.
fn accounting(sheet: &mut Sheet, summary: &Summary) {
    let kinds = [
        (Kind::RouterLog, "router log", "event"),
        (Kind::Schedule, "schedule file", "record"),
        (Kind::Table, "earlier table", "row"),
        (Kind::Worker, "worker file", "row"),
        (Kind::Workbook, "workbook", "step"),
    ];
    let read = kinds.into_iter().filter_map(|(kind, file, record)| {
        let files: Vec<_> = summary.files.iter().filter(|file| file.kind == kind).collect();
        let records = counted(files.iter().map(|file| file.records).sum(), record);
        let dropped = Some(files.iter().map(|file| file.dropped).sum::<usize>()).filter(|&count| count > 0);
        let dropped = dropped.map(|count| format!(", {count} more skipped")).unwrap_or_default();
        (!files.is_empty()).then(|| format!("{} ({records}{dropped})", counted(files.len(), file)))
    });
    let marks = summary.marks.iter().filter(|(_, count)| **count > 0).map(|(mark, count)| format!("{count} {mark}"));
    for (lead, parts) in [("Read:    ", read.collect::<Vec<_>>()), ("Marked:  ", marks.collect())] {
        if !parts.is_empty() {
            sheet.paragraph(lead, &parts.join(", "));
        }
    }
    if summary.prefill_steps + summary.decode_steps > 0 {
        sheet.paragraph(
            "Steps:   ",
            &format!(
                "{} with prefill and {} without, counted once for each of their requests",
                summary.prefill_steps, summary.decode_steps
            ),
        );
    }
    let listed = |Examples { count, examples }: &Examples, what: &str| {
        (*count > 0).then(|| {
            format!("{count} {what}: {}{}", examples.join(", "), if *count > examples.len() { ", …" } else { "" })
        })
    };
    if let Some(log) = &summary.log {
        let copies = (log.copied_events > 0)
            .then(|| format!("{} also in another file, and counted once", counted(log.copied_events, "event")));
        let lines =
            listed(&log.ends_without_start, "ended without a start, and therefore skipped").into_iter().chain(copies);
        lines.for_each(|line| sheet.paragraph("Log:     ", &line));
    }
    if let Some(join) = &summary.join {
        sheet.paragraph(
            "Join:    ",
            &format!("{} of {} matched ({})", join.matched, counted(join.total, "request"), percent(Some(join.rate))),
        );
        let lines = [
            listed(&join.router_only, "known only to the router"),
            listed(&join.engine_only, "known only to an engine, and therefore skipped"),
            (join.superseded > 0)
                .then(|| format!("{} replaced by another record with the same id", counted(join.superseded, "record"))),
        ];
        lines.into_iter().flatten().for_each(|line| sheet.paragraph("         ", &line));
    }
}
