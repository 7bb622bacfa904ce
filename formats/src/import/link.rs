//! Joins the GPU's work to the calls that launched it, and through them to stacks, ranges and steps.

use std::cell::LazyCell;

use analyze::SearchHint;
use capture::*;
use foldhash::{HashMap, HashSet};
use sorting::SortRows;

use super::annotations::{self, StepMark};
use super::builder::Keys;
use super::calls::launches_graph;
use super::nesting::Sweep;
use super::operators::{Described, OperatorCalls};
use super::pauses::HostWork;
use super::steps::Steps;
use super::unrecorded::{self, Run, Unrecorded, WithoutWork};
use super::{Problem, owners};

/// Returns the launches whose work is not in the file. Where the file does not show the capturing of graphs, in which
/// launches run nothing, only those of graphs.
pub fn link(
    trace: &mut Trace,
    mut marks: Vec<StepMark>,
    described: &Described,
    shows_captures: bool,
) -> Result<WithoutWork, Problem> {
    let Trace { definitions, events } = trace;
    let mut operators = OperatorCalls::take_from(&mut events.ranges, described, definitions);
    // Launches share the ranges of equal operators. The ranges themselves keep their numbers, as Nsight Systems lists them.
    let mut numbered = Vec::new();
    for (index, range) in events.ranges.iter_mut().enumerate() {
        if let Some(&shared) = described.without_counters.get(&range.name) {
            numbered.push((index, std::mem::replace(&mut range.name, shared)));
        }
    }
    let step_names: HashMap<_, _> =
        definitions.texts.iter().filter_map(|(&id, text)| Some((id, annotations::parse(text)?))).collect();
    for range in events.ranges.iter_mut().filter(|range| range.style != RangeStyle::MARK) {
        let (Some(mark), Range { process, thread, time, duration, .. }) = (step_names.get(&range.name), *range) else {
            continue;
        };
        marks.push(StepMark { step: Step { process, thread, time, end: time + duration, ..mark.step }, ..*mark });
        // Old traces list annotations as operators. As the outermost operator, a step would hide all code within it.
        if range.style == RangeStyle::OPERATOR && !mark.is_hint {
            range.style = RangeStyle::PUSH_POP;
        }
    }
    let ranges = place_host_events(definitions, events, |range| {
        range.style != RangeStyle::MARK
            && [0, range.thread].contains(&range.end_thread)
            && step_names.get(&range.name).is_none_or(|mark| mark.is_hint)
    })?;
    numbered.into_iter().for_each(|(index, name)| events.ranges[index].name = name);
    // A kernel's own arguments are known by the process that the file gives it.
    let own_arguments: Vec<_> = (events.kernels.iter())
        .map(|row| (&events.keys[row.key as usize], row.correlation))
        .map(|(key, correlation)| described.kernels.get(&(key.process, key.device, correlation)).map_or(0, |own| *own))
        .collect();
    owners::give_gpus_to_processes(events);

    let calls = std::mem::take(&mut events.calls);
    operators.place(&calls);
    let origins = LaunchOrigins::new(&calls, ranges, definitions);
    let (mut steps, mut recorded) = (Steps::new(marks), vec![false; calls.len()]);
    let has_uncorrelated = events.kernels.iter().any(|row| row.correlation == 0)
        || events.graph_runs.iter().any(|row| row.correlation == 0);
    let mut runs = Vec::new();
    let mut add_operation = |process, correlation, [time, start, duration]: [u64; 3], was_launched: bool| {
        let LaunchOrigin { process, time_for_steps, call, .. } = origins.of(process, correlation, time);
        steps.add_operation(process, time_for_steps, Some(start + duration));
        if let Some(call) = call {
            recorded[call] = true;
        }
        if has_uncorrelated {
            let span = Span { from: time, to: time + duration };
            runs.push(Run { process, span, is_uncorrelated: was_launched && correlation == 0 });
        }
        call
    };
    let graph_launches: HashSet<_> =
        definitions.texts.iter().filter(|(_, text)| launches_graph(text)).map(|(&id, _)| id).collect();
    let mut launches = Vec::with_capacity(events.kernels.len());
    for (row, own_arguments) in events.kernels.iter().zip(own_arguments) {
        let process = events.keys[row.key as usize].process;
        let call = add_operation(process, row.correlation, [row.time, row.start, row.duration], true);
        let is_own =
            |&call: &usize| row.graph == 0 && row.graph_node == 0 && !graph_launches.contains(&calls[call].name);
        launches.push(call.filter(is_own).map(|call| (call, own_arguments)));
    }
    for row in &events.transfers {
        add_operation(row.key.process, row.correlation, [row.time, row.start, row.duration], false);
    }
    for row in &events.graph_runs {
        add_operation(row.process, row.correlation, [row.time, row.start, row.duration], true);
    }
    origins.share_among_equal_ids(&mut recorded);
    let mut without_work = unrecorded::find(&calls, &recorded, runs, definitions);
    without_work.missing.retain(|launch| shows_captures || launch.is_graph);
    for &Unrecorded { process, time, is_at_end, .. } in &without_work.missing {
        steps.add_operation(process, time, None);
        if is_at_end {
            steps.cut_off(process, time);
        }
        events.counts.push(Count { key: CountKey { process, counter: Counter::UNRECORDED_LAUNCHES }, time, amount: 1 });
    }
    let host_work = LazyCell::new(|| HostWork::new(&events.ranges, &calls, definitions));
    if let pauses @ 1.. = steps.settle(|step, pause| host_work.fills(step, pause)) {
        let text = format!(
            "{pauses} long pauses between decode steps show no host work, and count as waiting for requests. The \
             file does not show whether a request was running during these pauses"
        );
        definitions.notes.push(Note { text, ..Note::default() });
    }
    let stacks = operators.stacks_of_kernels(events, &calls, &launches, definitions);
    for (nodes, id) in without_work.captured.iter().zip(1..) {
        let mut graph = operators.graph_of(nodes, &calls, definitions);
        graph.iter_mut().zip(nodes).for_each(|(node, &call)| node.range = origins.ranges[call]);
        definitions.graphs.insert(GraphId(id), graph);
    }
    attribute_work(definitions, events, &origins, &steps, &stacks, &graph_launches);
    events.calls = calls;
    steps.store(trace);
    Ok(without_work)
}

/// Gives calls and allocations their stacks, and returns the annotated range around each call.
fn place_host_events(
    definitions: &mut Definitions,
    events: &mut Batch,
    is_wanted: impl Fn(&Range) -> bool,
) -> Result<Vec<RangeId>, Problem> {
    let Batch { calls, allocations, ranges, .. } = events;
    calls.sort_unstable_by_key(|call| (call.process, call.thread, call.time, call.correlation));
    let mut taken: Vec<_> = allocations.iter_mut().filter(|row| row.thread != 0).collect();
    taken.sort_rows_by_key(|row| (row.key.process, row.thread, row.time));
    let mut taken = taken.into_iter().map(|row| ((row.key.process, row.thread, row.time), row)).peekable();

    let mut sweep = Sweep::new(ranges, is_wanted);
    let mut place_allocations_before = |limit, sweep: &mut Sweep, definitions: &mut Definitions| {
        while let Some((moment, row)) = taken.next_if(|(moment, _)| *moment <= limit) {
            *(if row.is_free { &mut row.freed_by } else { &mut row.key.stack }) = sweep.stack_at(moment, definitions);
        }
    };
    let mut around = Vec::with_capacity(calls.len());
    for call in calls {
        let moment = (call.process, call.thread, call.time);
        place_allocations_before(moment, &mut sweep, definitions);
        if call.stack == StackId::NONE && !matches!(call.kind, CallKind::OTHER | CallKind::OS) {
            call.stack = sweep.stack_at(moment, definitions);
        }
        around.push(if call.correlation == 0 { RangeId::NONE } else { sweep.range_at(moment) });
    }
    place_allocations_before((ProcessId(u32::MAX), 0, 0), &mut sweep, definitions);
    definitions.ranges = sweep.into_paths()?;
    Ok(around)
}

/// Where an operation on the GPU came from.
struct LaunchOrigin {
    process: ProcessId,
    /// An index into the calls.
    call: Option<usize>,
    range: RangeId,
    time: u64,
    /// Zero if it was launched before the file begins.
    time_for_steps: u64,
}

struct LaunchOrigins<'a> {
    calls: &'a [Call],
    ranges: Vec<RangeId>,
    /// Indices of the calls, in order of correlation, process and time.
    by_correlation: Vec<u32>,
    last_found: SearchHint,
    first_correlations: HashMap<ProcessId, u64>,
    /// The owner of work that names neither a process nor a call.
    main_process: ProcessId,
}

impl<'a> LaunchOrigins<'a> {
    fn new(calls: &'a [Call], ranges: Vec<RangeId>, definitions: &Definitions) -> Self {
        let mut by_correlation: Vec<_> =
            (0..calls.len() as u32).filter(|&index| calls[index as usize].correlation != 0).collect();
        by_correlation.sort_by_key(|&index| {
            let call = &calls[index as usize];
            (call.correlation, call.process, call.time)
        });
        let mut first_correlations = HashMap::default();
        for call in by_correlation.iter().map(|&index| &calls[index as usize]) {
            first_correlations.entry(call.process).or_insert(call.correlation);
        }
        let busiest = calls.chunk_by(|a, b| a.process == b.process).max_by_key(|calls| calls.len());
        let main_process = busiest.map(|calls| calls[0].process).or(definitions.processes.keys().next().copied());
        let (main_process, last_found) = (main_process.unwrap_or_default(), SearchHint::default());
        Self { calls, ranges, by_correlation, last_found, first_correlations, main_process }
    }

    /// Takes a flag for each call, and sets it for all calls with the process and correlation of one that has it.
    fn share_among_equal_ids(&self, flags: &mut [bool]) {
        let ids = |index: &u32| (self.calls[*index as usize].process, self.calls[*index as usize].correlation);
        for equal in self.by_correlation.chunk_by(|a, b| ids(a) == ids(b)) {
            let is_set = equal.iter().any(|&index| flags[index as usize]);
            equal.iter().for_each(|&index| flags[index as usize] = is_set);
        }
    }

    /// Correlation ids wrap, and repeat between processes: of several calls it is the last before `start`.
    fn of(&self, process: ProcessId, correlation: u64, start: u64) -> LaunchOrigin {
        const MAX_CANDIDATES: usize = 64;
        let call = |index: u32| &self.calls[index as usize];
        let is_before = |&index: &u32| (call(index).correlation, call(index).process) < (correlation, process);
        let first = self.last_found.partition_point(&self.by_correlation, is_before);
        let candidates = self.by_correlation[first..].iter().copied().take(MAX_CANDIDATES).take_while(|&index| {
            call(index).correlation == correlation && [ProcessId::NONE, call(index).process].contains(&process)
        });
        // A driver call inside a runtime call has its id, and the outer one is the program's own.
        let rank = |&index: &u32| (call(index).time > start, start.abs_diff(call(index).time));
        let is_around = |outer: &Call, inner: &Call| {
            (outer.process, outer.thread) == (inner.process, inner.thread)
                && (outer.time..outer.time + outer.duration).contains(&inner.time)
        };
        if let Some(nearest) = candidates.clone().min_by_key(rank) {
            let index = candidates.clone().find(|&index| is_around(call(index), call(nearest))).unwrap_or(nearest);
            let (call, range) = (call(index), self.ranges[index as usize]);
            return LaunchOrigin {
                process: call.process,
                call: Some(index as usize),
                range,
                time: call.time,
                time_for_steps: call.time,
            };
        }
        let process = if process == ProcessId::NONE { self.main_process } else { process };
        let is_earlier = self.first_correlations.get(&process).is_some_and(|&first| (1..first).contains(&correlation));
        let time_for_steps = if is_earlier { 0 } else { start };
        LaunchOrigin { process, call: None, range: RangeId::NONE, time: start, time_for_steps }
    }
}

/// `stacks` has that of each kernel that is not in a graph.
fn attribute_work(
    definitions: &mut Definitions,
    events: &mut Batch,
    origins: &LaunchOrigins,
    steps: &Steps,
    stacks: &[StackId],
    graph_launches: &HashSet<TextId>,
) {
    let (mut used, mut replays, mut previous) = (HashSet::default(), HashMap::default(), None);
    let mut attribute = |process, device, correlation, time: &mut u64, step: &mut u32| {
        let LaunchOrigin { process, call, range, time: launched, time_for_steps } =
            origins.of(process, correlation, *time);
        // The kernels of a graph follow each other, and share all but their names.
        let is_new = previous.replace((process, device, call)) != Some((process, device, call));
        let call = call.map(|index| &origins.calls[index]);
        let (number, scope) = steps.at(process, time_for_steps);
        let scope = Scope { range, ..scope };
        (*time, *step) = (launched, number);
        used.extend(is_new.then_some((process, device)));
        let replay = call.filter(|call| is_new && graph_launches.contains(&call.name));
        if let Some(&Call { thread, stack, time, .. }) = replay {
            replays.entry((time, process, correlation)).or_insert_with(|| {
                let key = ReplayKey { process, device, graph: GraphId::NONE, stack, scope };
                Replay { key, time, thread, correlation, step: number }
            });
        }
        (process, call, scope)
    };

    let mut keys = Keys::default();
    for (kernel, &stack) in events.kernels.iter_mut().zip(stacks) {
        let (key, correlation) = (events.keys[kernel.key as usize], kernel.correlation);
        let (process, call, scope) =
            attribute(key.process, key.device, correlation, &mut kernel.time, &mut kernel.step);
        let via_graph =
            kernel.graph != 0 || kernel.graph_node != 0 || call.is_some_and(|call| graph_launches.contains(&call.name));
        let site = match call.map_or(StackId::NONE, |call| call.stack) {
            replay_stack if via_graph => Site { via_graph, replay_stack, ..Site::default() },
            _ => Site { stack, ..Site::default() },
        };
        kernel.key = keys.insert_full(Key { process, site, scope, ..key }).0 as u32;
        if let Some(&Call { thread, time, .. }) = call.filter(|_| !via_graph) {
            events.launches.push(Launch { key: kernel.key, time, thread, correlation, step: kernel.step });
        }
    }
    for Transfer { key, correlation, time, step, .. } in &mut events.transfers {
        (key.process, _, key.scope) = attribute(key.process, key.device, *correlation, time, step);
    }
    for GraphRun { process, device, correlation, time, step, .. } in &mut events.graph_runs {
        (*process, ..) = attribute(*process, *device, *correlation, time, step);
    }
    events.keys = keys.into_iter().collect();
    events.replays = replays.into_values().collect();
    events.replays.sort_rows_by_key(|replay| (replay.time, replay.key.process, replay.correlation));

    owners::move_memory_to_working_gpus(events, &used);
    used.extend(events.allocations.iter().map(|row| (row.key.process, row.key.device)));
    for (process, device) in used {
        definitions.processes.entry(process).or_default().devices.entry(device).or_default();
    }
}
