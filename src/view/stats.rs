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
    let shown = |cell: &Cell| match cell {
        Cell::Text(text) if text.len() > LONGEST_TEXT && text.chars().nth(LONGEST_TEXT).is_some() => {
            printable(&text[..text.char_indices().nth(LONGEST_TEXT - 1).map_or(0, |(at, _)| at)]) + "…"
        }
        Cell::Text(text) => printable(text),
        number => number.to_string(),
    };
    let mut lines = vec![table.columns.iter().map(|&column| column.to_owned()).collect::<Vec<_>>()];
    lines.extend(table.rows.iter().map(|row| row.iter().map(shown).collect()));
    let width = |text: &str| if text.is_ascii() { text.len() } else { display_width(text) };
    let widths: Vec<_> = (0..table.columns.len())
        .map(|column| lines.iter().map(|line| width(&line[column])).max().unwrap_or(0))
        .collect();
    let (mut out, spaces) = (String::new(), " ".repeat(widths.iter().copied().max().unwrap_or(0)));
    for line in &lines {
        for ((text, room), kind) in line.iter().zip(&widths).zip(&table.rows[0]) {
            let padding = &spaces[..room - width(text)];
            out.extend(if matches!(kind, Cell::Text(_)) {
                [text, padding, "  "]
            } else {
                [padding, text.as_str(), "  "]
            });
        }
        out.truncate(out.trim_end_matches(' ').len());
        out.push('\n');
    }
    out
}
