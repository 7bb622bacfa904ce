//! One of Nsight Systems' tables, aligned as it does.

use anstyle::Style;
use formats::nsys::stats::{Cell, Report, Table};
use textwrap::core::display_width;

use crate::output::printable;

/// In the `table` format, as in Nsight Systems.
const LONGEST_TEXT: usize = 100;

pub fn title(report: &Report) -> String {
    let bold = Style::new().bold();
    format!("{bold}{} ({}){bold:#}\n", report.title, report.name)
}

pub fn aligned(table: &Table) -> String {
    // A table can have a million cells, so all their texts are in one string. Each has its end there, and its width.
    let (mut texts, mut cells, mut widths) = (String::new(), Vec::new(), vec![0; table.columns.len()]);
    let headings: Vec<_> = table.columns.iter().map(|&column| Cell::Text(column)).collect();
    for row in std::iter::once(&headings[..]).chain(table.rows()) {
        for (cell, widest) in row.iter().zip(&mut widths) {
            let from = texts.len();
            match cell {
                Cell::Text(text) => push_text(&mut texts, text),
                number => number.push_to(&mut texts),
            }
            let text = &texts[from..];
            let width =
                if matches!(cell, Cell::Text(_)) && !text.is_ascii() { display_width(text) } else { text.len() };
            *widest = width.max(*widest);
            cells.push((texts.len(), width));
        }
    }
    let (mut out, mut from, spaces) = (String::new(), 0, " ".repeat(widths.iter().copied().max().unwrap_or(0) + 2));
    let kinds = table.rows().next().unwrap_or_default();
    for line in cells.chunks(widths.len()) {
        // Spaces are written only once a text follows them.
        let mut owed = 0;
        for ((&(to, width), room), kind) in line.iter().zip(&widths).zip(kinds) {
            let (before, after) = if matches!(kind, Cell::Text(_)) { (0, room - width) } else { (room - width, 0) };
            owed += before;
            while to > from && owed > 0 {
                out += &spaces[..owed.min(spaces.len())];
                owed = owed.saturating_sub(spaces.len());
            }
            out += &texts[std::mem::replace(&mut from, to)..to];
            owed += after + 2;
        }
        out.push('\n');
    }
    out
}

fn push_text(out: &mut String, text: &str) {
    if text.len() <= LONGEST_TEXT && names::is_printable_ascii(text) {
        *out += text;
    } else if text.chars().nth(LONGEST_TEXT).is_some() {
        out.extend([&*printable(&text.chars().take(LONGEST_TEXT - 1).collect::<String>()), "…"]);
    } else {
        *out += &printable(text);
    }
}
