//! A request's workbook, which lists its steps on a worker as cells such as `t2-p-b3 107`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use calamine::{DataRef, DataType, Reader, Xlsx};
use rust_xlsxwriter::utility::column_number_to_name;
use sorting::SortRows;
use zip::ZipArchive;

use super::workers::worker_in;
use super::{FileReport, Kind, file_name, quoted};

/// The steps must be among the first rows of one of the first sheets.
const ROWS_SEARCHED: usize = 50;
const SHEETS_SEARCHED: usize = 50;
/// Fifty rows of all 16,384 columns take half of this.
const MAX_UNPACKED_BYTES: u64 = 64 << 20;
/// Many cells can share one long string.
const MAX_CELL_BYTES: usize = 1024;
const MAX_CELLS: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Label {
    pub number: u32,
    pub has_prefill: bool,
    pub requests: u32,
}

#[derive(Default)]
pub(crate) struct Workbook {
    /// What the sheet calls the request, and what the file's name does.
    pub keys: Vec<String>,
    /// As [`super::workers::WorkerFile::worker`].
    pub worker: Option<String>,
    pub steps: Vec<Label>,
}

fn label(cell: &str) -> Option<Label> {
    let cell = cell.to_ascii_lowercase();
    let mut parts = cell.split(|sign: char| sign == '-' || sign.is_whitespace()).filter(|part| !part.is_empty());
    let number = parts.next()?.strip_prefix('t')?.parse().ok()?;
    let has_prefill = parts.next().filter(|phase| ["p", "d"].contains(phase))? == "p";
    let requests = parts.next()?.strip_prefix('b')?;
    Some(Label { number, has_prefill, requests: requests.strip_suffix(".0").unwrap_or(requests).parse().ok()? })
}

/// The name of a cell, such as `AB3`.
fn place(row: u32, column: u32) -> String {
    format!("{}{}", column_number_to_name(column.min(u32::from(u16::MAX) - 1) as u16), u64::from(row) + 1)
}

type Rows = BTreeMap<u32, Vec<(u32, String)>>;

fn unreadable(error: impl Display) -> String {
    format!("it cannot be read as an .xlsx workbook: {error}")
}

/// Unpacks the workbook to learn its size, since the sizes that an archive states may be false.
fn check_size(path: &Path) -> Result<(), String> {
    if !path.metadata().map_err(unreadable)?.is_file() {
        return Err("a workbook must be a regular file, not a pipe or a device".into());
    }
    let mut archive = ZipArchive::new(BufReader::new(File::open(path).map_err(unreadable)?)).map_err(unreadable)?;
    let mut room = MAX_UNPACKED_BYTES + 1;
    for index in 0..archive.len() {
        let mut member = archive.by_index(index).map_err(unreadable)?.take(room);
        room -= io::copy(&mut member, &mut io::sink()).map_err(unreadable)?;
        if room == 0 {
            return Err("it unpacks to more than the limit of 64 MiB; save the sheet of steps by itself".into());
        }
    }
    Ok(())
}

fn text_of(value: &DataRef) -> String {
    let start = |text: &str| text[..text.floor_char_boundary(MAX_CELL_BYTES)].trim().to_owned();
    value.get_string().map_or_else(|| value.as_string().unwrap_or_default(), start)
}

/// The cells that are not empty, by row and with their columns, of the first sheet that has steps.
fn rows_with_steps(path: &Path) -> Result<Option<Rows>, String> {
    check_size(path)?;
    let (mut book, mut count): (Xlsx<_>, _) = (calamine::open_workbook(path).map_err(unreadable)?, 0);
    for name in book.sheet_names().iter().take(SHEETS_SEARCHED) {
        let (mut cells, mut rows) = (book.worksheet_cells_reader(name).map_err(unreadable)?, Rows::new());
        while let Some(cell) = cells.next_cell().map_err(unreadable)?.filter(|_| rows.len() <= ROWS_SEARCHED) {
            let (text, (row, column)) = (text_of(cell.get_value()), cell.get_position());
            if !text.is_empty() {
                rows.entry(row).or_default().push((column, text));
                count += 1;
            }
            if count > MAX_CELLS {
                return Err(
                    "its first rows have more than the limit of a million cells; save the sheet of steps by itself"
                        .into(),
                );
            }
        }
        if rows.values().flatten().any(|(_, text)| label(text).is_some()) {
            return Ok(Some(rows));
        }
    }
    Ok(None)
}

impl Workbook {
    pub fn read(path: &Path) -> (Self, FileReport) {
        let mut book = Self::default();
        let report = FileReport::of(path, Kind::Workbook, |report| {
            let rows = rows_with_steps(path)?;
            let rows = rows.ok_or("no sheet has a row of steps such as `t1-p-b1 100`, which is usually row 3")?;
            let has_steps = |cells: &[(u32, String)]| cells.iter().any(|(_, text)| label(text).is_some());
            let above: Vec<_> = rows.values().take_while(|cells| !has_steps(cells)).collect();
            let Some((&row, cells)) = rows.iter().nth(above.len()) else { return Ok(()) };
            for (index, (column, text)) in cells.iter().enumerate() {
                match (label(text), worker_in(text)) {
                    (Some(step), _) => book.steps.push(step),
                    (None, Some(worker)) => book.worker = Some(worker),
                    // The user's guide also allows `IP:pid`.
                    (None, None) if index == 0 => book.worker = text.split_whitespace().next().map(String::from),
                    (None, None) => {
                        report.drop_record(|| format!("cell {}: {} is not a step", place(row, *column), quoted(text)))
                    }
                }
            }
            book.steps.sort_rows_by_key(|step| step.number);
            report.records = book.steps.len();
            let (name, stated) = (file_name(path), above.iter().rev().nth(1).map(|cells| cells[0].1.as_str()));
            book.keys = stated.into_iter().chain(name.rsplit_once('_').map(|(key, _)| key)).map(String::from).collect();
            Ok(())
        });
        (book, report)
    }
}
