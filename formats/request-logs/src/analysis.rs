//! From the inputs to one table, in the order in which they build on each other.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde::Serialize;

use crate::groups::Groups;
use crate::merge::Merge;
use crate::read::{Earlier, RouterLogs, Schedule, Workbook};
use crate::table::{Key, Mark, Row, Source, Table};
use crate::{FileReport, Found, Join, Kind, Pairing, Summary, join, write};
use requests::{Engines, Story, counted};

pub struct Analysis {
    pub summary: Summary,
    pub(crate) table: Table,
    pub(crate) addresses: Groups,
    pub(crate) apps: Groups,
    /// Tables among the inputs that hold more than we would write in their place.
    pub(crate) tables_to_keep: Vec<PathBuf>,
    by_id: OnceLock<Vec<u32>>,
}

/// One request, from all that knows it.
#[derive(Serialize)]
pub struct Lookup {
    pub request_id: String,
    /// Its row of the enhanced table. Empty for a request that the capture knows and the router does not.
    pub row: serde_json::Map<String, serde_json::Value>,
    /// From the workers' files.
    pub worker_steps: Vec<Step>,
    pub capture: Option<Story>,
}

#[derive(Serialize)]
pub struct Step {
    /// Such as `t2-p-b3`.
    pub label: String,
    pub from: u64,
    pub wall_ns: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error("no request's id is or contains \"{0}\". Omit --id to list the slowest requests")]
    Unknown(String),
    #[error("\"{0}\" matches {1} requests, such as {2}. Pass a longer part of the id")]
    Ambiguous(String, usize, String),
    #[error(transparent)]
    Capture(#[from] capture::CaptureError),
}

impl Analysis {
    pub fn new(found: &Found, engines: Option<&Engines>) -> Self {
        let mut table = Table::default();
        let ((mut files, pairing), schedules, tables) = std::thread::scope(|scope| {
            let schedules = scope.spawn(|| found.of(Kind::Schedule).map(Schedule::read).collect::<Vec<_>>());
            let tables = scope.spawn(|| found.of(Kind::Table).map(Earlier::read).collect());
            (read_logs(found, &mut table), joined(schedules), joined(tables))
        });
        files.extend(schedules.iter().map(|schedule| schedule.report.clone()));
        let mut earlier = Merge::new(tables);
        earlier.add_routed(&mut table);

        let (mut matches, is_routed) = (Join::default(), table.rows.iter().any(|row| row.source == Source::Router));
        let has_entries = schedules.iter().any(|schedule| !schedule.entries.is_empty());
        if has_entries {
            join::schedules(&mut table, &schedules, !is_routed, &mut matches);
        }
        if let Some(engines) = engines {
            join::capture(&mut table, engines, !is_routed, &mut matches);
            join::events_of_captured_rows(&mut table);
        }
        earlier.add_ticks(&mut table, &schedules, is_routed, &mut matches);
        drop(schedules);
        let tables_to_keep = earlier.finish(&mut files);
        files.extend(found.of(Kind::Worker).map(|path| table.workers.read(path)));
        let (books, reports): (Vec<_>, Vec<_>) = found.of(Kind::Workbook).map(Workbook::read).unzip();
        let books: Vec<_> = books.into_iter().filter(|book| !book.steps.is_empty()).collect();
        files.extend(reports);
        let has_no_rows = table.rows.is_empty();
        let mut notes = join::workers(&mut table, &books, has_no_rows);
        for row in table.rows.iter_mut().filter(|row| row.source != Source::Worker) {
            row.marks
                .set(Mark::Unfinished, !row.is_completed() || row.key != Key::Unknown && row.ticks.finished.is_none());
            row.marks
                .set(Mark::OutOfOrder, row.ticks.is_out_of_order() || row.end.is_some_and(|end| Some(end) < row.start));
        }

        if !is_routed && matches.superseded > 0 {
            notes.push(format!(
                "{} had the same id as another request, and got no row.",
                counted(matches.superseded, "record")
            ));
        }
        notes.extend(table.capture.iter().flat_map(|capture| capture.notes.iter().cloned()));
        let has_ticks = matches.engine_only.count > 0 || table.rows.iter().any(|row| row.key != Key::Unknown);
        let [addresses, apps] = [Groups::of(&table, |row| row.address), Groups::of(&table, |row| row.app)];
        let summary = Summary {
            problems: found.passed_over.iter().cloned().chain(files.iter().flat_map(problems)).collect(),
            files,
            log: Some(pairing).filter(|pairing| pairing.events > 0),
            join: matches.counted(&table).filter(|_| has_entries || has_ticks || engines.is_some()),
            notes,
            missing: missing(&table, is_routed, has_ticks || has_entries, !books.is_empty()),
            ..Summary::of(&table, &addresses, &apps)
        };
        Self { summary, table, addresses, apps, tables_to_keep, by_id: OnceLock::new() }
    }

    pub(crate) fn rows_by_id(&self) -> impl Iterator<Item = &Row> {
        let Table { rows, texts, .. } = &self.table;
        // In this order the rows lie all over memory. Touching a few dozen at once lets their fetches overlap.
        self.by_id.get_or_init(|| self.table.by_id()).chunks(32).flat_map(move |chunk| {
            let chunk = chunk.iter().map(move |&row| &rows[row as usize]);
            std::hint::black_box(
                chunk.clone().fold(0, |sum, row| sum ^ row.ticks.total().unwrap_or(0) ^ i64::from(row.events)),
            );
            texts.touch(chunk.clone().flat_map(|row| [row.id, row.app]));
            chunk
        })
    }

    /// `wanted` is the router's id, the engine's, or a part that only one request has.
    pub fn look_up(&self, wanted: &str, engines: Option<&Engines>) -> Result<Lookup, LookupError> {
        let table = &self.table;
        let captured = table.capture.as_ref().map_or(&[][..], |capture| &capture.requests);
        let mut row_of = vec![None; captured.len()];
        for (at, row) in table.rows.iter().enumerate() {
            row.captured.into_iter().for_each(|index| row_of[index as usize] = Some(at));
        }
        let rows = table
            .rows
            .iter()
            .enumerate()
            .map(|(at, row)| (&table.texts[row.id], Some(at), row.captured.map(|at| at as usize)));
        let all: Vec<_> =
            rows.chain(captured.iter().enumerate().map(|(at, request)| (&*request.id, row_of[at], Some(at)))).collect();
        let mut found: Vec<_> =
            requests::find(all.iter().map(|(id, ..)| *id), wanted.trim()).into_iter().map(|at| all[at]).collect();
        found.sort_by_key(|&(_, row, index)| (row, index));
        found.dedup_by_key(|&mut (_, row, index)| (row, index));
        let [(id, row, index)] = found[..] else {
            let examples: Vec<_> = found.iter().take(3).map(|(id, ..)| *id).collect();
            return Err(match found.len() {
                0 => LookupError::Unknown(wanted.into()),
                count => LookupError::Ambiguous(wanted.into(), count, examples.join(", ")),
            });
        };
        let steps = row.filter(|_| index.is_none()).map_or(&[][..], |row| table.steps_of(row));
        Ok(Lookup {
            request_id: row.map_or(id, |row| &table.texts[table.rows[row].id]).to_owned(),
            row: row.map(|row| write::enhanced_row(table, &table.rows[row])).unwrap_or_default(),
            worker_steps: steps
                .iter()
                .map(|step| Step { label: step.label(), from: step.from, wall_ns: step.to - step.from })
                .collect(),
            capture: engines.zip(index).map(|(engines, index)| engines.story(index)).transpose()?,
        })
    }
}

/// A thread's result. Its panic becomes ours.
pub(crate) fn joined<T>(thread: std::thread::ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn read_logs(found: &Found, table: &mut Table) -> (Vec<FileReport>, Pairing) {
    let mut logs = RouterLogs::new(&mut table.texts);
    let mut files: Vec<_> = found.of(Kind::RouterLog).map(|path| logs.read(path)).collect();
    files.extend(found.maybe_logs.iter().map(|path| logs.read(path)).filter(|file| file.records + file.dropped > 0));
    let events = logs.events;
    (files, join::pair(table, events))
}

pub(crate) fn is_same_place(a: &Path, b: &Path) -> bool {
    let real = |path: &Path| Path::new(".").join(path).canonicalize().ok();
    real(a).is_some_and(|a| Some(a) == real(b))
}

fn problems(file: &FileReport) -> impl Iterator<Item = String> {
    let more = (file.more_problems > 0).then(|| {
        format!("{} more like these; in total, {} skipped", file.more_problems, counted(file.dropped, "record"))
    });
    file.problems.iter().cloned().chain(more).map(|problem| format!("{}: {problem}", file.path))
}

fn missing(table: &Table, is_routed: bool, has_ticks: bool, has_books: bool) -> Vec<&'static str> {
    let (has_capture, has_workers) = (table.capture.is_some(), !table.workers.steps.is_empty());
    let hints = [
        (
            !is_routed,
            "Pass the router's logs_*.log to add each request's time at the router, its address and the router lane.",
        ),
        (
            !has_ticks && !has_capture,
            "Pass vllm_schedule_*.json to add queue, prefill and decode times, TTFT and TPOT.",
        ),
        (
            !has_workers && has_books,
            "Pass *IntegratedWorker*.csv to put the workbooks' steps into the trace: workbooks have no timestamps.",
        ),
        (
            !has_workers && !has_books && !has_capture,
            "Pass *IntegratedWorker*.csv to add each step to the trace, and to get the merged workbook.",
        ),
        (!has_capture, "Pass a capture from pping-vllm to add each request's GPU time, and why it was slow."),
    ];
    hints.into_iter().filter(|(applies, _)| *applies).map(|(_, hint)| hint).collect()
}
