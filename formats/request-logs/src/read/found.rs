//! Which files and folders are inputs: by name, and for a file that was named outright, by content.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::decoded::Decoded;
use super::file_name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    RouterLog,
    Schedule,
    /// `request_statistics.csv`, plain or enhanced.
    Table,
    Worker,
    Workbook,
}

#[derive(Debug, thiserror::Error)]
pub enum FindError {
    #[error("{} cannot be read: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error(
        "there are no inputs in {0}. Valid inputs are captures, logs_*.log, vllm_schedule_*.json, \
         *IntegratedWorker*.csv, *_statistic.xlsx and request_statistics*.csv; subfolders are not searched"
    )]
    Nothing(String),
}

#[derive(Debug, Default)]
pub struct Found {
    pub captures: Vec<PathBuf>,
    pub(crate) files: Vec<(Kind, PathBuf)>,
    /// Logs that a folder holds under another name than the router's: they count only if they have its lines.
    pub(crate) maybe_logs: Vec<PathBuf>,
    /// What was given, or lies in a given folder, and is not used; each with the reason.
    pub(crate) passed_over: Vec<String>,
}

impl Found {
    /// What is named twice counts once.
    pub fn at(paths: &[PathBuf]) -> Result<Self, FindError> {
        let (mut found, mut seen) = (Self::default(), HashSet::new());
        let mut is_new = |path: &Path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.into()));
        for path in paths {
            let unreadable = |error| FindError::Unreadable(path.clone(), error);
            let is_folder = path.metadata().map_err(unreadable)?.is_dir();
            if !is_new(path) {
                continue;
            } else if !is_folder {
                found.add_named(path);
                continue;
            }
            if ["capture.json", "definitions.pping"].iter().any(|name| path.join(name).exists()) {
                found.captures.push(path.clone());
            }
            let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
            let mut entries: Vec<PathBuf> = entries.map_err(unreadable)?;
            entries.sort_unstable();
            for entry in entries.into_iter().filter(|entry| entry.is_file() || !entry.exists()) {
                let name = file_name(&entry).to_lowercase();
                match by_name(&name) {
                    _ if is_temporary(&name) => {}
                    Some(kind) if is_new(&entry) => found.files.push((kind, entry)),
                    None if is_log(&name) && is_new(&entry) => found.maybe_logs.push(entry),
                    _ => {}
                }
            }
        }
        if found.captures.len() + found.files.len() + found.maybe_logs.len() + found.passed_over.len() == 0 {
            let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
            return Err(FindError::Nothing(names.join(", ")));
        }
        Ok(found)
    }

    fn add_named(&mut self, path: &Path) {
        let name = file_name(path).to_lowercase();
        // A shell's pattern brings in lock files too, and what an earlier run wrote.
        if is_temporary(&name) || crate::write::is_only_written(&name) {
            return;
        }
        match by_name(&name).map_or_else(|| by_content(path, &name), Ok) {
            Ok(kind) => self.files.push((kind, path.into())),
            Err(cause) => self.passed_over.push(format!("{}: {cause}. The file is not used", path.display())),
        }
    }

    pub(crate) fn of(&self, wanted: Kind) -> impl Iterator<Item = &Path> {
        self.files.iter().filter(move |(kind, _)| *kind == wanted).map(|(_, path)| path.as_path())
    }
}

/// Excel's and LibreOffice's locks, macOS's companions, and our own drafts.
fn is_temporary(name: &str) -> bool {
    name.starts_with("~$") || name.starts_with('.')
}

/// Rotated logs count too: `x.log.1`, `x.log.2026-03-04.gz`, `x.log-20260304`.
fn is_log(name: &str) -> bool {
    name.rsplit_once(".log").is_some_and(|(_, rest)| rest.is_empty() || rest.starts_with(['.', '-', '_']))
}

fn by_name(name: &str) -> Option<Kind> {
    let unpacked = name.strip_suffix(".gz").unwrap_or(name);
    let (stem, extension) = unpacked.rsplit_once('.')?;
    match extension {
        "json" if stem.starts_with("vllm_schedule") => Some(Kind::Schedule),
        "csv" | "tsv" if stem.contains("integratedworker") => Some(Kind::Worker),
        "csv" | "tsv" if stem.starts_with("request_statistics") && !stem.ends_with(crate::write::BESIDE) => {
            Some(Kind::Table)
        }
        "xlsx" if stem.ends_with("_statistic") && !stem.ends_with("_summary_statistic") => Some(Kind::Workbook),
        _ => (name.starts_with("logs_") && is_log(name)).then_some(Kind::RouterLog),
    }
}

fn by_content(path: &Path, name: &str) -> Result<Kind, String> {
    if name.ends_with(".xlsx") {
        return Ok(Kind::Workbook);
    }
    // A pipe can be read only once.
    if is_log(name) || !path.is_file() {
        return Ok(Kind::RouterLog);
    }
    let mut file = Decoded::open(path)?;
    let start = file.block().map_err(|error| error.to_string())?.to_lowercase();
    let has = |word: &str| start.contains(word) || start.contains(&word.replace('_', " "));
    Ok(if has("chat start time:") || has("chat end time:") {
        Kind::RouterLog
    } else if name.contains(".json") || start.trim_start().starts_with('{') && has("\"request\"") {
        Kind::Schedule
    } else if has("step_start_time") {
        Kind::Worker
    } else if name.contains(".csv") || has("request_id") && (has("start_time") || has("add_tick")) {
        Kind::Table
    } else {
        Kind::RouterLog
    })
}
