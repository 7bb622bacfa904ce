//! Launches whose work is not in the file. The GPU may have run it, so its time is unknown, not idle.

use std::collections::VecDeque;

use capture::{Call, CallKind, Definitions, ProcessId, Span};
use foldhash::HashMap;
use sorting::SortRows;

use super::calls::launches_graph;

/// No launch takes longer than this to reach an idle GPU.
const MAX_LATENCY_NS: u64 = 500_000;

/// One operation on the GPU.
pub struct Run {
    pub process: ProcessId,
    pub span: Span,
    /// A kernel or a graph that does not say which launch it is of.
    pub is_uncorrelated: bool,
}

pub struct Unrecorded {
    pub process: ProcessId,
    pub time: u64,
    pub is_graph: bool,
    /// It came after the last launch that has a record, so most likely the recording stopped before it ran.
    pub is_at_end: bool,
}

#[derive(Default)]
pub struct WithoutWork {
    pub missing: Vec<Unrecorded>,
    /// For each graph that was captured, the launches that only added a node to it, as indices of calls in order of time.
    pub captured: Vec<Vec<usize>>,
}

/// `calls` are in order of process, thread and time. `recorded` says for each whether GPU work has its ids.
/// `runs` may be empty if none is uncorrelated.
pub fn find(calls: &[Call], recorded: &[bool], mut runs: Vec<Run>, definitions: &Definitions) -> WithoutWork {
    runs.sort_rows_by_key(|run| (run.process, run.span.from));
    let name = |call: &Call| definitions.text(call.name).unwrap_or_default();
    let has_record = |call: &&Call| calls.element_offset(call).is_some_and(|index| recorded[index]);
    let (mut missing, mut captured) = (Vec::new(), Vec::new());
    for own in calls.chunk_by(|a, b| a.process == b.process) {
        let launches: Vec<_> =
            own.iter().filter(|call| call.kind == CallKind::LAUNCH && call.correlation != 0).collect();
        let last_recorded = launches.iter().copied().filter(has_record).map(|call| call.time).max();
        let captures = graph_captures(own, definitions);
        // A runtime call and the driver call inside it are one launch.
        let is_same_launch = |a: &&Call, b: &&Call| {
            a.thread == b.thread && (a.correlation == b.correlation || b.time + b.duration < a.time + a.duration)
        };
        let changes_before = |call: &Call| captures.partition_point(|change| change.0 <= call.time);
        let is_captured = |call: &&Call| captures[..changes_before(call)].last().is_some_and(|change| change.1);
        let bare = launches.chunk_by(is_same_launch).filter(|nested| !nested.iter().any(has_record));
        let (mut nodes, bare): (Vec<&Call>, Vec<_>) = bare.map(|nested| nested[0]).partition(is_captured);
        nodes.sort_rows_by_key(|call| call.time);
        let place = |call: &Call| (call.process, call.thread, call.time, call.correlation);
        let index = |call: &&Call| calls.partition_point(|other| place(other) < place(call));
        let graphs = nodes.chunk_by(|a, b| changes_before(a) == changes_before(b));
        captured.extend(graphs.map(|nodes| nodes.iter().map(index).collect()));

        let process = own[0].process;
        let runs = &runs[runs.partition_point(|run| run.process < process)..];
        let runs = &runs[..runs.partition_point(|run| run.process == process)];
        // Where no record names its launch, the two clocks cannot be compared, so only the numbers can.
        if last_recorded.is_none() && runs.iter().filter(|run| run.is_uncorrelated).count() >= bare.len() {
            continue;
        }
        let (lost, last_matched) = match_by_time(bare, runs);
        missing.extend(lost.into_iter().map(|call| {
            let is_at_end = last_recorded.max(last_matched).is_some_and(|last| last < call.time);
            Unrecorded { process, time: call.time, is_graph: launches_graph(name(call)), is_at_end }
        }));
    }
    WithoutWork { missing, captured }
}

/// Gives each uncorrelated run to the earliest launch that can still be waiting for the GPU. Returns the launches that
/// get none, and the time of the last that gets one.
fn match_by_time<'a>(mut launches: Vec<&'a Call>, runs: &[Run]) -> (Vec<&'a Call>, Option<u64>) {
    launches.sort_rows_by_key(|call| call.time);
    let (mut waiting, mut lost, mut last_matched) = (VecDeque::from(launches), Vec::new(), None);
    let mut busy_until = runs.first().map_or(0, |run| run.span.from);
    for Run { span, is_uncorrelated, .. } in runs {
        let would_have_run = |call: &&Call| busy_until.max(call.time + call.duration) + MAX_LATENCY_NS < span.from;
        while waiting.front().is_some_and(would_have_run) {
            lost.extend(waiting.pop_front());
        }
        if *is_uncorrelated && waiting.front().is_some_and(|call| call.time <= span.from) {
            last_matched = waiting.pop_front().map(|call| call.time);
        }
        busy_until = busy_until.max(span.to);
    }
    lost.extend(waiting);
    (lost, last_matched)
}

/// The times at which a process begins and stops capturing graphs. A captured launch only adds a node, and runs nothing.
fn graph_captures(calls: &[Call], definitions: &Definitions) -> Vec<(u64, bool)> {
    let mut by_name = HashMap::default();
    let mut begins = |call: &Call| {
        *by_name.entry(call.name).or_insert_with(|| {
            let name = definitions.text(call.name)?;
            (name.contains("StreamBeginCapture") || name.contains("StreamEndCapture")).then(|| name.contains("Begin"))
        })
    };
    let mut changes: Vec<_> = calls.iter().filter_map(|call| Some((call.time, begins(call)?))).collect();
    changes.sort_unstable();
    if changes.first().is_some_and(|&(_, begins)| !begins) {
        changes.insert(0, (0, true));
    }
    changes
}

/// What is missing, and the likely cause.
pub fn in_words(WithoutWork { missing, captured }: &WithoutWork, file_name: &str) -> Vec<String> {
    let (at_end, within): (Vec<_>, Vec<_>) = missing.iter().partition(|launch| launch.is_at_end);
    let cause = match within.iter().all(|launch| launch.is_graph) {
        true => {
            "All of them are graph replays, which some releases of CUPTI and ROCm do not report: try a newer release, or record without graphs"
        }
        false => "Most likely the profiler's buffers were full: record a shorter period",
    };
    let captured: usize = captured.iter().map(Vec::len).sum();
    let notes = [
        (!within.is_empty()).then(|| {
            format!(
                "{file_name} has no GPU record for {} of its launches, so kernel counts and times are too low, and the time in which \
                 they may have run is unknown. {cause}",
                within.len()
            )
        }),
        (!at_end.is_empty()).then(|| {
            format!(
                "{file_name} has no GPU record for the last {} of its launches. Most likely the recording stopped before they \
                 ran, or its buffers were full",
                at_end.len()
            )
        }),
        (captured > 0).then(|| {
            format!("{file_name} shows graphs being captured: {captured} of its launches only added a graph node, and did not run")
        }),
    ];
    notes.into_iter().flatten().collect()
}
