//! Explains the one gap that a reader points at, by the rules that the report applies to all gaps.

use capture::{Key, ProcessId};
use names::Rules;
use serde::Serialize;

use super::blind::BlindSpots;
use super::causes::Explainer;
use super::gaps::{Gaps, Scene, Schedule};
use super::host_code::Threads;
use super::places::Places;
use super::tally::Causes;
use super::waits::Waits;
use super::{owner, shared_devices, work};
use crate::occupied::Activities;
use crate::report::{HostCode, IdleCause, UnknownCause};
use crate::{Devices, Input};

/// What a process did on one GPU at an instant.
#[derive(Debug, Serialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum GapAt {
    /// Some stream ran an operation.
    Busy,
    BeforeAllWork,
    AfterAllWork,
    Gap(ExplainedGap),
}

#[derive(Debug, Serialize)]
pub struct ExplainedGap {
    pub from_ns: u64,
    pub to_ns: u64,
    /// The labels of the operations around it.
    pub previous: String,
    pub next: String,
    /// If this is set, work that was not recorded may have run, and there are no causes.
    pub unknown: Option<UnknownCause>,
    /// The part in which the profiler held the engine's thread.
    pub profiler_ns: u64,
    /// The longest first.
    pub causes: Vec<IdleCause>,
    pub host_code: Vec<HostCode>,
}

pub(crate) fn gap_at(input: &Input, process: ProcessId, ordinal: u32, time: u64, rules: &Rules) -> GapAt {
    let (events, devices, mut activities) = (&*input.events, Devices::of(&[input.definitions]), Activities::default());
    let mut processes = work::by_process(events);
    let device = |process, ordinal| devices.index(0, process, ordinal).unwrap_or(ordinal);
    let shared =
        &shared_devices(&processes, &events.keys, device).remove(&device(process, ordinal)).unwrap_or_default();
    let activity_of = |key: &Key| activities.of_kernel(key.name, input.definitions, rules);
    let Some(host) = &processes.remove(&process).and_then(|own| own.into_host(&events.keys, activity_of)) else {
        return GapAt::BeforeAllWork;
    };
    let Some(lane) = host.lanes.get(&ordinal) else { return GapAt::BeforeAllWork };
    let (begun, later) = lane.work.split_at(lane.work.partition_point(|work| work.run.start <= time));
    let (previous, next) = match (begun.iter().max_by_key(|work| work.run.end), later.first()) {
        (None, _) => return GapAt::BeforeAllWork,
        (Some(previous), _) if previous.run.end > time => return GapAt::Busy,
        (_, None) => return GapAt::AfterAllWork,
        (Some(previous), Some(next)) => (previous, next),
    };

    let mut places = Places::new(rules, input.definitions);
    places.begin_input(input.definitions, &events.keys);
    let (threads, schedule) = (&Threads::of(host, &mut places), &Schedule::of(&host.steps));
    let waits = Waits::of(host, threads, &mut places);
    let (explainer, blind) = (&Explainer::new(host, &waits), &BlindSpots::of(host, lane, input));
    let covered = &std::iter::once(previous.run.end..next.run.start).collect();
    let owner = owner(input, 0, process, ordinal, &devices);
    let scene = Scene { owner, host, lane, schedule, threads, explainer, covered, blind, shared };
    let (mut gaps, mut causes) = (Gaps::default(), Causes::default());
    let profiler_ns = gaps.walk(&scene, &mut causes, &mut places).profiler_ns;
    GapAt::Gap(ExplainedGap {
        from_ns: previous.run.end,
        to_ns: next.run.start,
        previous: places.operation(previous),
        next: places.operation(next),
        unknown: gaps.unknown.into_keys().next(),
        profiler_ns,
        causes: causes.rows(),
        host_code: gaps.longest.pop().map(|gap| gap.host_code).unwrap_or_default(),
    })
}
