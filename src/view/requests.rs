//! Requests on a terminal: all of them in brief, or one in full.

mod story;
mod summary;

pub use self::story::story;
pub use self::summary::summary;
use super::figures::{duration, marked};
use super::sheet::{Column, Sheet};

const SIMULATED: &str = "SIMULATED: the capture's figures come from the stand-in driver, not from a GPU";

fn rounded(nanoseconds: Option<f64>) -> String {
    duration(nanoseconds.map(|time| time.round() as u64))
}

fn estimate(nanoseconds: Option<u64>) -> String {
    marked(duration(nanoseconds), true)
}

/// With an empty line after it, unless it has no rows. `all` is the length of the list that they are a part of.
fn table<const N: usize>(sheet: &mut Sheet, columns: [Column; N], rows: impl Iterator<Item = [String; N]>, all: usize) {
    let rows: Vec<_> = rows.collect();
    if !rows.is_empty() {
        let shown = rows.len();
        sheet.table(columns, rows);
        sheet.more(all, shown);
        sheet.blank();
    }
}
