//! Where the wall time went, from single events. `docs/reference/timeline.md` gives the definitions.

mod blind;
mod causes;
mod collectives;
mod gaps;
mod host_code;
mod memory;
mod one_gap;
mod places;
mod spans;
mod tally;
mod waits;
mod work;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use capture::{Durations, Key, ProcessId, Span};
use foldhash::{HashMap, HashSet};
use names::Rules;
use sorting::SortRows;

use self::blind::BlindSpots;
use self::causes::Explainer;
pub(crate) use self::collectives::Matched;
use self::gaps::{Gaps, NotIdle, Scene, Schedule};
use self::host_code::Threads;
pub(crate) use self::memory::memory;
pub(crate) use self::one_gap::gap_at;
pub use self::one_gap::{ExplainedGap, GapAt};
use self::places::{PlaceId, Places};
use self::spans::{Spans, length};
use self::tally::{Causes, add};
use self::waits::Waits;
use self::work::{ProcessEvents, TimedOperation};
use crate::facts::Facts;
use crate::occupied::{self, Activities, Activity, Operation};
use crate::report::*;
use crate::{Devices, Filter, Input};

/// Each input comes with its filter. Its summary has been cut to the selection; its events have not.
pub(crate) fn analyze(
    inputs: &[Input],
    filters: &[Filter],
    devices: &Devices,
    collectives: &Matched,
    rules: &Rules,
) -> Option<Timeline> {
    let mut places = Places::new(rules, inputs.first()?.definitions);
    let mut survey = Survey::default();
    for (index, (input, filter)) in inputs.iter().zip(filters).enumerate() {
        places.begin_input(input.definitions, &input.events.keys);
        let (events, mut activities) = (&*input.events, Activities::default());
        let (processes, selected) = (work::by_process(events), filter.times_in(events, |_| true));
        let device = |process, ordinal| devices.index(index, process, ordinal).unwrap_or(ordinal);
        let shared = shared_devices(&processes, &events.keys, device);
        for (process, own) in processes.into_iter().filter(|(process, _)| filter.keeps_process(*process)) {
            let activity_of = |key: &Key| activities.of_kernel(key.name, input.definitions, rules);
            let Some(host) = &own.into_host(&events.keys, activity_of) else { continue };
            let selected = filter.gpu_stretches(events, &selected, process);
            let (threads, schedule) = (&Threads::of(host, &mut places), &Schedule::of(&host.steps));
            let waits = Waits::of(host, threads, &mut places);
            let (explainer, alone) = (&Explainer::new(host, &waits), Spans::default());
            let mut covered_anywhere = Vec::new();
            for (&ordinal, lane) in host.lanes.iter().filter(|(ordinal, _)| filter.keeps_device(process, **ordinal)) {
                let owner = owner(input, index, process, ordinal, devices);
                let covered = &lane.covered(&selected).without(&collectives.start_waits(index, owner));
                let blind = &BlindSpots::of(host, lane, input);
                let shared = shared.get(&owner.device).unwrap_or(&alone);
                let scene = Scene { owner, host, lane, schedule, threads, explainer, covered, blind, shared };
                survey.add_lane(&scene, (index, process), &collectives.waits(index, owner), &mut places);
                covered_anywhere.extend(covered.iter());
            }
            survey.gaps.count_waits(&waits, schedule, &covered_anywhere.into_iter().collect());
        }
    }
    survey.finish(inputs, filters, collectives, &places)
}

/// `index` is the input's place among all.
fn owner(input: &Input, index: usize, process: ProcessId, ordinal: u32, devices: &Devices) -> Owner {
    let (rank, pid) = input.definitions.processes.get(&process).map_or((None, 0), |known| (known.rank, known.pid));
    Owner { rank, device: devices.index(index, process, ordinal).unwrap_or(ordinal), pid }
}

/// For each GPU that several processes use, when any of them ran something.
fn shared_devices(
    processes: &BTreeMap<ProcessId, ProcessEvents>,
    keys: &[Key],
    device: impl Fn(ProcessId, u32) -> u32,
) -> HashMap<u32, Spans> {
    let mut users = HashMap::<u32, Vec<Spans>>::default();
    for (&process, own) in processes {
        let mut lanes = BTreeMap::<u32, Vec<_>>::new();
        let timed = own.operations(keys, |_| Activity::Compute).filter(|(_, work)| work.run.start != 0);
        timed.for_each(|(ordinal, work)| lanes.entry(ordinal).or_default().push(work.period()));
        for (ordinal, busy) in lanes {
            users.entry(device(process, ordinal)).or_default().push(busy.into_iter().collect());
        }
    }
    let shared = users.into_iter().filter(|(_, lanes)| lanes.len() > 1);
    shared.map(|(device, lanes)| (device, lanes.iter().flat_map(Spans::iter).collect())).collect()
}

#[derive(Default)]
struct Survey {
    span: Option<Span>,
    /// A process may be in several inputs, as when each stage of an engine is traced to a file of its own.
    lanes: BTreeMap<Owner, LaneTotals>,
    gaps: Gaps,
    pageable: HashMap<(Option<PlaceId>, bool), [u64; 3]>,
    /// By input, process and thread.
    launchers: HashSet<(usize, ProcessId, u32)>,
}

#[derive(Default)]
struct LaneTotals {
    times: Vec<WallTime>,
    causes: Causes,
    delays: Durations,
}

impl Survey {
    fn add_lane(
        &mut self,
        scene: &Scene,
        (input, process): (usize, ProcessId),
        rank_waits: &Spans,
        places: &mut Places,
    ) {
        let Some(bounds) = scene.covered.bounds() else { return };
        self.span = Span::around(self.span.into_iter().chain([Span { from: bounds.start, to: bounds.end }]));
        let (totals, mut launched) = (self.lanes.entry(scene.owner).or_default(), HashSet::default());
        for work in scene.lane.work.iter().filter(|work| scene.covered.contains(work.run.start)) {
            let (issue, duration) = (scene.host.issue(work), length(&work.period()));
            if let Some(issue) = issue.filter(|_| !work.is_in_graph() || launched.insert(work.correlation)) {
                if occupied::clock_lead(issue.time, work.run.start) == 0 {
                    totals.delays.add(work.run.start.saturating_sub(issue.time));
                }
                self.launchers.extend(issue.thread.map(|thread| (input, process, thread)));
            }
            if let Some(copy) = work.pageable_copy() {
                let site = issue.and_then(|issue| {
                    places.site(issue.stack).or_else(|| scene.threads.caller(issue.thread?, issue.time))
                });
                let totals = self.pageable.entry((site, !work.copies_to_host())).or_default();
                totals.iter_mut().zip([1, copy.bytes, duration]).for_each(|(total, amount)| add(total, amount));
            }
        }
        let not_idle = self.gaps.walk(scene, &mut totals.causes, places);
        totals.times.push(wall_time(scene, rank_waits, not_idle));
    }

    fn finish(self, inputs: &[Input], filters: &[Filter], collectives: &Matched, places: &Places) -> Option<Timeline> {
        let span = self.span?;
        let row = |(owner, own): (Owner, LaneTotals)| DeviceTime {
            owner,
            time: total(own.times.iter()),
            causes: own.causes.rows(),
            launch_delay_ns: Times::of(&own.delays),
        };
        let devices: Vec<_> = self.lanes.into_iter().map(row).collect();
        let phases = self.gaps.phases.iter().filter(|(_, tally)| tally.steps > 0).map(|(phase, tally)| PhaseIdle {
            phase: phase.name(),
            steps: tally.steps,
            wall_ns: tally.wall,
            idle: tally.row(places),
        });
        let mut phases: Vec<_> = phases.collect();
        phases.sort_rows_by_key(|row| Reverse(row.wall_ns));
        let copies = self.pageable.into_iter().map(|((site, to_device), [count, bytes, time_ns])| PageableCopies {
            site: site.map(|id| places.get(id)),
            to_device,
            count,
            bytes,
            time_ns,
        });
        let mut pageable_copies: Vec<_> = copies.collect();
        pageable_copies.sort_rows_by_key(|row| (Reverse(row.time_ns), row.site.clone(), row.to_device));
        let mut processes = inputs.iter().flat_map(|input| input.definitions.processes.values());
        Some(Timeline {
            span: span.into(),
            coverage: coverage(inputs, filters),
            python_tracing: processes.any(|process| Facts::of(process).python_tracing),
            time: total(devices.iter().map(|row| &row.time)),
            devices,
            unknown_causes: self.gaps.unknown.iter().map(|(&cause, &time_ns)| UnknownTime { cause, time_ns }).collect(),
            idle: self.gaps.all.row(places),
            phases,
            longest_gaps: self.gaps.longest,
            pageable_copies,
            collective_time: collectives.time(),
            collectives: collectives.rows(),
            collective_sizes: collectives.sizes(),
            expert_balance: collectives.expert_balance(),
            threads: threads(inputs, &self.launchers),
        })
    }
}

fn wall_time(scene: &Scene, rank_waits: &Spans, NotIdle { unknown_ns, profiler_ns }: NotIdle) -> WallTime {
    // Each activity is merged first, so that a long operation is not cut up once for each one under it.
    let [compute, communication, copies] =
        [Activity::Compute, Activity::Communication, Activity::Copy].map(|activity| {
            let busy: Spans = scene
                .lane
                .work
                .iter()
                .filter(|work| work.run.activity == activity)
                .map(TimedOperation::period)
                .collect();
            let selected = scene.covered.iter().flat_map(|period| busy.within(period));
            selected.map(|part| Operation { start: part.start, end: part.end, activity }).collect::<Vec<_>>()
        });
    let sum = |operations: &[Operation]| operations.iter().map(|run| run.end - run.start).sum::<u64>();
    let (all_communication, all_copies) = (sum(&communication), sum(&copies));
    let computing: Spans = compute.iter().map(|run| run.start..run.end).collect();
    let waiting = scene.covered.iter().flat_map(|period| rank_waits.within(period));
    let waiting_for_ranks_ns = waiting.flat_map(|wait| computing.outside(wait)).map(|part| length(&part)).sum();
    let mut operations = [compute, communication, copies].concat();
    operations.sort();
    let split = occupied::split(&operations, 0, u64::MAX);
    let wall_ns: u64 = scene.covered.iter().map(|period| length(&period)).sum();
    WallTime {
        wall_ns,
        compute_ns: split.compute,
        communication_ns: split.communication,
        waiting_for_ranks_ns,
        copies_ns: split.copies,
        unknown_ns,
        profiler_ns,
        idle_ns: wall_ns - split.busy() - unknown_ns - profiler_ns,
        overlapped_communication_ns: all_communication - split.communication,
        overlapped_copies_ns: all_copies - split.copies,
    }
}

fn total<'a>(parts: impl Iterator<Item = &'a WallTime> + Clone) -> WallTime {
    let sum = |time: fn(&WallTime) -> u64| parts.clone().map(time).fold(0, u64::saturating_add);
    WallTime {
        wall_ns: sum(|time| time.wall_ns),
        compute_ns: sum(|time| time.compute_ns),
        communication_ns: sum(|time| time.communication_ns),
        waiting_for_ranks_ns: sum(|time| time.waiting_for_ranks_ns),
        copies_ns: sum(|time| time.copies_ns),
        unknown_ns: sum(|time| time.unknown_ns),
        profiler_ns: sum(|time| time.profiler_ns),
        idle_ns: sum(|time| time.idle_ns),
        overlapped_communication_ns: sum(|time| time.overlapped_communication_ns),
        overlapped_copies_ns: sum(|time| time.overlapped_copies_ns),
    }
}

fn coverage(inputs: &[Input], filters: &[Filter]) -> f64 {
    if inputs.iter().all(|input| input.has_all_events) {
        return 1.0;
    }
    let (mut read, mut all) = (0.0, 0.0);
    for (Input { events, selected, .. }, filter) in inputs.iter().zip(filters) {
        let kept: Vec<_> = events.keys.iter().map(|key| filter.keeps(key.process, key.device, key.scope)).collect();
        read +=
            events.kernels.iter().filter(|row| kept[row.key as usize]).map(|row| row.own_time() as f64).sum::<f64>();
        let estimated = events.estimated_kernels(&events.graph_runs).into_iter();
        read += estimated.filter(|row| kept[row.key as usize]).map(|row| row.own.total as f64).sum::<f64>();
        all += selected.summary.kernels.values().map(|tally| tally.own.total as f64).sum::<f64>();
    }
    if all > read { read / all } else { 1.0 }
}

fn threads(inputs: &[Input], launchers: &HashSet<(usize, ProcessId, u32)>) -> Vec<HostThread> {
    let rows = inputs.iter().enumerate().flat_map(|(index, input)| {
        input.selected.summary.threads.iter().filter_map(move |(key, spent)| {
            let process = input.definitions.processes.get(&key.process)?;
            Some(HostThread {
                pid: process.pid,
                thread: key.thread,
                name: process.threads.get(&key.thread).cloned(),
                launches: launchers.contains(&(index, key.process, key.thread)),
                watched_ns: spent.interval,
                on_cpu_ns: spent.on_cpu,
                run_queue_ns: spent.run_queue,
            })
        })
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_rows_by_key(|row| (Reverse((row.launches, row.on_cpu_ns)), row.pid, row.thread));
    rows
}
