//! The tables that add one kind of event up by name.

use std::borrow::Cow;
use std::cmp::Reverse;

use capture::{Batch, Definitions, Range, RangeStyle, TextId, TransferKey};

use super::figures::Figures;
use super::groups::{Groups, Row, RowIds, RowName, ranked_by};
use super::table::{Cell, Table};
use super::{Method, call_name, is_cuda, kernel_name, style_name, text};
use crate::transfer_kinds::copy_kind;

macro_rules! time_columns {
    ($count:literal, $names:literal) => {
        concat!("Time (%),Total Time (ns),", $count, ",Avg (ns),Med (ns),Min (ns),Max (ns),StdDev (ns),", $names)
    };
}

/// The largest total first, then the fewest values, then by name.
fn ranked(rows: Vec<Row<'_>>) -> Vec<([Cow<'_, str>; 2], Figures)> {
    let rows = ranked_by(rows, |row| row.figures[0].map(|figures| (Reverse(figures.total), figures.count)));
    rows.filter_map(|row| Some((row.name.texts, row.figures[0]?))).collect()
}

/// `names` makes the last cells of a row from the texts of its name.
fn time_rows<'a, const N: usize>(
    rows: Vec<Row<'a>>,
    names: impl Fn([Cow<'a, str>; 2]) -> [Cow<'a, str>; N],
) -> Vec<Vec<Cell<'a>>> {
    let rows = ranked(rows);
    let all = rows.iter().fold(0, |all: u64, (_, figures)| all.saturating_add(figures.total));
    let row = |(texts, figures): (_, Figures)| {
        let share = if all == 0 { Cell::Empty } else { Cell::rounded(figures.total as f64 * 100.0 / all as f64) };
        let first = [share, Cell::Integer(figures.total), Cell::Integer(figures.count)];
        let mut cells = Vec::with_capacity(8 + N);
        cells.extend(first);
        cells.extend(figures.spread());
        cells.extend(names(texts).map(Cell::Text));
        cells
    };
    rows.into_iter().map(row).collect()
}

pub const KERNELS: Method = Method {
    columns: 1,
    add: |groups, events| {
        for kernel in events.kernels.iter().filter(|kernel| kernel.start != 0) {
            groups.add_by_id(events.keys[kernel.key as usize].name.0, kernel.recorded_duration());
        }
    },
    name: |definitions, [name, ..]| RowName::text(kernel_name(definitions, name)),
    table: |rows| Table::new(time_columns!("Instances", "Name"), time_rows(rows, |[name, _]| [name]), "timed kernels"),
};

fn add_calls(groups: &mut Groups, events: &Batch, of_cuda: bool) {
    let calls = events.calls.iter().filter(|call| is_cuda(call.kind) == of_cuda);
    calls.for_each(|call| groups.add_by_id(call.name.0, call.duration));
}

pub const CUDA_CALLS: Method = Method {
    add: |groups, events| add_calls(groups, events, true),
    table: |rows| {
        let rows = time_rows(rows, |[name, _]| [call_name(&name).to_owned().into()]);
        Table::new(time_columns!("Num Calls", "Name"), rows, "CUDA calls")
    },
    ..OS_CALLS
};

pub const OS_CALLS: Method = Method {
    columns: 1,
    add: |groups, events| add_calls(groups, events, false),
    name: |definitions, [name, ..]| RowName::text(text(definitions, name)),
    table: |rows| {
        let rows = time_rows(rows, |[name, _]| [name]);
        Table::new(time_columns!("Num Calls", "Name"), rows, "OS runtime calls (nsys profile --trace=osrt)")
    },
};

/// A sample tells which call a thread is blocked in, but not how many calls there were or how long each took.
pub const SAMPLED_OS_CALLS: Method = Method {
    add: |groups, events| {
        let blocked = events.host_samples.iter().filter(|sample| sample.key.system_call != TextId::NONE);
        blocked.for_each(|sample| groups.add_by_id(sample.key.system_call.0, sample.interval));
    },
    table: |rows| {
        let estimate = |mut cells: Vec<_>| {
            let samples = std::mem::replace(&mut cells[2], Cell::Empty);
            cells[3..8].fill(Cell::Empty);
            cells.push(samples);
            cells
        };
        let rows = time_rows(rows, |[name, _]| [name]).into_iter().map(estimate).collect();
        Table::new(time_columns!("Num Calls", "Name,Estimated From Samples"), rows, "host samples in system calls")
    },
    ..OS_CALLS
};

pub const TRANSFER_TIMES: Method = Method {
    columns: 1,
    add: |groups, events| {
        let timed = events.transfers.iter().filter(|row| row.start != 0);
        timed.for_each(|row| groups.add_by_id(row.key.kind.into(), row.duration));
    },
    name: |_, [kind, ..]| match kind as u8 {
        TransferKey::MEMSET => RowName::text("[CUDA memset]"),
        kind => RowName::text(format!("[CUDA memcpy {}]", copy_kind(kind).label)),
    },
    table: |rows| {
        Table::new(time_columns!("Count", "Operation"), time_rows(rows, |[name, _]| [name]), "copies or memsets")
    },
};

pub const TRANSFER_SIZES: Method = Method {
    add: |groups, events| events.transfers.iter().for_each(|row| groups.add_by_id(row.key.kind.into(), row.bytes)),
    table: |rows| {
        let rows = ranked(rows).into_iter().map(|([name, _], figures)| {
            let Figures { count, total, mean, median, min, max, .. } = figures;
            let spread = [mean, median, min as f64, max as f64, figures.deviation()].map(Cell::Bytes);
            let first = [Cell::Bytes(total as f64), Cell::Integer(count)];
            first.into_iter().chain(spread).chain([Cell::Text(name)]).collect()
        });
        let columns = "Total (MB),Count,Avg (MB),Med (MB),Min (MB),Max (MB),StdDev (MB),Operation";
        Table::new(columns, rows.collect(), "copies or memsets")
    },
    ..TRANSFER_TIMES
};

pub fn range_ids(range: &Range) -> RowIds {
    [range.domain.0, range.name.0, range.style.0.into(), 0, 0]
}

/// `domain:text`, and the style.
pub fn range_name(definitions: &Definitions, [domain, name, style, ..]: RowIds) -> RowName<'_> {
    let name = [text(definitions, domain), text(definitions, name)].join(":");
    RowName { texts: [name.into(), style_name(RangeStyle(style as u8)).unwrap_or_default().into()], numbers: [0; 3] }
}

pub const RANGES: Method = Method {
    columns: 1,
    add: |groups, events| {
        for range in events.ranges.iter().filter(|range| style_name(range.style).is_some()) {
            let row = groups.row(range_ids(range));
            groups.add(row, 0, range.duration);
        }
    },
    name: range_name,
    table: |rows| {
        let rows = time_rows(rows, |[name, style]| [style, name]);
        Table::new(time_columns!("Instances", "Style,Range"), rows, "NVTX ranges or annotations")
    },
};
