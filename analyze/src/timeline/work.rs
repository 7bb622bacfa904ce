//! An input's events, sorted by the process and the GPU that they belong to.

use std::collections::BTreeMap;

use capture::*;
use sorting::SortRows;

use super::spans::{Spans, TimeRange};
use crate::SearchHint;
use crate::occupied::{self, Activity, Operation};
use crate::route::Route;

#[derive(Clone, Copy)]
pub enum What<'a> {
    Kernel(&'a Key),
    Transfer(&'a Transfer),
    Graph(&'a GraphRun),
}

/// A timed operation on a GPU.
#[derive(Clone, Copy)]
pub struct TimedOperation<'a> {
    /// Of a kernel, only its own time.
    pub run: Operation,
    pub what: What<'a>,
    /// When it was launched, or else when it started.
    pub time: u64,
    pub stream: u32,
    pub correlation: u64,
}

/// The host's side of an operation.
#[derive(Clone, Copy)]
pub struct Issue {
    pub time: u64,
    /// Zero if only the beginning of the call is known.
    pub duration: u64,
    pub thread: Option<u32>,
    pub stack: StackId,
}

/// One process on one GPU.
#[derive(Default)]
pub struct DeviceWork<'a> {
    /// In order of their starts.
    pub work: Vec<TimedOperation<'a>>,
    /// When the operations that have no timing were launched.
    pub untimed: Vec<u64>,
    /// From the first to the last launch for which an imported file has no record.
    unrecorded: Option<TimeRange>,
}

#[derive(Default)]
pub struct Host<'a> {
    /// By CUDA ordinal.
    pub lanes: BTreeMap<u32, DeviceWork<'a>>,
    pub calls: Vec<&'a Call>,
    pub ranges: Vec<&'a Range>,
    pub steps: Vec<&'a Step>,
    /// In order of time.
    pub samples: Vec<HostSample>,
    /// In order of their correlation ids.
    issues: Vec<(u64, Issue)>,
    last_issue: SearchHint,
    /// When a drain of the sampler held one of its threads.
    pub pauses: Spans,
    /// The times of which records may have been lost.
    pub losses: Vec<Span>,
}

/// The events of one process. Its [`Host`] takes eight times the memory, so only one of those is made at a time.
#[derive(Default)]
pub struct ProcessEvents<'a> {
    kernels: Vec<&'a Kernel>,
    transfers: Vec<&'a Transfer>,
    graph_runs: Vec<&'a GraphRun>,
    launches: Vec<&'a Launch>,
    replays: Vec<&'a Replay>,
    counts: Vec<&'a Count>,
    host: Host<'a>,
}

pub fn by_process(events: &Batch) -> BTreeMap<ProcessId, ProcessEvents<'_>> {
    let (mut all, process) = (BTreeMap::<_, ProcessEvents>::new(), |key: u32| events.keys[key as usize].process);
    for run in events.kernels.chunk_by(|a, b| process(a.key) == process(b.key)) {
        all.entry(process(run[0].key)).or_default().kernels.extend(run);
    }
    events.transfers.iter().for_each(|row| all.entry(row.key.process).or_default().transfers.push(row));
    events.graph_runs.iter().for_each(|row| all.entry(row.process).or_default().graph_runs.push(row));
    events.launches.iter().for_each(|row| all.entry(process(row.key)).or_default().launches.push(row));
    events.replays.iter().for_each(|row| all.entry(row.key.process).or_default().replays.push(row));
    events.counts.iter().for_each(|row| all.entry(row.key.process).or_default().counts.push(row));
    events.calls.iter().for_each(|row| all.entry(row.process).or_default().host.calls.push(row));
    events.ranges.iter().for_each(|row| all.entry(row.process).or_default().host.ranges.push(row));
    events.steps.iter().for_each(|row| all.entry(row.process).or_default().host.steps.push(row));
    events.host_samples.iter().for_each(|row| all.entry(row.key.process).or_default().host.samples.push(*row));
    all
}

impl<'a> ProcessEvents<'a> {
    /// Each with its device's ordinal. One that has no timing starts at zero.
    pub fn operations(
        &self,
        keys: &'a [Key],
        mut activity_of: impl FnMut(&Key) -> Activity,
    ) -> impl Iterator<Item = (u32, TimedOperation<'a>)> {
        let operation = |(start, duration, activity): (u64, u64, _), what, time, stream, correlation| {
            let run = Operation { start, end: start.saturating_add(duration), activity };
            TimedOperation { run, what, time, stream, correlation }
        };
        let kernels = self.kernels.iter().map(move |row| {
            let key = &keys[row.key as usize];
            let run = (row.own_start(), row.own_time(), activity_of(key));
            (key.device, operation(run, What::Kernel(key), row.time, row.stream, row.correlation))
        });
        let transfers = self.transfers.iter().map(move |row| {
            let run = (row.start, row.duration, Activity::Copy);
            (row.key.device, operation(run, What::Transfer(row), row.time, row.stream, row.correlation))
        });
        let graphs = self.graph_runs.iter().flat_map(move |row| {
            let parts = occupied::parts_of(row);
            parts.map(move |run| (row.device, operation(run, What::Graph(row), row.time, row.stream, row.correlation)))
        });
        kernels.chain(transfers).chain(graphs)
    }

    /// `None` if it has no timed operation.
    pub fn into_host(mut self, keys: &'a [Key], activity_of: impl FnMut(&Key) -> Activity) -> Option<Host<'a>> {
        let mut host = std::mem::take(&mut self.host);
        self.operations(keys, activity_of).for_each(|(device, work)| {
            let lane = host.lanes.entry(device).or_default();
            if work.run.start == 0 { lane.untimed.push(work.time) } else { lane.work.push(work) }
        });
        host.lanes.values().find(|lane| !lane.work.is_empty())?;
        host.arrange();
        host.losses = self.counts.iter().filter_map(|row| row.blind_span()).collect();
        let pauses = self.counts.iter().copied().filter_map(Operation::pause);
        host.pauses = pauses.map(|pause| pause.start..pause.end).collect();
        let unrecorded = self.counts.iter().filter(|row| row.key.counter == Counter::UNRECORDED_LAUNCHES);
        let unrecorded = unrecorded.map(|row| row.time);
        // Such a launch does not say which GPU it was for.
        for lane in host.lanes.values_mut() {
            lane.untimed.extend(unrecorded.clone());
            lane.unrecorded = unrecorded.clone().min().zip(unrecorded.clone().max()).map(|(first, last)| first..last);
        }
        self.add_launches(&mut host, keys);
        Some(host)
    }

    fn add_launches(&self, host: &mut Host, keys: &[Key]) {
        let launches = self.launches.iter().map(|&&Launch { key, time, thread, correlation, .. }| {
            let Key { device, site, .. } = keys[key as usize];
            (device, correlation, Issue { time, duration: 0, thread: Some(thread), stack: site.stack })
        });
        let replays = self.replays.iter().map(|&&Replay { key, time, thread, correlation, .. }| {
            (key.device, correlation, Issue { time, duration: 0, thread: Some(thread), stack: key.stack })
        });
        let runs = host.lanes.values().flat_map(|lane| lane.work.chunk_by(|a, b| a.correlation == b.correlation));
        let mut timed: Vec<_> = runs.map(|run| run[0].correlation).collect();
        timed.sort();
        let (mut launched, hint) = (Vec::new(), SearchHint::default());
        for (device, correlation, issue) in launches.chain(replays).filter(|row| row.1 != 0) {
            launched.push((correlation, issue));
            if timed.get(hint.partition_point(&timed, |&other| other < correlation)) != Some(&correlation) {
                host.lanes.entry(device).or_default().untimed.push(issue.time);
            }
        }
        // Of those with one id, the first call gives the times and the last launch gives the stack.
        let called = host.calls.iter().filter(|call| call.correlation != 0).map(|call| {
            let Call { time, duration, thread, stack, correlation, .. } = **call;
            (correlation, Issue { time, duration, thread: Some(thread), stack })
        });
        let mut issues: Vec<_> = called.collect();
        issues.sort_by_key(|row| row.0);
        issues.dedup_by_key(|row| row.0);
        launched.sort_by_key(|row| row.0);
        issues.append(&mut launched);
        issues.sort_by_key(|row| row.0);
        issues.dedup_by(|later, first| {
            first.1.stack = if later.0 == first.0 { later.1.stack } else { first.1.stack };
            later.0 == first.0
        });
        host.issues = issues;
    }
}

impl Host<'_> {
    fn arrange(&mut self) {
        self.samples.sort_rows_by_key(|sample| sample.time);
        self.lanes.values_mut().for_each(|lane| lane.work.sort_by_key(|work| work.run));
        self.steps.sort_rows_by_key(|step| (step.from, step.number));
        // A runtime call comes before the driver call that it makes.
        self.calls.sort_by_key(|call| (call.time, std::cmp::Reverse(call.duration)));
    }

    pub fn issue(&self, work: &TimedOperation) -> Option<Issue> {
        // Of a copy's call, a capture keeps only the time unless calls are recorded.
        let bare = Issue { time: work.time, duration: 0, thread: None, stack: StackId::NONE };
        let is_known = matches!(work.what, What::Transfer(_)) && work.time < work.run.start;
        let next = self.issues.get(self.last_issue.partition_point(&self.issues, |row| row.0 < work.correlation));
        next.filter(|row| row.0 == work.correlation).map(|row| row.1).or(is_known.then_some(bare))
    }
}

impl DeviceWork<'_> {
    /// The `selected` time, from the first operation to the last of each capture range.
    pub fn covered(&self, selected: &[Span]) -> Spans {
        let mut parts = BTreeMap::<Part, TimeRange>::new();
        for work in &self.work {
            let part = parts.entry(work.scope().map_or(Part::NONE, |scope| scope.part)).or_insert(work.period());
            part.end = part.end.max(work.run.end);
        }
        if parts.len() > 1 {
            parts.remove(&Part::NONE);
        }
        if let Some((part, unrecorded)) = parts.get_mut(&Part::NONE).zip(self.unrecorded.as_ref()) {
            *part = part.start.min(unrecorded.start)..part.end.max(unrecorded.end);
        }
        let recorded: Spans = parts.into_values().collect();
        selected.iter().flat_map(|span| recorded.within(span.from..span.to)).collect()
    }
}

impl TimedOperation<'_> {
    pub fn period(&self) -> TimeRange {
        self.run.start..self.run.end
    }

    pub fn scope(&self) -> Option<Scope> {
        match self.what {
            What::Kernel(key) => Some(key.scope),
            What::Transfer(row) => Some(row.key.scope),
            What::Graph(run) => Some(run.scope).filter(|&scope| scope != Scope::default()),
        }
    }

    pub fn is_in_graph(&self) -> bool {
        match self.what {
            What::Kernel(key) => key.site.via_graph,
            What::Transfer(row) => row.graph != 0,
            What::Graph(_) => true,
        }
    }

    /// The copy, if it is one from or to host memory that is not pinned.
    pub fn pageable_copy(&self) -> Option<&Transfer> {
        /// CUPTI's `CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE`.
        const PAGEABLE: u8 = 1;
        let What::Transfer(row @ Transfer { key, .. }) = self.what else { return None };
        let crosses = matches!(Route::of(key), Route::HostToDevice | Route::DeviceToHost);
        (crosses && (key.source == PAGEABLE) != (key.destination == PAGEABLE)).then_some(row)
    }

    pub fn copies_to_host(&self) -> bool {
        matches!(self.what, What::Transfer(row) if Route::of(&row.key) == Route::DeviceToHost)
    }
}
