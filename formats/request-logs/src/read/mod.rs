//! The files of the router, the scheduler and the workers, and the tables of an earlier run.

mod csv_file;
mod decoded;
mod earlier;
mod found;
mod log_fields;
mod numbers;
mod router_log;
mod schedule;
mod workbook;
mod workers;

use std::path::Path;

pub(crate) use earlier::Earlier;
pub use found::{FindError, Found, Kind};
pub(crate) use numbers::is_same_moment;
pub(crate) use router_log::{RouterEvent, RouterLogs};
pub(crate) use schedule::{Entry, Schedule};
use serde::Serialize;
pub(crate) use workbook::Workbook;
pub(crate) use workers::{WorkerStep, Workers};

/// How many of a file's problems are spelled out. All are counted.
const PROBLEMS_SHOWN: usize = 3;
const MAX_RECORDS: usize = 100_000_000;

/// What was made of one file.
#[derive(Clone, Debug, Serialize)]
pub struct FileReport {
    pub path: String,
    pub kind: Kind,
    /// The events, entries, rows or steps that were used.
    pub records: usize,
    /// Those that could not be read.
    pub dropped: usize,
    /// Lines that are about something else, or stand above the header.
    pub other_lines: usize,
    /// Each with its place and cause.
    pub problems: Vec<String>,
    pub more_problems: usize,
}

impl FileReport {
    /// `read` fails with what stopped it. What it had read by then stands.
    fn of(path: &Path, kind: Kind, read: impl FnOnce(&mut Self) -> Result<(), String>) -> Self {
        let (path, problems) = (path.display().to_string(), Vec::new());
        let mut report = Self { path, kind, records: 0, dropped: 0, other_lines: 0, problems, more_problems: 0 };
        if let Err(cause) = read(&mut report) {
            let outcome =
                if report.records == 0 { "The file is not used" } else { "Only the part before this error is used" };
            report.problems.push(format!("{cause}. {outcome}"));
        }
        report
    }

    fn check_size(&self) -> Result<(), &'static str> {
        let is_within = self.records + self.dropped <= MAX_RECORDS;
        is_within.then_some(()).ok_or("it has more than the limit of 100 million records; split it")
    }

    fn note(&mut self, problem: impl FnOnce() -> String) {
        if self.problems.len() < PROBLEMS_SHOWN {
            self.problems.push(problem());
        } else {
            self.more_problems += 1;
        }
    }

    pub(crate) fn drop_record(&mut self, problem: impl FnOnce() -> String) {
        self.dropped += 1;
        self.note(|| problem() + "; it is skipped");
    }
}

fn file_name(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

/// A user's text in a message.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("\"{}…\"", &text[..end]),
        None => format!("\"{text}\""),
    }
}
