//! The two summaries in plain text.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use super::{Value, Written};
use crate::groups::Group;
use crate::table::TPOT_CATEGORIES;
use crate::{Analysis, Examples};
use requests::{Cause, Distribution, GPU_TIME_METHOD};
use sorting::SortRows;

const LISTED: usize = 10;

fn milliseconds(nanoseconds: Option<f64>) -> String {
    nanoseconds.map_or("-".into(), |time| format!("{:.3}", time / 1e6))
}

/// These files are printed on terminals too.
fn name(text: &str) -> String {
    if text.is_empty() { "(unknown)".into() } else { text.escape_debug().to_string() }
}

fn percent(part: usize, whole: usize) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole as f64)
}

fn report(
    analysis: &Analysis,
    file: File,
    title: &str,
    body: fn(&Analysis, &mut dyn Write) -> io::Result<()>,
) -> io::Result<Written> {
    let mut out = BufWriter::new(file);
    writeln!(out, "{title}\n{}\n", "=".repeat(title.len()))?;
    if analysis.summary.simulated {
        writeln!(out, "SIMULATED: the capture's figures come from the stand-in driver, not from a GPU.\n")?;
    }
    body(analysis, &mut out)?;
    out.flush().map(|()| Written::default())
}

fn latencies(out: &mut dyn Write, rows: impl Iterator<Item = (&'static str, Distribution)>) -> io::Result<()> {
    let titles = ["mean", "std", "min", "p50", "p95", "p99", "max"].map(|title| format!("{title:>12}"));
    writeln!(out, "\n{:<14}{:>10}{}", "Latency, ms", "requests", titles.concat())?;
    for (name, Distribution { count, mean, deviation, min, p50, p95, p99, max }) in rows {
        let figures = [Some(mean), deviation, Some(min), Some(p50), Some(p95), Some(p99), Some(max)];
        writeln!(
            out,
            "{name:<14}{count:>10}{}",
            figures.map(|figure| format!(" {:>11}", milliseconds(figure))).concat()
        )?;
    }
    Ok(())
}

fn examples(out: &mut dyn Write, title: &str, Examples { count, examples }: &Examples) -> io::Result<()> {
    writeln!(out, "{title}: {count}")?;
    examples.iter().try_for_each(|id| writeln!(out, "  {}", name(id)))
}

pub(super) fn summary(analysis: &Analysis, file: File) -> io::Result<Written> {
    report(analysis, file, "Request analysis summary", |Analysis { summary, table, addresses, apps, .. }, out| {
        if let Some((first, last)) = table.events.first().zip(table.events.last()) {
            let [from, to] = [first, last].map(|event| {
                let date = jiff::Timestamp::from_nanosecond(event.time.get().into()).unwrap_or_default();
                format!("{} ({date:.3})", Value::seconds(Some(event.time)).to_json())
            });
            writeln!(out, "Records: {}\nTime range: {from} to {to}", table.events.len())?;
        }
        if let Some(log) = &summary.log {
            examples(out, "Ends without a start", &log.ends_without_start)?;
        }
        writeln!(out, "Requests: {}", summary.requests)?;
        let completed = summary.completed.map(|count| format!("{count} ({})", percent(count, summary.requests)));
        writeln!(out, "Completed: {}", completed.as_deref().unwrap_or("unknown"))?;
        for (mark, count) in summary.marks.iter().filter(|(_, count)| **count > 0) {
            writeln!(out, "Marked {mark}: {count}")?;
        }
        let durations = table.rows.iter().filter_map(|row| row.duration()).map(|time| time as f64);
        let durations = summary.duration_ns.or_else(|| Distribution::of(durations));
        latencies(out, durations.map(|figures| ("duration", figures)).into_iter())?;
        let line = |out: &mut dyn Write, rank: usize, text: &str, group: Group| {
            let (total, mean) = (requests::counted(group.total(), "request"), milliseconds(group.mean_duration()));
            writeln!(
                out,
                "{rank:>3}. {}: {total}, {} completed, mean {mean} ms",
                name(text),
                group.completed().map_or("-".into(), |count| percent(count, group.total()))
            )
        };
        writeln!(out, "\nAddresses, busiest first: {}", summary.addresses)?;
        (1..)
            .zip(addresses.iter(table))
            .try_for_each(|(rank, group)| line(out, rank, group.shared(|row| row.address), group))?;
        writeln!(out, "\nThe busiest of {} applications", summary.apps)?;
        (1..=LISTED)
            .zip(apps.iter(table))
            .try_for_each(|(rank, group)| line(out, rank, group.shared(|row| row.app), group))
    })
}

pub(super) fn performance(analysis: &Analysis, file: File) -> io::Result<Written> {
    report(analysis, file, "Performance analysis report", |Analysis { summary, table, addresses, .. }, out| {
        writeln!(out, "Requests: {}", summary.requests)?;
        if let Some(join) = &summary.join {
            writeln!(out, "Matched: {}/{} ({})", join.matched, join.total, percent(join.matched, join.total))?;
            examples(out, "Known only to the router", &join.router_only)?;
            examples(out, "Known only to an engine", &join.engine_only)?;
        }
        latencies(out, summary.all_latencies())?;
        writeln!(out, "\nTPOT categories: under 10, 50 and 100 ms, and above")?;
        for (category, count) in TPOT_CATEGORIES.map(|category| (category, summary.tpot_categories[category])) {
            writeln!(out, "  {category}: {count} ({})", percent(count, summary.requests))?;
        }
        if let Some(Distribution { mean, p50, max, .. }) = summary.tokens_per_second {
            writeln!(out, "\nTokens per second of a request: mean {mean:.2}, median {p50:.2}, peak {max:.2}")?;
        }
        let means = addresses.iter(table).filter_map(|group| Some((group.mean(|row| row.ticks.tpot())?, group)));
        let mut means: Vec<_> = means.collect();
        means.sort_rows_by(|a, b| a.0.total_cmp(&b.0));
        writeln!(out, "\nThe addresses with the lowest mean TPOT")?;
        for (rank, (mean, group)) in (1..=LISTED).zip(means) {
            writeln!(out, "{rank:>3}. {}: {} ms", name(group.shared(|row| row.address)), milliseconds(Some(mean)))?;
        }
        if let Some(causes) = summary.causes_ns {
            writeln!(out, "\nWhere the requests' time went (estimated)")?;
            for (cause, time) in Cause::ALL.into_iter().zip(causes.0) {
                writeln!(out, "  {}: {} ms", cause.label(), milliseconds(Some(time as f64)))?;
            }
        }
        if let Some(gpu) = &summary.gpu {
            let [steps, requests] = [gpu.steps_ns, gpu.requests_ns].map(|time| milliseconds(Some(time as f64)));
            writeln!(
                out,
                "\nGPU time: {steps} ms in steps, of which {requests} ms belongs to these requests.\n{GPU_TIME_METHOD}"
            )?;
            if gpu.without_row_ns > 0 {
                writeln!(
                    out,
                    "Requests that are not in the table took {} ms.",
                    milliseconds(Some(gpu.without_row_ns as f64))
                )?;
            }
        }
        Ok(())
    })
}
