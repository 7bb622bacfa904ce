//! The rows of a statement, written as they come, and its errors.

use std::io::{self, Write};

use formats::csv_text;
use formats::query::{Position, SqlError, SqlValue};
use textwrap::core::display_width;

use super::sheet::{Sheet, cut};
use crate::output::printable;

/// A table's columns are as wide as this many rows need. A wider value in a later row pushes its neighbours aside.
const MEASURED_ROWS: usize = 1000;
const WIDEST_CELL: usize = 100;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
}

pub struct RowWriter<'a, W> {
    format: Format,
    names: &'a [String],
    out: W,
    rows: usize,
    line: Vec<u8>,
    /// The first rows of a table, until its columns have been measured.
    waiting: Vec<Vec<String>>,
    widths: Vec<usize>,
    has_numbers: Vec<bool>,
}

impl<'a, W: Write> RowWriter<'a, W> {
    pub fn new(format: Format, names: &'a [String], out: W) -> Self {
        let (line, widths, has_numbers) = (Vec::new(), Vec::new(), vec![false; names.len()]);
        let waiting = vec![names.iter().map(|name| table_text(name)).collect()];
        Self { format, names, out, rows: 0, line, waiting, widths, has_numbers }
    }

    pub fn add(&mut self, row: &[SqlValue]) -> io::Result<()> {
        self.rows += 1;
        match self.format {
            Format::Table => self.add_to_table(row),
            Format::Csv if self.rows == 1 => self.csv_header().and_then(|()| self.csv_line(row)),
            Format::Csv => self.csv_line(row),
            Format::Json => self.json_object(row),
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        match self.format {
            Format::Table => self.write_waiting(),
            Format::Csv if self.rows == 0 => self.csv_header(),
            Format::Csv => Ok(()),
            Format::Json => self.out.write_all(if self.rows == 0 { b"[]\n" } else { b"\n]\n" }),
        }?;
        self.out.flush()
    }

    fn add_to_table(&mut self, row: &[SqlValue]) -> io::Result<()> {
        let is_measured = self.rows > MEASURED_ROWS;
        for (has_numbers, value) in self.has_numbers.iter_mut().zip(row).filter(|_| !is_measured) {
            *has_numbers |= matches!(value, SqlValue::Integer(_) | SqlValue::Real(_));
        }
        let cell = |value: &SqlValue| match *value {
            SqlValue::Null => "NULL".into(),
            SqlValue::Integer(number) => number.to_string(),
            SqlValue::Real(number) => real(number, "Inf"),
            SqlValue::Text(text) => table_text(&String::from_utf8_lossy(text)),
            SqlValue::Blob(bytes) => table_text(&hexadecimal(bytes)),
        };
        self.waiting.push(row.iter().map(cell).collect());
        if self.rows >= MEASURED_ROWS { self.write_waiting() } else { Ok(()) }
    }

    fn write_waiting(&mut self) -> io::Result<()> {
        let width = |text: &str| if text.is_ascii() { text.len() } else { display_width(text) };
        if self.widths.is_empty() {
            let widest = |column: usize| self.waiting.iter().map(|row| width(&row[column])).max().unwrap_or(0);
            self.widths = (0..self.names.len()).map(widest).collect();
        }
        for row in self.waiting.drain(..) {
            let mut line = String::new();
            for ((text, room), is_right) in row.iter().zip(&self.widths).zip(&self.has_numbers) {
                let padding = " ".repeat(room.saturating_sub(width(text)));
                line.extend(if *is_right { [&padding, text.as_str(), "  "] } else { [text, &padding, "  "] });
            }
            writeln!(self.out, "{}", line.trim_end_matches(' '))?;
        }
        Ok(())
    }

    fn csv_header(&mut self) -> io::Result<()> {
        self.csv_line(&Vec::from_iter(self.names.iter().map(|name| SqlValue::Text(name.as_bytes()))))
    }

    fn csv_line(&mut self, row: &[SqlValue]) -> io::Result<()> {
        let line = &mut self.line;
        line.clear();
        for (index, value) in row.iter().enumerate() {
            line.extend((index > 0).then_some(b','));
            match *value {
                SqlValue::Null => {}
                SqlValue::Integer(number) => write!(line, "{number}")?,
                SqlValue::Real(number) => line.extend(real(number, "9e999").bytes()),
                SqlValue::Text(text) => csv_text::push(line, &String::from_utf8_lossy(text)),
                SqlValue::Blob(bytes) => line.extend(hexadecimal(bytes).bytes()),
            }
        }
        // Readers skip an empty line.
        line.extend_from_slice(if line.is_empty() { b"\"\"\n" } else { b"\n" });
        self.out.write_all(line)
    }

    fn json_object(&mut self, row: &[SqlValue]) -> io::Result<()> {
        let line = &mut self.line;
        line.clear();
        line.extend_from_slice(if self.rows == 1 { b"[\n{" } else { b",\n{" });
        for (index, (name, value)) in self.names.iter().zip(row).enumerate() {
            line.extend((index > 0).then_some(b','));
            json_text(line, name)?;
            line.push(b':');
            match *value {
                SqlValue::Null => line.extend(b"null"),
                SqlValue::Integer(number) => write!(line, "{number}")?,
                SqlValue::Real(number) => line.extend(real(number, "9e999").bytes()),
                SqlValue::Text(text) => json_text(line, &String::from_utf8_lossy(text))?,
                SqlValue::Blob(bytes) => json_text(line, &hexadecimal(bytes))?,
            }
        }
        line.push(b'}');
        self.out.write_all(line)
    }
}

fn table_text(text: &str) -> String {
    cut(&printable(text), WIDEST_CELL)
}

/// With as many digits as are needed to read the same number back. JSON has no word for `infinity`, so like SQLite we
/// write a number that is too large to be anything else.
fn real(number: f64, infinity: &str) -> String {
    match number.is_infinite() {
        true => format!("{}{infinity}", if number < 0.0 { "-" } else { "" }),
        false => format!("{number:?}"),
    }
}

fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02X}")).collect()
}

fn json_text(out: &mut Vec<u8>, text: &str) -> io::Result<()> {
    if text.bytes().all(|byte| byte < 0x7f) {
        return Ok(serde_json::to_writer(out, text)?);
    }
    out.write_all(printable_json(&serde_json::to_string(text)?).as_bytes())
}

/// JSON on one line, with escapes also for the control characters that JSON allows and a terminal would obey.
pub(super) fn printable_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match names::is_unprintable(character) {
            true => escaped += &format!("\\u{:04x}", u32::from(character)),
            false => escaped.push(character),
        }
    }
    escaped
}

/// With the statement's line, and a caret under the place. Of a long line, only the part around that place.
pub fn explain(error: &SqlError, sql: &str, width: usize) -> String {
    let mut sheet = Sheet::new(width);
    match error.position {
        None => sheet.line(&format!("pping: the statement failed: {error}")),
        Some(Position { line, column }) => {
            sheet.line(&format!("pping: SQL error at line {line}, column {column}: {error}"));
            let text = Vec::from_iter(sql.lines().nth(line - 1).unwrap_or_default().chars());
            let (before, after) = text.split_at((column - 1).min(text.len()));
            let skipped = if text.len() + 4 > width { before.len().saturating_sub(width / 2) } else { 0 };
            let before =
                printable(&String::from_iter((skipped > 0).then_some(&'…').into_iter().chain(&before[skipped..])));
            let room = width.saturating_sub(display_width(&before) + 3);
            let after = String::from_iter(after.iter().take(room).chain((after.len() > room).then_some(&'…')));
            sheet.line(&format!("  {before}{after}"));
            sheet.line(&format!("  {}^", " ".repeat(display_width(&before))));
        }
    }
    error.hint.iter().for_each(|hint| sheet.paragraph("", hint));
    sheet.into_text()
}
