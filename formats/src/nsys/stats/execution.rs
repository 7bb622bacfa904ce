//! `cuda_kern_exec_sum`: each kernel's time in its call (A), in the queue (Q), on the GPU (K), and in all (T).

use std::cmp::Reverse;

use capture::{Batch, Call, Definitions, Kernel, ProcessId};

use super::figures::{Figures, rounded};
use super::groups::{Groups, Row, RowIds, RowName};
use super::table::{Cell, Table};
use super::{Method, Missing, call_name, is_cuda, kernel_name, text};

const COLUMNS: &str = "PID,TID,DevId,Count,QCount,\
    TAvg (ns),TMed (ns),TMin (ns),TMax (ns),TStdDev (ns),AAvg (ns),AMed (ns),AMin (ns),AMax (ns),AStdDev (ns),\
    QAvg (ns),QMed (ns),QMin (ns),QMax (ns),QStdDev (ns),KAvg (ns),KMed (ns),KMin (ns),KMax (ns),KStdDev (ns),\
    API Name,Kernel Name";

/// A kernel counts once for each call with its correlation id. Real files have one or two.
const MAX_CALLS: usize = 16;

pub const METHOD: Method = Method { columns: 4, add, name, table };

fn add(groups: &mut Groups, events: &Batch) {
    let mut calls: Vec<_> = events.calls.iter().filter(|call| is_cuda(call.kind) && call.correlation != 0).collect();
    calls.sort_by_key(|call| (call.process, call.correlation));
    let (mut previous, mut matching) = (None, &calls[..0]);
    for kernel in events.kernels.iter().filter(|kernel| kernel.start != 0) {
        let key = &events.keys[kernel.key as usize];
        let own = (key.process, kernel.correlation);
        // The kernels of a graph share one call.
        if previous.replace(own) != Some(own) {
            let later = &calls[calls.partition_point(|call| (call.process, call.correlation) < own)..];
            let is_own = |call: &&&Call| (call.process, call.correlation) == own;
            matching = &later[..later.iter().take(MAX_CALLS).take_while(is_own).count()];
        }
        for call in matching {
            let row = groups.row([key.process.0, call.thread, key.device, call.name.0, key.name.0]);
            for (column, time) in times(call, kernel).into_iter().enumerate() {
                if let Some(time) = time {
                    groups.add(row, column, time);
                }
            }
        }
    }
}

/// T, A, Q and K. A kernel that started before its call returned has no time in the queue.
fn times(call: &Call, kernel: &Kernel) -> [Option<u64>; 4] {
    let (returned, duration) = (call.time.saturating_add(call.duration), kernel.recorded_duration());
    let total = returned.max(kernel.start.saturating_add(duration)) - call.time;
    [Some(total), Some(call.duration), kernel.start.checked_sub(returned), Some(duration)]
}

fn name(definitions: &Definitions, [process, thread, device, call, kernel]: RowIds) -> RowName<'_> {
    let pid = definitions.processes.get(&ProcessId(process)).map_or(0, |process| process.pid);
    let texts = [call_name(text(definitions, call)).into(), kernel_name(definitions, kernel)];
    RowName { numbers: [pid, thread, device], texts }
}

fn table<'a>(groups: &'a Groups) -> Result<Table<'a>, Missing> {
    let mut cells = Vec::new();
    let mean_total = |row: Row| {
        let (whole, tenth) = rounded(row.figures(0)?.mean);
        Some((Reverse(u128::from(whole) * 10 + u128::from(tenth)), 0))
    };
    for row in groups.ranked_by(mean_total) {
        let figures = [0, 1, 2, 3].map(|column| row.figures(column));
        let nothing = [Cell::Empty, Cell::Empty, Cell::Empty, Cell::Empty, Cell::Decimal(0, 0)];
        cells.extend(row.name.numbers.map(|number| Cell::Integer(number.into())));
        cells.extend([figures[0], figures[2]].map(|figures| Cell::Integer(figures.map_or(0, |own| own.count))));
        figures.iter().for_each(|figures| cells.extend(figures.as_ref().map_or(nothing, Figures::spread)));
        cells.extend(row.name.cells());
    }
    Table::new(COLUMNS, cells, "kernels with their calls")
}
