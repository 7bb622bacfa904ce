//! `trace_view.json`: a process for each address, and in it five lanes for each application.

use std::fs::File;
use std::io::{self, Write};
use std::sync::mpsc::{SyncSender, sync_channel};

use foldhash::HashSet;
use formats::export::chrome::{Json, Writer};
use serde_json::json;

use super::{Value, Written};
use crate::analysis::{Analysis, joined};
use crate::table::{Row, Source, StepSpan, Table};
use requests::ticks::{Moment, between};

/// Past this many requests no viewer opens the file, and it gets only the spans that the scripts drew, and steps.
const MOST_WITH_PHASES: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    Router,
    Total,
    Schedule,
    Prefill,
    Decode,
}

impl Lane {
    const ALL: [Self; 5] = [Self::Router, Self::Schedule, Self::Prefill, Self::Decode, Self::Total];

    /// The end of its `tid`, its `cat`, and the start of its spans' names.
    fn names(self) -> [&'static str; 3] {
        match self {
            Self::Router => ["router", "router", "Router"],
            Self::Schedule => ["schedule", "schedule", "Schedule"],
            Self::Prefill => ["prefill", "prefill", "Prefill"],
            Self::Decode => ["decode", "decode", "Decode"],
            Self::Total => ["total", "total_execution", "Total Execution"],
        }
    }

    fn extent(self, Row { start, end, ticks, source, .. }: &Row) -> (Moment, Moment) {
        match self {
            Self::Router => (start.filter(|_| *source == Source::Router), *end),
            Self::Schedule => (ticks.added, ticks.scheduled),
            Self::Prefill => (ticks.scheduled, ticks.first_token),
            Self::Decode => (ticks.first_token, ticks.finished),
            Self::Total => (ticks.added, ticks.finished),
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    from: u64,
    lane: Lane,
    is_step: bool,
    /// Of a step, or else of a row.
    index: u32,
}

fn spans(table: &Table) -> Vec<Span> {
    let mut has_steps = vec![table.rows.len() > MOST_WITH_PHASES; table.rows.len()];
    let mut spans = Vec::with_capacity(table.steps.len() + 3 * table.rows.len());
    for (step, index) in table.steps.iter().zip(0..) {
        has_steps[step.row as usize] = true;
        let lane = if step.has_prefill { Lane::Prefill } else { Lane::Decode };
        spans.push(Span { from: step.from, lane, is_step: true, index });
    }
    for ((row, has_steps), index) in table.rows.iter().zip(has_steps).zip(0..) {
        for lane in Lane::ALL.into_iter().filter(|lane| !has_steps || !matches!(lane, Lane::Prefill | Lane::Decode)) {
            let (from, to) = lane.extent(row);
            spans.extend(between(from, to).and(from).map(|from| Span {
                from: from.get(),
                lane,
                is_step: false,
                index,
            }));
        }
    }
    spans.sort_unstable();
    spans
}

pub(super) fn write(Analysis { table, summary, .. }: &Analysis, file: File) -> io::Result<Written> {
    let spans = spans(table);
    let step_of = |span: &Span| span.is_step.then(|| &table.steps[span.index as usize]);
    let row_of = |span: &Span| step_of(span).map_or(span.index, |step| step.row) as usize;
    let mut lanes = vec![0u8; table.rows.len()];
    spans.iter().for_each(|span| lanes[row_of(span)] |= 1 << span.lane as u8);

    // It is over half of all that is written, so one thread spells the next spans while another writes the last.
    std::thread::scope(|scope| {
        let (sender, buffers) = sync_channel::<Vec<u8>>(4);
        let writing = scope.spawn(|| buffers.into_iter().try_for_each(|bytes| (&file).write_all(&bytes)));
        let spell = |mut writer: Writer| {
            name_lanes(&mut writer, table, &lanes, summary.simulated)?;
            spans
                .iter()
                .try_for_each(|span| draw(&mut writer, table, &table.rows[row_of(span)], span, step_of(span)))?;
            let other = json!({"version": "pping.requests/1", "total_requests": summary.requests, "simulated": summary.simulated});
            writer.finish(&[("displayTimeUnit", json!("ms")), ("otherData", other)])
        };
        let spelled = spell(Writer::begin(&mut ToThread(sender), &[]));
        joined(writing).and(spelled)
    })?;
    let note = (table.rows.len() > MOST_WITH_PHASES).then(|| {
        format!("The trace is too large for most viewers. With over {MOST_WITH_PHASES} requests, its prefill and decode lanes contain only steps.")
    });
    Ok(Written { records: Some(spans.len()), notes: note.into_iter().collect(), ..Written::default() })
}

/// Hands the bytes to a thread that writes them. If that thread fails, it has the error that says why.
struct ToThread(SyncSender<Vec<u8>>);

impl Write for ToThread {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(bytes.to_vec()).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Json for Value<'_> {
    fn write(&self, out: &mut Vec<u8>) {
        self.push_json(out);
    }
}

/// `lanes` has, for each row, a bit for each lane that it is drawn on.
fn name_lanes(writer: &mut Writer, table: &Table, lanes: &[u8], is_simulated: bool) -> io::Result<()> {
    let mut used: Vec<_> = table
        .rows
        .iter()
        .zip(lanes)
        .filter(|(_, lanes)| **lanes != 0)
        .map(|(row, &lanes)| (row.app, row.address, lanes))
        .collect();
    used.sort_unstable();
    let mut named = HashSet::default();
    for same in used.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
        let ([app, address], lanes) = ([same[0].0, same[0].1], same.iter().fold(0, |all, one| all | one.2));
        let (is_new, app, address) = (named.insert(address), &table.texts[app], process(&table.texts[address]));
        if is_new {
            writer.event().field("name", "process_name").field("ph", "M").field("ts", 0u32).field("pid", address);
            writer
                .args()
                .field("name", ["DP Instance: ", address, if is_simulated { " (simulated)" } else { "" }])
                .end()?;
        }
        for lane in Lane::ALL.into_iter().filter(|&lane| lanes >> lane as u8 & 1 == 1) {
            let ([suffix, _, title], phase) = (lane.names(), if lane == Lane::Total { "" } else { " Phase" });
            writer.event().field("name", "thread_name").field("ph", "M").field("ts", 0u32).field("pid", address);
            writer.field("tid", [app, "_", suffix]);
            writer.args().field("name", ["app_", last(app, 6), " - ", title, phase]).end()?;
        }
    }
    Ok(())
}

fn draw(writer: &mut Writer, table: &Table, row: &Row, span: &Span, step: Option<&StepSpan>) -> io::Result<()> {
    let [suffix, category, title] = span.lane.names();
    let [prefix, key] = Some(table.key(row)).filter(|[_, key]| !key.is_empty()).unwrap_or(["", &table.texts[row.id]]);
    let short = [last(prefix, 8usize.saturating_sub(last(key, 8).chars().count())), last(key, 8)];
    let (app, address) = (&table.texts[row.app], process(&table.texts[row.address]));
    let (from, to) = span.lane.extent(row);
    let end = step.map_or(to.map_or(0, u64::from), |step| step.to);
    let microseconds = |time: u64| time.saturating_add(500) / 1000;

    let (dash, label) = step.map_or(("", String::new()), |step| ("-", step.label()));
    writer.event().field("name", [title, dash, &label, ": req_", short[0], short[1]]).field("cat", category);
    // Both ends are rounded, so that spans that touch do not come to overlap.
    let start = microseconds(span.from);
    writer.field("ph", "X").field("ts", start).field("dur", microseconds(end) - start);
    writer.field("pid", address).field("tid", [app, "_", suffix]);
    writer.args().field("request_key", [prefix, key]).field("request_display", ["req_", short[0], short[1]]);
    writer.field("app_id", app).field("address", address).field("stage", category);

    let mut argument = |name: &str, value: Value| _ = writer.field(name, value);
    let ticks = &row.ticks;
    if let Some(step) = step {
        argument("step_type", Value::Text(if step.has_prefill { "P" } else { "D" }));
        argument("step_number", Value::count(step.number));
        argument("step_sequence", Value::count(step.sequence));
        argument("step_duration_ms", Value::milliseconds(Some(step.to - step.from)));
        argument("absolute_start_time", Value::seconds(Some(step.from)));
        argument("absolute_end_time", Value::seconds(Some(step.to)));
        let relative = ticks.added.map(|added| (i128::from(step.from) - i128::from(added.get())) as f64 / 1e9);
        argument("relative_start", relative.map_or(Value::Empty, Value::Number));
        return writer.raw_fields(&table.batches[step.batch as usize]).end();
    }
    let names = match span.lane {
        Lane::Router => ["start_time", "end_time"],
        Lane::Schedule => ["add_tick", "schedule_tick"],
        Lane::Prefill => ["schedule_tick", "prefill_done_tick"],
        Lane::Decode => ["prefill_done_tick", "finish_tick"],
        Lane::Total => ["add_tick", "finish_tick"],
    };
    argument(names[0], Value::seconds(from));
    argument(names[1], Value::seconds(to));
    if span.lane == Lane::Schedule {
        argument("wait_time_ms", Value::milliseconds(ticks.queue()));
    } else if span.lane == Lane::Total {
        argument("total_time_ms", Value::milliseconds(ticks.total()));
        argument("schedule_time_ms", Value::milliseconds(ticks.until_scheduled()));
        argument("prefill_time_ms", Value::milliseconds(ticks.prefill()));
        argument("decode_time_ms", Value::milliseconds(ticks.decode()));
        if let Some(request) = table.captured(row) {
            argument("estimated_gpu_ms", Value::milliseconds(request.gpu_ns));
            argument("main_cause", Value::Text(request.main_cause.map_or("", requests::Cause::name)));
        }
    }
    writer.end()
}

fn process(address: &str) -> &str {
    if address.is_empty() { "unknown" } else { address }
}

fn last(text: &str, characters: usize) -> &str {
    &text[text.char_indices().rev().take(characters).last().map_or(text.len(), |(at, _)| at)..]
}
