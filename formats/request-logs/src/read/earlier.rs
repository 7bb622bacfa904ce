//! `request_statistics.csv` or its enhanced form, from an earlier run of this command or of the scripts before it.

use std::path::{Path, PathBuf};

use formats::csv_text::unguarded;

use super::csv_file::CsvFile;
use super::numbers::{self, BadNumber, DecimalMark};
use super::schedule::{FIELDS, set_field};
use super::{FileReport, Kind, quoted};
use crate::table::{Mark, Row, Source, Table, app_of};
use requests::ticks::{Moment, Ticks};

pub(crate) struct Earlier {
    pub path: PathBuf,
    pub report: FileReport,
    /// This command wrote it.
    pub is_ours: bool,
    pub has_ticks: bool,
    /// One row for each id.
    pub table: Table,
    /// One for each row of `table`.
    pub rows_in_file: Vec<RowInFile>,
}

pub(crate) struct RowInFile {
    pub line: usize,
    /// It has a capture's figures, which are not read.
    pub has_causes: bool,
}

struct Columns {
    id: usize,
    texts: [Option<usize>; 6],
    times: [Option<usize>; 2],
    ticks: [Option<usize>; 6],
    durations: [Option<usize>; 5],
    events: Option<usize>,
}

const TEXTS: [&str; 6] = ["app_id", "address", "original_request_key", "file_source", "source", "marks"];
const TIMES: [&str; 2] = ["start_time", "end_time"];
const DURATIONS: [&str; 5] =
    ["duration_ms", "add_to_schedule_ms", "schedule_to_prefill_ms", "prefill_to_finish_ms", "total_execution_ms"];
const ROUNDED: &str = "the times were rounded, probably by a spreadsheet. Such rows are marked `rounded`, and have the durations \
    that the table states, or none";

impl Earlier {
    pub fn read(path: &Path) -> Self {
        let (mut table, mut rows_in_file, mut is_ours, mut has_ticks) =
            (Table::default(), Vec::<RowInFile>::new(), false, false);
        let report = FileReport::of(path, Kind::Table, |report| {
            let mut file = CsvFile::open(path, "request_id", &[&TIMES, &FIELDS[..4]].concat(), report)?;
            [is_ours, has_ticks] = ["marks", "add_tick"].map(|name| file.column(name).is_some());
            let (columns, cause) = (Columns::of(&file, report)?, file.column("main_cause"));
            let (mut mark, mut is_rounded, mut disagrees) = (None, false, false);
            file.for_each_row(report, |line, cells, report| {
                let times = columns.times.iter().chain(&columns.ticks[..4]).flatten();
                mark = mark.or_else(|| times.filter_map(|&at| DecimalMark::in_time(cells[at])).next());
                // Whole seconds show no mark.
                let durations = columns.durations.iter().flatten();
                let mark = mark.or_else(|| durations.filter_map(|&at| DecimalMark::in_time(cells[at])).next());
                let (mark, mut problems) = (mark.unwrap_or_default(), Vec::new());
                let (mut row, key) = columns.row(cells, mark, &mut table, &mut problems)?;
                if let Some(first) = table.row_with(row.id) {
                    table.rows[first].marks.set(Mark::Repeated, true);
                    return Err(format!(
                        "line {} also has the id {}",
                        rows_in_file[first].line,
                        quoted(&table.texts[row.id])
                    ));
                }
                for problem in problems {
                    report.note(|| format!("line {line}: {problem}; it is left empty"));
                }
                let stated = columns.durations.map(|at| numbers::milliseconds(cells[at?], mark));
                if undo_rounding(&mut row, stated) && !std::mem::replace(&mut is_rounded, true) {
                    report.note(|| format!("line {line}: {ROUNDED}"));
                }
                let error = stated[0].zip(row.duration()).map(|(stated, own)| stated.abs_diff(own as u64));
                if error > Some(numbers::TOLERANCE) && !std::mem::replace(&mut disagrees, true) {
                    report.note(|| {
                        format!("line {line}: duration_ms is not end_time minus start_time; end_time and start_time are used")
                    });
                }
                let at = table.push(row);
                if !key.is_empty() || row.ticks != Ticks::default() {
                    table.set_key(at, if key.is_empty() { unguarded(cells[columns.id]) } else { key });
                }
                rows_in_file.push(RowInFile { line, has_causes: cause.is_some_and(|at| !cells[at].is_empty()) });
                Ok(())
            })
        });
        Self { path: path.into(), report, is_ours, has_ticks, table, rows_in_file }
    }
}

/// If the row's times are rounded, counts the later ones from the first by its [`DURATIONS`].
fn undo_rounding(row: &mut Row, [duration, queue, prefill, decode, total]: [Option<u64>; 5]) -> bool {
    let Ticks { added, scheduled, first_token, finished, .. } = row.ticks;
    let spans = [
        (row.start, row.end, duration),
        (added, scheduled, queue),
        (scheduled, first_token, prefill),
        (first_token, finished, decode),
        (added, finished, total),
    ];
    // A phase may well take no time, so one without a stated duration counts only where no phase has one.
    let states_phases = queue.or(prefill).or(decode).or(total).is_some();
    let mut telling = spans.into_iter().filter(|(.., stated)| stated.is_some() || !states_phases);
    if !telling.any(|(from, to, stated)| numbers::are_rounded(from, to, stated)) {
        return false;
    }
    let after = |from: Moment, time: Option<u64>| from?.checked_add(time?);
    let ticks = &mut row.ticks;
    row.end = row.end.and(after(row.start, duration)).or(row.end);
    ticks.scheduled = scheduled.and(after(added, queue));
    ticks.first_token = first_token.and(after(ticks.scheduled, prefill));
    ticks.finished = finished.and(after(added, total).or(after(ticks.first_token, decode)));
    if finished.is_some() && ticks.finished.is_none() {
        *ticks = Ticks { added: None, scheduled: None, first_token: None, finished, ..*ticks };
    }
    row.marks.set(Mark::Rounded, true);
    true
}

impl Columns {
    fn of(file: &CsvFile, report: &mut FileReport) -> Result<Self, String> {
        let has_ticks = FIELDS[..4].iter().any(|name| file.column(name).is_some());
        file.require(&["request_id"])?;
        if has_ticks {
            file.require(&FIELDS[..4])?;
        }
        if !has_ticks || TIMES.iter().any(|name| file.column(name).is_some()) {
            file.require(&TIMES)?;
        }
        let expected = TEXTS[..2].iter().chain(FIELDS[4..].iter().filter(|_| has_ticks));
        if let Err(problem) = file.require(&expected.copied().collect::<Vec<_>>()) {
            report.note(|| problem);
        }
        Ok(Self {
            id: file.column("request_id").unwrap_or(0),
            texts: TEXTS.map(|name| file.column(name)),
            times: TIMES.map(|name| file.column(name)),
            ticks: FIELDS.map(|name| file.column(name)),
            durations: DURATIONS.map(|name| file.column(name)),
            events: file.column("total_events"),
        })
    }

    /// Returns the row, and the engine's key for its request.
    fn row<'a>(
        &self,
        cells: &[&'a str],
        mark: DecimalMark,
        table: &mut Table,
        problems: &mut Vec<String>,
    ) -> Result<(Row, &'a str), String> {
        let cell = |at: Option<usize>| at.map_or("", |at| cells[at]);
        let (id, [app, address, key, file, source, marks]) =
            (unguarded(cells[self.id]), self.texts.map(|at| unguarded(cell(at))));
        if id.is_empty() {
            return Err("the row has no request_id".into());
        } else if address.is_empty() && ["total", "totals", "sum", "合计", "总计"].contains(&&*id.to_lowercase()) {
            return Err("the row is a total".into());
        }
        let mut row = Row::default();
        let mut complain =
            |name: &str, text: &str, cause: BadNumber| problems.push(format!("{name} {} {cause}", quoted(text)));
        [row.start, row.end] = std::array::from_fn(|index| {
            let text = cell(self.times[index]);
            numbers::moment(text).unwrap_or_else(|cause| {
                complain(TIMES[index], text, cause);
                None
            })
        });
        for (field, text) in self.ticks.map(cell).into_iter().enumerate() {
            set_field(&mut row.ticks, field, text, mark).unwrap_or_else(|cause| complain(FIELDS[field], text, cause));
        }
        let stated = Source::ALL.into_iter().find(|known| known.name() == source);
        if stated.is_none() && row.start.or(row.end).or(row.ticks.added).is_none() {
            return Err(problems.drain(..).next().unwrap_or_else(|| "the row has no time".into()));
        }
        let is_routed = self.times[0].is_some();
        row.source = stated.unwrap_or(if is_routed { Source::Router } else { Source::Schedule });
        if row.source != Source::Capture {
            row.ticks = row.ticks.without_early_lengths();
        }
        row.events = numbers::count(cell(self.events), mark).ok().flatten().unwrap_or(0);
        // Whether it is unfinished is worked out again: other inputs may know more by now.
        for (mark, name) in Mark::ALL.into_iter().filter(|(mark, _)| *mark != Mark::Unfinished) {
            row.marks.set(mark, marks.split(' ').any(|word| word == name));
        }
        row.marks.set(Mark::Damaged, !problems.is_empty() || row.source == Source::Router && row.start.is_none());
        row.marks.set(Mark::Repeated, row.events > 2);
        let app = if self.texts[0].is_some() { app } else { app_of(id) };
        [row.id, row.app, row.address, row.file] = [id, app, address, file].map(|text| table.texts.add(text));
        Ok((row, key))
    }
}
