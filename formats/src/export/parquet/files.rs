//! The files of one table. Each collects its rows until they are worth a row group.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use capture::{Definitions, Process, ProcessId, Span};
use parquet::file::writer::SerializedFileWriter;

use crate::export::Draft;
use crate::export::tables::{Columns, Slice, date};

const DAY: u64 = 86_400_000_000_000;
const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const MAX_HOST_BYTES: usize = 80;
const ROW_GROUP: usize = 1 << 17;
/// With this many rows a file gets room for a whole row group. That costs no memory until it is filled, whereas a list
/// that grows step by step leaves holes in the heap.
const MANY_ROWS: usize = 1 << 12;

/// A table, whatever the type of its rows.
pub trait TableFiles {
    fn add(&mut self, slice: &Slice) -> io::Result<()>;

    /// For each of its files, the memory of the rows that are not written yet.
    fn waiting_bytes(&self) -> Vec<usize>;

    /// Writes a row group in each file that has at least `bytes` waiting.
    fn write_waiting(&mut self, bytes: usize) -> io::Result<()>;

    /// Publishes its files. Returns the number of rows that the folder already had.
    fn finish(self: Box<Self>) -> io::Result<usize>;
}

pub struct Files<'a, R, Get, Of> {
    pub folder: PathBuf,
    pub definitions: &'a Definitions,
    pub coverage: &'a [Span],
    pub columns: Columns<'a, R>,
    /// Gives a slice's row at a position, if it has that many.
    pub get: Get,
    /// Gives a row's process and time.
    pub of: Of,
    /// By process, and the start of the time that the file is for.
    pub files: BTreeMap<(ProcessId, u64), OneFile<R>>,
    pub known_rows: usize,
}

pub struct OneFile<R> {
    path: PathBuf,
    /// The time that no file of an earlier export covers.
    span: Span,
    replaced: Vec<PathBuf>,
    waiting: Vec<R>,
    /// It is opened with its first row group, so that thousands of small files are never open at once.
    writer: Option<(Draft, SerializedFileWriter<File>)>,
}

impl<R, Get: Fn(&Slice, usize) -> Option<R>, Of: Fn(&R) -> (ProcessId, u64)> TableFiles for Files<'_, R, Get, Of> {
    fn add(&mut self, slice: &Slice) -> io::Result<()> {
        let mut order: Vec<_> = (0..).map_while(|at| Some(((self.of)(&(self.get)(slice, at)?), at))).collect();
        order.sort();
        for ((process, time), at) in order {
            let Some(covered) = self.coverage.iter().find(|span| span.contains(time)) else { continue };
            let day = time / DAY * DAY;
            let span = Span { from: covered.from.max(day), to: covered.to.min(day.saturating_add(DAY - 1)) };
            let file = match self.files.entry((process, span.from)) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    entry.insert(OneFile::plan(&self.folder, whose(self.definitions, process), span)?)
                }
            };
            if !file.span.contains(time) {
                self.known_rows += 1;
                continue;
            }
            file.waiting.extend((self.get)(slice, at));
            match file.waiting.len() {
                ROW_GROUP => file.write_waiting(&self.columns)?,
                MANY_ROWS => file.waiting.reserve_exact(ROW_GROUP - MANY_ROWS),
                _ => {}
            }
        }
        Ok(())
    }

    fn waiting_bytes(&self) -> Vec<usize> {
        self.files.values().map(|file| size_of_val(&*file.waiting)).collect()
    }

    fn write_waiting(&mut self, bytes: usize) -> io::Result<()> {
        let mut full = self.files.values_mut().filter(|file| size_of_val(&*file.waiting) >= bytes);
        full.try_for_each(|file| file.write_waiting(&self.columns))
    }

    fn finish(self: Box<Self>) -> io::Result<usize> {
        for mut file in self.files.into_values() {
            file.write_waiting(&self.columns)?;
            let Some((draft, writer)) = file.writer else { continue };
            writer.close().map_err(io::Error::other)?;
            draft.publish()?;
            file.replaced.iter().filter(|old| **old != file.path).try_for_each(fs::remove_file)?;
        }
        Ok(self.known_rows)
    }
}

impl<R> OneFile<R> {
    fn plan(table: &Path, (host, identity): (&str, String), wanted: Span) -> io::Result<Self> {
        let date = date(wanted.from).unwrap_or(HIVE_NULL.into());
        let partition = table.join(format!("date={date}/host={}", escaped(host)));
        fs::create_dir_all(&partition)?;
        let (span, replaced) = make_room(wanted, earlier_files(&partition, &identity)?);
        let path = partition.join(format!("{identity}_{}_{}.parquet", span.from, span.to));
        Ok(Self { path, span, replaced, waiting: Vec::new(), writer: None })
    }

    fn write_waiting(&mut self, columns: &Columns<R>) -> io::Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let (_, writer) = match &mut self.writer {
            Some(open) => open,
            None => {
                let (draft, file) = Draft::create(&self.path)?;
                self.writer.insert((draft, columns.begin(file).map_err(io::Error::other)?))
            }
        };
        columns.write_row_group(writer, &std::mem::take(&mut self.waiting)).map_err(io::Error::other)
    }
}

/// A process's host, and a name that is the same in every export of it and unlike any other's on that host.
fn whose(definitions: &Definitions, id: ProcessId) -> (&str, String) {
    let Some(process @ Process { pid, started, rank, .. }) = definitions.processes.get(&id) else {
        return ("", "unknown".into());
    };
    // A file may not name its host, and ranks in containers share a pid. A live process learns its rank late.
    let rank = rank.filter(|_| definitions.imported_from().is_some()).map(|rank| format!("-rank{rank}"));
    (&*process.host, format!("{pid}-{started}{}", rank.unwrap_or_default()))
}

fn earlier_files(partition: &Path, identity: &str) -> io::Result<Vec<(Span, PathBuf)>> {
    let span_of = |name: &str| {
        let (from, to) = name.strip_prefix(identity)?.strip_prefix('_')?.strip_suffix(".parquet")?.split_once('_')?;
        Some(Span { from: from.parse().ok()?, to: to.parse().ok()? })
    };
    let entries = fs::read_dir(partition)?.collect::<io::Result<Vec<_>>>()?;
    Ok(entries.iter().filter_map(|entry| Some((span_of(entry.file_name().to_str()?)?, entry.path()))).collect())
}

/// The span that is left for the new file, and the files that it replaces: those that it covers. A file that reaches
/// beyond it stays, since the capture may no longer hold those rows.
fn make_room(wanted: Span, earlier: Vec<(Span, PathBuf)>) -> (Span, Vec<PathBuf>) {
    let (mut left, mut replaced) = (wanted, Vec::new());
    for (span, path) in earlier.into_iter().filter(|(span, _)| span.overlaps(wanted)) {
        if wanted.covers(span) {
            replaced.push(path);
        } else if span.from < wanted.from {
            left.from = left.from.max(span.to.saturating_add(1));
        } else {
            left.to = left.to.min(span.from.saturating_sub(1));
        }
    }
    (left, replaced)
}

/// As Hive escapes a partition's value, so that no host's name can lead out of the folder.
fn escaped(host: &str) -> String {
    let spell = |byte: u8| match byte.is_ascii_alphanumeric() || b"._-".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let host = &host[..host.floor_char_boundary(MAX_HOST_BYTES)];
    if host.is_empty() { "unknown".into() } else { host.bytes().map(spell).collect() }
}
