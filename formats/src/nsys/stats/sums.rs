//! The tables that add one kind of event up by name.

use std::cmp::Reverse;

use capture::{Batch, Definitions, Range, RangeStyle, TextId, TransferKey};

use super::figures::Figures;
use super::groups::{Groups, RowIds, RowName};
use super::table::{Cell, Table};
use super::{Method, call_name, is_cuda, kernel_name, style_name, text};
use crate::transfer_kinds::copy_kind;

macro_rules! time_columns {
    ($count:literal, $names:literal) => {
        concat!("Time (%),Total Time (ns),", $count, ",Avg (ns),Med (ns),Min (ns),Max (ns),StdDev (ns),", $names)
    };
}

/// The largest total first, then the fewest values, then by name.
fn ranked<'a>(groups: &'a Groups) -> impl Iterator<Item = (&'a RowName<'a>, Figures)> + Clone {
    let rows = groups.ranked_by(|row| row.figures(0).map(|figures| (Reverse(figures.total.into()), figures.count)));
    rows.into_iter().filter_map(|row| Some((row.name, row.figures(0)?)))
}

/// `add_names` adds the last cells of a row.
fn time_cells<'a>(groups: &'a Groups, add_names: fn(&mut Vec<Cell<'a>>, &'a RowName<'a>)) -> Vec<Cell<'a>> {
    let (rows, mut cells) = (ranked(groups), Vec::new());
    let all = rows.clone().fold(0, |all: u64, (_, figures)| all.saturating_add(figures.total));
    for (name, figures) in rows {
        let share = if all == 0 { Cell::Empty } else { Cell::rounded(figures.total as f64 * 100.0 / all as f64) };
        cells.extend([share, Cell::Integer(figures.total), Cell::Integer(figures.count)]);
        cells.extend(figures.spread());
        add_names(&mut cells, name);
    }
    cells
}

fn add_name<'a>(cells: &mut Vec<Cell<'a>>, name: &'a RowName<'a>) {
    cells.push(Cell::Text(&name.texts[0]));
}

pub const KERNELS: Method = Method {
    columns: 1,
    add: |groups, events| {
        for kernel in events.kernels.iter().filter(|kernel| kernel.start != 0) {
            groups.add_by_id(events.keys[kernel.key as usize].name.0, kernel.recorded_duration());
        }
    },
    name: |definitions, [name, ..]| RowName::text(kernel_name(definitions, name)),
    table: |groups| Table::new(time_columns!("Instances", "Name"), time_cells(groups, add_name), "timed kernels"),
};

fn add_calls(groups: &mut Groups, events: &Batch, of_cuda: bool) {
    let calls = events.calls.iter().filter(|call| is_cuda(call.kind) == of_cuda);
    calls.for_each(|call| groups.add_by_id(call.name.0, call.duration));
}

pub const CUDA_CALLS: Method = Method {
    add: |groups, events| add_calls(groups, events, true),
    table: |groups| {
        let cells = time_cells(groups, |cells, name| cells.push(Cell::Text(call_name(&name.texts[0]))));
        Table::new(time_columns!("Num Calls", "Name"), cells, "CUDA calls")
    },
    ..OS_CALLS
};

pub const OS_CALLS: Method = Method {
    columns: 1,
    add: |groups, events| add_calls(groups, events, false),
    name: |definitions, [name, ..]| RowName::text(text(definitions, name)),
    table: |groups| {
        let cells = time_cells(groups, add_name);
        Table::new(time_columns!("Num Calls", "Name"), cells, "OS runtime calls (nsys profile --trace=osrt)")
    },
};

/// A sample tells which call a thread is blocked in, but not how many calls there were or how long each took.
pub const SAMPLED_OS_CALLS: Method = Method {
    add: |groups, events| {
        let blocked = events.host_samples.iter().filter(|sample| sample.key.system_call != TextId::NONE);
        blocked.for_each(|sample| groups.add_by_id(sample.key.system_call.0, sample.interval));
    },
    table: |groups| {
        let cells = time_cells(groups, |cells, name| {
            // Of the count and the five figures after it, only the count is known, and it is one of samples.
            let count = cells.len() - 6;
            let samples = cells[count];
            cells[count..].fill(Cell::Empty);
            cells.extend([Cell::Text(&name.texts[0]), samples]);
        });
        Table::new(time_columns!("Num Calls", "Name,Estimated From Samples"), cells, "host samples in system calls")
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
    table: |groups| Table::new(time_columns!("Count", "Operation"), time_cells(groups, add_name), "copies or memsets"),
};

pub const TRANSFER_SIZES: Method = Method {
    add: |groups, events| events.transfers.iter().for_each(|row| groups.add_by_id(row.key.kind.into(), row.bytes)),
    table: |groups| {
        let cells = ranked(groups).flat_map(|(name, figures)| {
            let Figures { count, total, mean, median, min, max, .. } = figures;
            let spread = [mean, median, min as f64, max as f64, figures.deviation()].map(Cell::Bytes);
            let first = [Cell::Bytes(total as f64), Cell::Integer(count)];
            first.into_iter().chain(spread).chain([Cell::Text(&name.texts[0])])
        });
        let columns = "Total (MB),Count,Avg (MB),Med (MB),Min (MB),Max (MB),StdDev (MB),Operation";
        Table::new(columns, cells.collect(), "copies or memsets")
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
    table: |groups| {
        let cells = time_cells(groups, |cells, name| cells.extend(name.cells().into_iter().rev()));
        Table::new(time_columns!("Instances", "Style,Range"), cells, "NVTX ranges or annotations")
    },
};
