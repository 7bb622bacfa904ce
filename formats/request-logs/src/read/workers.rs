//! The workers' CSV files, with one row for each step. Their columns differ between versions, so all are kept.

use std::path::Path;

use foldhash::HashMap;

use super::csv_file::CsvFile;
use super::numbers::{self, DecimalMark};
use super::workbook::Label;
use super::{FileReport, Kind, file_name, quoted};
use crate::write::Value;

const REQUIRED: [&str; 3] = ["title", "step_start_time", "step_finished_time"];
const ROUNDED: &str = "the times were rounded, probably by a spreadsheet. This file's requests are marked `rounded`, and a step \
    takes its step_total_time or is not drawn";
const NO_PHASE: &str = "is neither True nor False; only a workbook can put the step into the trace";
/// Between the cells of a kept row.
const SEPARATOR: char = '\u{1f}';

#[derive(Default)]
pub(crate) struct Workers {
    pub files: Vec<WorkerFile>,
    /// Each file's in order.
    pub steps: Vec<WorkerStep>,
    rows_so_far: HashMap<String, u32>,
}

pub(crate) struct WorkerFile {
    pub name: String,
    /// `<ip>:<pid>`, or the pid alone.
    pub worker: String,
    pub columns: Vec<String>,
    mark: DecimalMark,
    /// Its steps lie only within a second of their times.
    pub is_rounded: bool,
}

pub(crate) struct WorkerStep {
    pub file: u32,
    /// Among the rows of its worker, readable or not, from 0.
    pub number: u32,
    pub from: u64,
    pub to: u64,
    /// `None` if the cell cannot be read.
    has_prefill: Option<bool>,
    /// Whether `step_total_time` was given.
    has_duration: bool,
    cells: Box<str>,
}

/// From `<ip> IntegratedWorker pid=<pid>`, anywhere in a text. Some systems turn its spaces and signs into `_`.
pub(super) fn worker_in(text: &str) -> Option<String> {
    let at = text.to_ascii_lowercase().find("integratedworker")?;
    let is_gap = |sign: char| sign.is_whitespace() || "_=-".contains(sign);
    let after = text[at + "integratedworker".len()..].trim_start_matches(is_gap);
    let after = after
        .get(..3)
        .filter(|word| word.eq_ignore_ascii_case("pid"))
        .map(|_| after[3..].trim_start_matches(is_gap))?;
    let pid = after.split(|sign: char| !sign.is_ascii_digit()).next().filter(|pid| !pid.is_empty())?;
    Some(match text[..at].trim_matches(is_gap) {
        "" => pid.to_owned(),
        host => format!("{host}:{pid}"),
    })
}

impl Workers {
    pub fn read(&mut self, path: &Path) -> FileReport {
        FileReport::of(path, Kind::Worker, |report| {
            let mut file = CsvFile::open(path, REQUIRED[1], &REQUIRED, report)?;
            file.require(&REQUIRED)?;
            if let Err(problem) = file.require(&["with_prefill"]) {
                report.note(|| problem + ", so only workbooks can distinguish prefill steps from decode steps");
            }
            let [title, start, finish] = REQUIRED.map(|name| file.column(name).unwrap_or(0));
            let (name, columns, mut mark) = (file_name(path).into_owned(), file.columns.clone(), None);
            let mut worker = worker_in(&name);
            let [phase, total] = ["with_prefill", "step_total_time"].map(|name| file.column(name));
            let (mut is_rounded, mut last_end) = (false, 0);
            let outcome = file.for_each_row(report, |line, cells, report| {
                let [from, to] = [start, finish].map(|at| {
                    let time = numbers::required_moment(cells[at]);
                    time.map_err(|cause| format!("{} {} {cause}", columns[at], quoted(cells[at])))
                });
                let (from, to) = (from?, to?);
                if to < from {
                    return Err("the step finishes before it starts".into());
                }
                mark = mark.or_else(|| DecimalMark::in_time(cells[start]));
                let stated = total.and_then(|at| {
                    mark = mark.or_else(|| DecimalMark::in_time(cells[at]));
                    numbers::milliseconds(cells[at], mark.unwrap_or_default()).filter(|&time| time > 0)
                });
                let looks_rounded = numbers::are_rounded(Some(from), Some(to), stated);
                if looks_rounded && !std::mem::replace(&mut is_rounded, true) {
                    report.note(|| format!("line {line}: {ROUNDED}"));
                }
                let (mut from, mut to) = (from.get(), to.get());
                if let Some(stated) = stated.filter(|_| looks_rounded) {
                    // Steps of the same second follow each other.
                    from = if last_end < from + 1_000_000_000 { from.max(last_end) } else { from };
                    to = from.saturating_add(stated);
                }
                last_end = to;
                let has_prefill = phase.map_or(Some(false), |at| {
                    let number = || Some(numbers::count(cells[at], mark.unwrap_or_default()).ok()?? > 0);
                    numbers::boolean(cells[at]).or_else(number).or_else(|| {
                        report.note(|| format!("line {line}: with_prefill {} {NO_PHASE}", quoted(cells[at])));
                        None
                    })
                });
                let worker = worker.get_or_insert_with(|| worker_in(cells[title]).unwrap_or_else(|| name.clone()));
                let number = self.rows_so_far.get(worker).unwrap_or(&0) + (report.records + report.dropped) as u32;
                let cells: Vec<_> = cells.iter().map(|cell| cell.replace(SEPARATOR, " ")).collect();
                let cells = cells.join(SEPARATOR.encode_utf8(&mut [0])).into();
                let (file, has_duration) = (self.files.len() as u32, stated.is_some());
                self.steps.push(WorkerStep { file, number, from, to, has_prefill, has_duration, cells });
                Ok(())
            });
            let worker = worker.unwrap_or_default();
            *self.rows_so_far.entry(worker.clone()).or_default() += (report.records + report.dropped) as u32;
            self.files.push(WorkerFile { name, worker, columns, mark: mark.unwrap_or_default(), is_rounded });
            outcome
        })
    }

    pub fn file(&self, step: &WorkerStep) -> &WorkerFile {
        &self.files[step.file as usize]
    }

    /// The step's cells, each with the name of its column.
    fn cells<'a>(&'a self, step: &'a WorkerStep) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.file(step).columns.iter().map(String::as_str).zip(step.cells.split(SEPARATOR))
    }

    /// Numbers and truth values as such, for the columns that `is_wanted` picks.
    pub fn values<'a>(
        &'a self,
        step: &'a WorkerStep,
        is_wanted: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        let mark = self.file(step).mark;
        self.cells(step).filter(move |(name, _)| is_wanted(name)).map(move |(name, cell)| {
            let number = || numbers::normalized(cell, mark)?.parse().ok().filter(|number: &f64| number.is_finite());
            let typed = || numbers::boolean(cell).map(Value::Truth).or_else(|| number().map(Value::Number));
            (name, if name == REQUIRED[0] { None } else { typed() }.unwrap_or(Value::Text(cell)))
        })
    }

    /// The label that a workbook would give the step. `None` if its phase is not known.
    pub fn label(&self, step: &WorkerStep) -> Option<Label> {
        let requests = match self.values(step, |name| name == "batch_num").next() {
            Some((_, Value::Number(number))) => number as u32,
            _ => self.keys(step).count() as u32,
        };
        Some(Label { number: step.number, has_prefill: step.has_prefill?, requests })
    }

    /// Whether the step's duration is known.
    pub fn is_timed(&self, step: &WorkerStep) -> bool {
        step.has_duration || !self.file(step).is_rounded
    }

    pub fn title<'a>(&'a self, step: &'a WorkerStep) -> &'a str {
        self.cells(step).find(|(name, _)| *name == REQUIRED[0]).map_or("", |(_, title)| title)
    }

    /// The requests of `<worker>/<device>/<key>|<key>/<counter>`. A key may hold a slash itself.
    pub fn keys<'a>(&'a self, step: &'a WorkerStep) -> impl Iterator<Item = &'a str> {
        let title = self.title(step);
        let keys = title.splitn(3, '/').nth(2).and_then(|rest| rest.rsplit_once('/')).map_or("", |(keys, _)| keys);
        keys.split('|').map(str::trim).filter(|key| !key.is_empty())
    }
}
