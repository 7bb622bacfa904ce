//! A CSV file as people save it: any separator, a title above the header, empty rows, and names in any case.

use std::collections::VecDeque;
use std::io::{self, BufRead};
use std::path::Path;

use csv::StringRecord;
use csv_core::ReadFieldResult;

use super::FileReport;
use super::decoded::Decoded;

/// The header must be among this many lines.
const HEADER_LINES: usize = 50;
/// Quoted line breaks may spread a row over this many.
const ROW_LINES: usize = 20;
/// A step of 4,000 requests names them in a tenth of this.
const MAX_ROW_BYTES: usize = 4 << 20;
/// As many as a spreadsheet has.
const MAX_COLUMNS: usize = 1 << 14;

pub(super) struct CsvFile {
    /// In lower case, with `_` between words.
    pub columns: Vec<String>,
    lines: Lines,
    parser: RowParser,
    header_line: usize,
}

fn column_name(cell: &str) -> String {
    let words = cell.split(|sign: char| !sign.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}

impl CsvFile {
    /// The header is the first line with the column `key` and most of the `others`. A title may have some of them too.
    pub fn open(path: &Path, key: &str, others: &[&str], report: &mut FileReport) -> Result<Self, String> {
        let mut lines = Lines { file: Decoded::open(path)?, ahead: VecDeque::new(), passed: 0, failure: None };
        let headers = (0..HEADER_LINES).filter_map(|at| {
            let line = lines.peek(at)?;
            let has_key = |&separator: &char| {
                line.contains(separator) && line.split(separator).any(|cell| column_name(cell) == key)
            };
            let separators = [',', ';', '\t', '|'].into_iter().filter(has_key);
            let mut parser = RowParser::new(separators.max_by_key(|&sign| line.matches(sign).count())?);
            let (cells, length) = lines.row(at, &mut parser)?;
            Some((at, length, parser, cells.iter().map(column_name).collect::<Vec<_>>()))
        });
        let lacking = |columns: &[String]| others.iter().filter(|name| !columns.iter().any(|own| own == *name)).count();
        let Some((at, length, parser, mut columns)) = headers.min_by_key(|(.., columns)| lacking(columns)) else {
            let absent = || format!("its first {HEADER_LINES} lines have no header with the column {key}");
            return Err(lines.failure.unwrap_or_else(absent));
        };
        report.other_lines += lines.ahead.iter().take(at).filter(|line| !line.trim().is_empty()).count();
        lines.pass(at + length);
        columns.truncate(columns.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1));
        if columns.len() > MAX_COLUMNS {
            return Err(format!("line {}: the header has more than the limit of 16,384 columns; remove some", at + 1));
        }
        Ok(Self { columns, lines, parser, header_line: at + 1 })
    }

    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column == name)
    }

    /// Fails unless each is there exactly once.
    pub fn require(&self, names: &[&str]) -> Result<(), String> {
        let place = format!("line {}: the header", self.header_line);
        let count = |name: &str| self.columns.iter().filter(|column| *column == name).count();
        let absent: Vec<_> = names.iter().copied().filter(|name| count(name) == 0).collect();
        match names.iter().find(|name| count(name) > 1) {
            Some(name) => Err(format!("{place} has the column {name} twice; remove one")),
            None if absent.is_empty() => Ok(()),
            None => Err(format!("{place} lacks the column {}", absent.join(", "))),
        }
    }

    /// Calls `read` with each row's line number and trimmed cells, one for each column. It returns why it cannot use them.
    pub fn for_each_row(
        &mut self,
        report: &mut FileReport,
        mut read: impl FnMut(usize, &[&str], &mut FileReport) -> Result<(), String>,
    ) -> Result<(), String> {
        let expected = self.columns.len();
        while self.lines.peek(0).is_some() {
            let (line, row) = (self.lines.passed + 1, self.next_row());
            let length = row.as_ref().map_or(1, |(_, length)| *length);
            let outcome = match row {
                None => Some(Err("a cell opens a quote and does not close it".into())),
                Some((cells, _)) => {
                    let cells: Vec<_> = cells.iter().map(str::trim).collect();
                    cells.iter().rposition(|cell| !cell.is_empty()).map(|last| {
                        if last < expected && cells.len() >= expected {
                            read(line, &cells[..expected], report)
                        } else {
                            Err(format!("the row has {} cells, but the header has {expected}", cells.len()))
                        }
                    })
                }
            };
            match outcome {
                None => {}
                Some(Ok(())) => report.records += 1,
                Some(Err(cause)) => report.drop_record(|| format!("line {line}: {cause}")),
            }
            self.lines.pass(length);
            report.check_size()?;
        }
        match &self.lines.failure {
            Some(cause) => Err(format!("line {}: {cause}", self.lines.passed + 1)),
            None if report.records + report.dropped == 0 => Err("it has a header and no rows".into()),
            None => Ok(()),
        }
    }

    /// The next row and its number of lines, or `None` after a stray quote. Such a quote looks like one around a line
    /// break, but the lines that it spans have too few cells, or the separators of several rows.
    fn next_row(&mut self) -> Option<(StringRecord, usize)> {
        let (cells, length) = self.lines.row(0, &mut self.parser)?;
        let is_whole_row = |line: &&String| line.split(self.parser.separator).count() >= self.columns.len();
        let is_one_row = || self.lines.ahead.iter().take(length).filter(is_whole_row).count() <= 1;
        (length == 1 || cells.len() >= self.columns.len() && is_one_row()).then_some((cells, length))
    }
}

struct Lines {
    file: Decoded,
    /// Those after the `passed` ones that have been looked at, without their ends.
    ahead: VecDeque<String>,
    passed: usize,
    failure: Option<String>,
}

impl Lines {
    fn peek(&mut self, at: usize) -> Option<&str> {
        while self.ahead.len() <= at && self.failure.is_none() {
            match self.read() {
                Ok(line) => self.ahead.push_back(line?),
                Err(error) => self.failure = Some(error.to_string()),
            }
        }
        self.ahead.get(at).map(String::as_str)
    }

    fn read(&mut self) -> io::Result<Option<String>> {
        let mut line = String::new();
        loop {
            let block = self.file.block()?;
            let end = memchr::memchr2(b'\n', b'\r', block.as_bytes());
            line.push_str(&block[..end.unwrap_or(block.len())]);
            if line.len() > MAX_ROW_BYTES {
                return Err(io::Error::other("a line is longer than the limit of 4 MiB; remove it"));
            }
            let length = end.map_or(block.len(), |end| end + 1 + usize::from(block[end..].starts_with("\r\n")));
            self.file.consume(length);
            if end.is_some() || length == 0 {
                return Ok((length > 0 || !line.is_empty()).then_some(line));
            }
        }
    }

    fn pass(&mut self, count: usize) {
        self.ahead.drain(..count);
        self.passed += count;
    }

    /// The cells of the fewest lines from `at` on that close their quotes, and the number of those lines.
    fn row(&mut self, at: usize, parser: &mut RowParser) -> Option<(StringRecord, usize)> {
        let mut text = String::new();
        for length in 1..=ROW_LINES {
            text.extend([self.peek(at + length - 1).filter(|line| text.len() + line.len() <= MAX_ROW_BYTES)?, "\n"]);
            if let Some(cells) = parser.cells(&text) {
                return Some((cells, length));
            }
        }
        None
    }
}

/// `csv::Reader` would take the rest of the file for one cell after a stray quote, so its parser gets a row at a time.
struct RowParser {
    separator: char,
    reader: csv_core::Reader,
}

impl RowParser {
    fn new(separator: char) -> Self {
        Self { separator, reader: csv_core::ReaderBuilder::new().delimiter(separator as u8).build() }
    }

    /// `row` ends with a line feed. Returns `None` if a quote stays open.
    fn cells(&mut self, mut row: &str) -> Option<StringRecord> {
        let (mut cells, mut cell) = (StringRecord::with_capacity(row.len(), 32), vec![0; row.len()]);
        self.reader.reset();
        loop {
            // People put a space after a separator, and the parser sees a quote only at the very start of a cell.
            row = row.trim_start_matches(' ');
            if row == "\n" && cells.is_empty() {
                return Some(cells);
            }
            let (outcome, read, written) = self.reader.read_field(row.as_bytes(), &mut cell);
            let ReadFieldResult::Field { record_end } = outcome else { return None };
            cells.push_field(str::from_utf8(&cell[..written]).ok()?);
            if record_end {
                return Some(cells);
            }
            row = row.get(read..)?;
        }
    }
}
