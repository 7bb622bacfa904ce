//! A finished table, and its CSV and JSON.

use std::fmt::Write;

use super::{Missing, figures};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'a> {
    Empty,
    Integer(u64),
    /// A whole part, and one decimal digit.
    Decimal(u64, u8),
    /// Shown in megabytes.
    Bytes(f64),
    Text(&'a str),
}

impl Cell<'_> {
    pub(super) fn rounded(value: f64) -> Self {
        let (whole, tenth) = figures::rounded(value);
        Self::Decimal(whole, tenth)
    }

    /// Appends it as it is, without quotes or escapes.
    pub fn push_to(&self, out: &mut String) {
        let mut digits = itoa::Buffer::new();
        match self {
            Self::Empty => {}
            Self::Integer(number) => *out += digits.format(*number),
            Self::Decimal(whole, tenth) => {
                *out += digits.format(*whole);
                out.push('.');
                out.push(char::from(b'0' + tenth));
            }
            Self::Bytes(bytes) => _ = write!(out, "{:.3}", bytes / 1e6),
            Self::Text(text) => *out += text,
        }
    }
}

pub struct Table<'a> {
    pub columns: Vec<&'static str>,
    /// By row, then by column.
    cells: Vec<Cell<'a>>,
}

impl<'a> Table<'a> {
    /// `columns` as in the CSV's first line. The rows are of `what`.
    pub(super) fn new(columns: &'static str, cells: Vec<Cell<'a>>, what: &'static str) -> Result<Self, Missing> {
        if cells.is_empty() {
            Err(Missing::NoData(what))
        } else {
            Ok(Self { columns: columns.split(',').collect(), cells })
        }
    }

    /// There is at least one.
    pub fn rows(&self) -> impl Iterator<Item = &[Cell<'a>]> {
        self.cells.chunks(self.columns.len())
    }

    pub fn csv(&self) -> String {
        let (mut out, mut digits) = (self.columns.join(",").into_bytes(), String::new());
        for row in self.rows() {
            for (index, cell) in row.iter().enumerate() {
                out.push(if index == 0 { b'\n' } else { b',' });
                match cell {
                    Cell::Text(text) => crate::csv_text::push(&mut out, text),
                    number => {
                        digits.clear();
                        number.push_to(&mut digits);
                        out.extend_from_slice(digits.as_bytes());
                    }
                }
            }
        }
        out.push(b'\n');
        String::from_utf8(out).unwrap_or_default()
    }

    /// An array with an object for each row, on a line of its own. Numbers have the digits of the CSV.
    pub fn json(&self) -> String {
        let mut out = String::from("[");
        for (number, row) in self.rows().enumerate() {
            out += if number == 0 { "\n    {" } else { "},\n    {" };
            for (index, (column, cell)) in self.columns.iter().zip(row).enumerate() {
                out.extend([if index == 0 { "\"" } else { ", \"" }, column, "\": "]);
                match cell {
                    Cell::Empty => out += "null",
                    Cell::Text(text) => _ = write!(out, "{}", serde_json::Value::from(*text)),
                    number => number.push_to(&mut out),
                }
            }
        }
        out + "}\n  ]"
    }
}
