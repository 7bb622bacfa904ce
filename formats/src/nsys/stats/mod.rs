//! The summary tables of `nsys stats`, with its names, columns, order and rounding, from any input's single events.

mod execution;
mod figures;
mod groups;
mod projection;
mod sums;
mod table;

use std::borrow::Cow;
use std::ops::ControlFlow;

use analyze::query::EventStream;
use analyze::threads::in_parallel;
use capture::{Batch, CallKind, CaptureError, Definitions, RangeStyle, TextId};
use sorting::SortRows;

use self::groups::{Groups, Namer};
pub use self::table::{Cell, Table};
use crate::import::NSIGHT_SYSTEMS;

pub struct Report {
    pub name: &'static str,
    pub title: &'static str,
    needs: Need,
    method: Method,
}

/// How one table is made.
struct Method {
    /// How many columns of values a row has. Each gets a mean, a median, a minimum, a maximum and a deviation.
    columns: usize,
    add: fn(&mut Groups, &Batch),
    name: Namer,
    table: for<'a> fn(&'a Groups) -> Result<Table<'a>, Missing>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Kernels,
    Transfers,
    Calls,
    Ranges,
    OsCalls,
}

/// Why a table has no rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Missing {
    #[error("the input, or the selected part of it, has no {0}")]
    NoData(&'static str),
    #[error("it needs the times of CUDA's calls. Record with `--record api`")]
    NeedsApi,
    #[error("it needs tracing. Record with `--mode trace`")]
    NeedsTracing,
    #[error("it needs an Nsight Systems export from `nsys profile --trace=osrt`, or a capture with `--record host`")]
    NeedsNsight,
    #[error("over {} ranges are open at once on one thread. Most likely a push has no pop", projection::MAX_OPEN)]
    TooDeep,
    #[error("the capture dropped its oldest events while they were read. Select a later time window with --last")]
    Expired,
}

pub const REPORTS: [Report; 8] = [
    Report::new("nvtx_sum", "NVTX Range Summary", Need::Ranges, sums::RANGES),
    Report::new("osrt_sum", "OS Runtime Summary", Need::OsCalls, sums::OS_CALLS),
    Report::new("cuda_api_sum", "CUDA API Summary", Need::Calls, sums::CUDA_CALLS),
    Report::new("cuda_gpu_kern_sum", "CUDA GPU Kernel Summary", Need::Kernels, sums::KERNELS),
    Report::new("cuda_gpu_mem_time_sum", "CUDA GPU MemOps Summary (by Time)", Need::Transfers, sums::TRANSFER_TIMES),
    Report::new("cuda_gpu_mem_size_sum", "CUDA GPU MemOps Summary (by Size)", Need::Transfers, sums::TRANSFER_SIZES),
    Report::new("cuda_kern_exec_sum", "CUDA Kernel Launch & Exec Time Summary", Need::Calls, execution::METHOD),
    Report::new("nvtx_gpu_proj_sum", "NVTX GPU Projection Summary", Need::Ranges, projection::METHOD),
];

impl Report {
    const fn new(name: &'static str, title: &'static str, needs: Need, method: Method) -> Self {
        Self { name, title, needs, method }
    }

    /// Measured calls and samples do not go into one table, so any file of Nsight Systems decides for the calls.
    fn method(&self, streams: &[EventStream]) -> &Method {
        let is_sampled = self.needs == Need::OsCalls && has_only_samples(streams);
        if is_sampled { &sums::SAMPLED_OS_CALLS } else { &self.method }
    }

    /// Replaces "no data" by what would have recorded the data.
    fn explain(&self, missing: Missing, streams: &[EventStream]) -> Missing {
        let any = |test: fn(&Definitions) -> bool| streams.iter().any(|stream| test(&stream.definitions));
        let is_traced = |definitions: &Definitions| definitions.processes.values().any(|process| process.traced);
        match self.needs {
            Need::OsCalls if !any(is_from_nsight) && !has_only_samples(streams) => Missing::NeedsNsight,
            Need::Kernels | Need::Transfers if !any(is_traced) => Missing::NeedsTracing,
            _ => missing,
        }
    }
}

/// One table over all `streams` for each of `reports`, as `format` writes it. `observe` sees each slice once, with the
/// position of its stream.
pub fn tables(
    reports: &[&Report],
    streams: &[EventStream],
    format: fn(&Table) -> String,
    observe: &mut dyn FnMut(usize, &Batch),
) -> Result<Vec<Result<String, Missing>>, CaptureError> {
    let lacks_calls = streams.iter().any(|stream| lacks_calls(&stream.definitions));
    let mut tables: Vec<_> = reports.iter().map(|_| Err(Missing::NeedsApi)).collect();
    let possible = reports.iter().enumerate().filter(|(_, report)| !(report.needs == Need::Calls && lacks_calls));
    let methods = possible.map(|(at, report)| (at, report.method(streams)));
    let mut unfinished: Vec<_> =
        methods.map(|(at, method)| (at, method, Groups::new(method.name, method.columns))).collect();
    // The tables of ranges take the most work, so they begin first.
    unfinished.sort_rows_by_key(|&(at, ..)| reports[at].needs != Need::Ranges);
    // Only the exact median of very many different values takes more than one pass.
    for pass in 0.. {
        for (input, stream) in streams.iter().enumerate() {
            unfinished.iter_mut().for_each(|(.., groups)| groups.begin_input(&stream.definitions));
            for slice in stream.slices() {
                let slice = slice?;
                if pass == 0 {
                    observe(input, &slice);
                }
                in_parallel(&mut unfinished, |(_, method, groups)| {
                    groups.limit_memory();
                    (method.add)(groups, &slice);
                });
            }
            unfinished.iter_mut().for_each(|(.., groups)| projection::close_all(groups));
        }
        let ended = in_parallel(std::mem::take(&mut unfinished), |(at, method, mut groups)| {
            let table = match groups.end_pass() {
                _ if groups.open_ranges.is_too_deep => Err(Missing::TooDeep),
                Err(_) => Err(Missing::Expired),
                Ok(false) => return ControlFlow::Continue((at, method, groups)),
                Ok(true) => (method.table)(&groups).map(|table| format(&table)),
            };
            ControlFlow::Break((at, table))
        });
        for outcome in ended {
            match outcome {
                ControlFlow::Continue(again) => unfinished.push(again),
                ControlFlow::Break((at, table)) => tables[at] = table.map_err(|why| reports[at].explain(why, streams)),
            }
        }
        if unfinished.is_empty() {
            break;
        }
    }
    Ok(tables)
}

/// Without `api` a capture has only its synchronizations and copies, and a table of those would pass for all calls.
fn lacks_calls(definitions: &Definitions) -> bool {
    definitions.imported_from().is_none() && !records(definitions, "api")
}

fn has_only_samples(streams: &[EventStream]) -> bool {
    let all = || streams.iter().map(|stream| &stream.definitions);
    all().any(|own| records(own, "host")) && !all().any(|own| is_from_nsight(own))
}

fn records(definitions: &Definitions, wanted: &str) -> bool {
    let mut recorded = definitions.processes.values().filter_map(|process| process.facts.get("record"));
    recorded.any(|kinds| kinds.split(',').any(|kind| kind.trim() == wanted))
}

fn is_from_nsight(definitions: &Definitions) -> bool {
    definitions.imported_from() == Some(NSIGHT_SYSTEMS)
}

fn text(definitions: &Definitions, id: u32) -> &str {
    definitions.text(TextId(id)).unwrap_or_default()
}

/// Nsight Systems has demangled what it can, in its own way.
fn kernel_name(definitions: &Definitions, id: u32) -> Cow<'_, str> {
    let name = definitions.text(TextId(id)).unwrap_or(analyze::UNKNOWN_KERNEL);
    if is_from_nsight(definitions) { name.into() } else { symbolize::demangle(name) }
}

/// Drops `_v7000`, but not `_v10000`.
fn call_name(name: &str) -> &str {
    let suffix = name.char_indices().nth_back(5).map(|(at, _)| name.split_at(at));
    suffix.filter(|(_, suffix)| suffix.starts_with("_v")).map_or(name, |(name, _)| name)
}

fn is_cuda(kind: CallKind) -> bool {
    kind != CallKind::OS
}

/// `None` for what is no NVTX range.
fn style_name(style: RangeStyle) -> Option<&'static str> {
    match style {
        RangeStyle::PUSH_POP => Some("PushPop"),
        RangeStyle::START_END => Some("StartEnd"),
        _ => None,
    }
}
