//! `nvtx_gpu_proj_sum`: each range, stretched over the GPU work that was launched inside it.

use std::cmp::Reverse;

use capture::{Batch, ProcessId, Range, Span};
use foldhash::{HashMap, HashSet};

use super::groups::{Groups, RowIds};
use super::sums::{range_ids, range_name};
use super::table::{Cell, Table};
use super::{Method, Missing, is_cuda, style_name};

const COLUMNS: &str = "Range,Style,Total Proj Time (ns),Total Range Time (ns),Range Instances,\
    Proj Avg (ns),Proj Med (ns),Proj Min (ns),Proj Max (ns),Proj StdDev (ns),\
    Total GPU Ops,Avg GPU Ops,Avg Range Lvl,Avg Num Child";

pub const MAX_OPEN: usize = 4096;

type Thread = (ProcessId, u32);

/// A call, and from the first start to the last end of the GPU work that it gave rise to.
struct Submission {
    thread: Thread,
    host: Span,
    gpu: Span,
    correlation: u64,
}

/// One occurrence of a range.
struct Instance {
    ids: RowIds,
    thread: Thread,
    host: Span,
    gpu: Option<Span>,
    operations: u64,
    last_correlation: u64,
    /// Instances are numbered as they are opened.
    number: u64,
    parent: Option<u64>,
    level: u64,
    /// Those that own work.
    children: u64,
}

/// The ranges that may still get work or children, which are carried from one slice to the next.
#[derive(Default)]
pub struct OpenRanges {
    /// In the order in which they were opened.
    by_thread: HashMap<Thread, Vec<Instance>>,
    opened: u64,
    pub is_too_deep: bool,
}

pub const METHOD: Method = Method { columns: 1, add, name: range_name, table };

fn table<'a>(groups: &'a Groups) -> Result<Table<'a>, Missing> {
    let mut cells = Vec::new();
    for row in groups.ranked_by(|row| Some((Reverse(row.figures(0)?.total.into()), 0))) {
        let (Some(figures), [host, operations, levels, children]) = (row.figures(0), *row.totals) else { continue };
        cells.extend(row.name.cells());
        cells.extend([figures.total, host, figures.count].map(Cell::Integer));
        cells.extend(figures.spread());
        cells.push(Cell::Integer(operations));
        cells.extend([operations, levels, children].map(|sum| Cell::rounded(sum as f64 / figures.count as f64)));
    }
    Table::new(COLUMNS, cells, "NVTX ranges or annotations around timed GPU work")
}

fn add(groups: &mut Groups, events: &Batch) {
    let instances = instances(&events.ranges);
    if groups.open_ranges.is_too_deep || instances.len() == 0 && groups.open_ranges.by_thread.is_empty() {
        return;
    }
    let mut ranges = std::mem::take(&mut groups.open_ranges);
    let mut submissions = submissions(events).into_iter().peekable();
    for next in instances.map(Some).chain([None]) {
        let begins = next.as_ref().map(|instance| (instance.thread, instance.host.from));
        while let Some(call) =
            submissions.next_if(|call| begins.is_none_or(|begins| (call.thread, call.host.from) < begins))
        {
            ranges.by_thread.get_mut(&call.thread).into_iter().flatten().for_each(|instance| instance.claim(&call));
        }
        let Some(next) = next else { break };
        let open = ranges.by_thread.entry(next.thread).or_default();
        close(groups, open, |instance| instance.host.to < next.host.from);
        let around = open.iter().rev().filter(|instance| instance.host.covers(next.host));
        let parent = around.min_by_key(|instance| instance.host.to - instance.host.from);
        let (parent, level) = parent.map_or((None, 0), |parent| (Some(parent.number), parent.level + 1));
        open.push(Instance { number: ranges.opened, parent, level, ..next });
        ranges.opened += 1;
        if open.len() > MAX_OPEN {
            ranges.is_too_deep = true;
            break;
        }
    }
    groups.open_ranges = ranges;
}

/// For the end of an input.
pub fn close_all(groups: &mut Groups) {
    for mut open in std::mem::take(&mut groups.open_ranges.by_thread).into_values() {
        close(groups, &mut open, |_| true);
    }
}

/// Inner ranges are closed first, so that a parent knows all its children when its turn comes.
fn close(groups: &mut Groups, open: &mut Vec<Instance>, has_ended: impl Fn(&Instance) -> bool) {
    for at in (0..open.len()).rev() {
        if !has_ended(&open[at]) {
            continue;
        }
        let Instance { ids, host, gpu: Some(gpu), operations, parent, level, children, .. } = open.remove(at) else {
            continue;
        };
        if let Some(parent) = open.iter_mut().rfind(|instance| Some(instance.number) == parent) {
            parent.children += 1;
        }
        let row = groups.row(ids);
        groups.add(row, 0, gpu.to - gpu.from);
        groups.add_to_totals(row, [host.to - host.from, operations, level, children]);
    }
}

impl Instance {
    fn claim(&mut self, call: &Submission) {
        if self.host.covers(call.host) {
            self.gpu = Span::around(self.gpu.into_iter().chain([call.gpu]));
            self.operations += u64::from(self.last_correlation != call.correlation);
            self.last_correlation = call.correlation;
        }
    }
}

fn span(from: u64, duration: u64) -> Span {
    Span { from, to: from.saturating_add(duration) }
}

/// By thread, outer ones first.
fn instances(ranges: &[Range]) -> impl ExactSizeIterator<Item = Instance> {
    let ranges = ranges.iter().filter(|range| style_name(range.style).is_some());
    // Only an import has ranges that never end, and it is a single slice. Unlike in `nvtx_sum`, marks do not prolong them.
    let known_end = |range: &Range| if range.is_open { range.time } else { span(range.time, range.duration).to };
    let latest = ranges.clone().map(known_end).max().unwrap_or(0);
    let end = move |range: &Range| if range.is_open { latest } else { known_end(range) };
    let instance = move |range: &Range| Instance {
        ids: range_ids(range),
        thread: (range.process, range.thread),
        host: Span { from: range.time, to: end(range) },
        gpu: None,
        operations: 0,
        last_correlation: 0,
        number: 0,
        parent: None,
        level: 0,
        children: 0,
    };
    let mut sorted: Vec<_> = ranges.filter(|range| range.end_thread == 0).collect();
    sorted.sort_by_key(|range| (range.process, range.thread, range.time, Reverse(end(range))));
    sorted.into_iter().map(instance)
}

/// By thread and time. A launch stands in for its call where that was not recorded.
fn submissions(events: &Batch) -> Vec<Submission> {
    let process_of = |key: u32| events.keys[key as usize].process;
    let kernels =
        events.kernels.iter().map(|row| (process_of(row.key), row.correlation, row.start, row.recorded_duration()));
    let transfers = events.transfers.iter().map(|row| (row.key.process, row.correlation, row.start, row.duration));
    let mut work = HashMap::<_, Span>::default();
    for (process, correlation, start, duration) in kernels.chain(transfers).filter(|row| row.1 != 0 && row.2 != 0) {
        let own = span(start, duration);
        let all = work.entry((process, correlation)).or_insert(own);
        *all = Span { from: all.from.min(own.from), to: all.to.max(own.to) };
    }
    let calls = events.calls.iter().filter(|call| is_cuda(call.kind));
    let called: HashSet<_> = calls.clone().map(|call| (call.process, call.correlation)).collect();
    let launches = events.launches.iter().map(|row| (process_of(row.key), row.correlation, row.thread, row.time, 0));
    let replays = events.replays.iter().map(|row| (row.key.process, row.correlation, row.thread, row.time, 0));
    let uncalled =
        launches.chain(replays).filter(|&(process, correlation, ..)| !called.contains(&(process, correlation)));
    let submission = |(process, correlation, thread, time, duration)| {
        let gpu = *work.get(&(process, correlation))?;
        Some(Submission { thread: (process, thread), host: span(time, duration), gpu, correlation })
    };
    let calls = calls.map(|call| (call.process, call.correlation, call.thread, call.time, call.duration));
    let mut submissions: Vec<_> = calls.chain(uncalled).filter_map(submission).collect();
    submissions.sort_by_key(|call| (call.thread, call.host.from));
    submissions
}
