//! `all_IntegratedWorker.xlsx`: the rows of all workers in one workbook. Text is never a formula in it.

use std::fs::File;
use std::io;

use indexmap::IndexSet;
use requests::counted;
use rust_xlsxwriter::{DocProperties, ExcelDateTime, Format, Workbook, XlsxError};

use super::{Value, Written};
use crate::Analysis;

/// Excel's limits. It counts the length of a text in UTF-16.
const MAX_ROWS: u32 = 1 << 20;
const MAX_COLUMNS: usize = 1 << 14;
const MAX_TEXT_LENGTH: usize = 32_767;
/// A sheet stays well under the 4 GB at which its archive would need an extension that not all readers have.
const MAX_SHEET_BYTES: usize = 2 << 30;
/// The markup around a cell takes no more than this.
const CELL_BYTES: usize = 80;

pub(super) fn workers(Analysis { table, .. }: &Analysis, file: File) -> io::Result<Written> {
    let (workers, own) = (&table.workers, ["address_pid", "source_file"]);
    let theirs = workers.files.iter().flat_map(|file| &file.columns).map(String::as_str);
    let header: IndexSet<_> = theirs.filter(|name| !name.is_empty() && !own.contains(name)).chain(own).collect();
    if header.len() > MAX_COLUMNS {
        let problem =
            format!("the workers' files have {} columns, but a sheet allows only {MAX_COLUMNS}", header.len());
        return Err(io::Error::other(problem));
    }
    let rows = workers.steps.iter().map(|step| {
        let file = workers.file(step);
        let added = own.into_iter().zip([&file.worker, &file.name].map(|text| Value::Text(text)));
        let cells = workers.values(step, |_| true).chain(added);
        cells.filter_map(|(name, value)| Some((header.get_index_of(name)?, value))).collect()
    });
    write(file, &header, rows, MAX_ROWS).map_err(io::Error::other)
}

/// A row is a list of values with their columns. When a sheet is full, the next one begins with the header again.
fn write<'a>(
    file: File,
    header: &IndexSet<&'a str>,
    rows: impl Iterator<Item = Vec<(usize, Value<'a>)>>,
    max_rows: u32,
) -> Result<Written, XlsxError> {
    let mut book = Workbook::new();
    // With a fixed date, the same inputs give the same file.
    book.set_properties(&DocProperties::new().set_creation_datetime(&ExcelDateTime::from_ymd(1980, 1, 1)?));
    book.save_to_writer_start(file)?;
    let stays_text_when_edited = Format::new().set_quote_prefix();
    let (mut rows, mut sheets, mut records, mut cut) = (rows.peekable(), 0, 0, 0);
    while rows.peek().is_some() {
        let (sheet, mut bytes) = (book.add_worksheet_with_streaming()?, 0);
        sheets += 1;
        let names = header.iter().map(|name| Value::Text(name)).enumerate().collect();
        for (row, cells) in (0..max_rows).zip([names].into_iter().chain(&mut rows)) {
            bytes += cells.len() * CELL_BYTES;
            for (column, value) in cells {
                match value {
                    Value::Truth(truth) => sheet.write_boolean(row, column as u16, truth)?,
                    Value::Number(number) => sheet.write_number(row, column as u16, number)?,
                    Value::Text(text) if !text.is_empty() => {
                        let kept = part_that_fits(text);
                        cut += usize::from(kept.len() < text.len());
                        bytes += kept.len();
                        sheet.write_string_with_format(row, column as u16, kept, &stays_text_when_edited)?
                    }
                    _ => continue,
                };
            }
            records += usize::from(row > 0);
            if bytes > MAX_SHEET_BYTES {
                break;
            }
        }
    }
    book.save_to_writer_finish()?;
    let cells = counted(cut, "cell");
    let notes = [
        (sheets > 1).then(|| format!("The workers' rows are too many for one sheet, and fill {sheets}.")),
        (cut > 0)
            .then(|| format!("In the merged workbook, {cells} had to be cut to Excel's {MAX_TEXT_LENGTH} characters.")),
    ];
    Ok(Written { records: Some(records), notes: notes.into_iter().flatten().collect(), ..Written::default() })
}

fn part_that_fits(text: &str) -> &str {
    let mut length = 0;
    let first_beyond = text.find(|character: char| {
        length += character.len_utf16();
        length > MAX_TEXT_LENGTH
    });
    &text[..first_beyond.unwrap_or(text.len())]
}

#[cfg(test)]
mod tests {
    use calamine::{Reader, Xlsx};

    use super::*;

    #[test]
    fn rows_beyond_a_sheet_go_on_in_the_next_and_a_long_text_is_cut() {
        let (file, long) = (tempfile::tempfile().unwrap(), "😀".repeat(20_000));
        let rows = ["=1+1", "<a&b>", "_x0041_", "\u{1}", "007", &long].map(|text| vec![(0, Value::Text(text))]);
        let written = write(file.try_clone().unwrap(), &["id"].into(), rows.into_iter(), 3).unwrap();
        assert_eq!((written.records, written.notes.len()), (Some(6), 2));
        let sheets = Xlsx::new(file).unwrap().worksheets();
        let cells: Vec<_> = sheets.iter().flat_map(|(_, sheet)| sheet.rows()).map(|row| row[0].to_string()).collect();
        assert_eq!(cells, ["id", "=1+1", "<a&b>", "id", "_x0041_", "\u{1}", "id", "007", &"😀".repeat(16_383)]);
    }
}
