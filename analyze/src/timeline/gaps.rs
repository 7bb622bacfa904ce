//! Walks through a GPU's idle gaps, and charges each to its causes, its steps and the host's code.

use std::collections::BTreeMap;

use capture::{Phase, Span, Step};

use super::blind::BlindSpots;
use super::causes::{Explainer, Explanation};
use super::host_code::Threads;
use super::places::{PlaceId, Places};
use super::spans::{Spans, TimeRange, common, length};
use super::tally::{self, Causes, IdleTally, add};
use super::waits::Waits;
use super::work::{DeviceWork, Host, TimedOperation};
use crate::report::{Gap, GapCause, Owner, UnknownCause};
use crate::{SearchHint, divide_by_counts};

const LISTED_GAPS: usize = 20;
const LISTED_CODE: usize = 3;
/// A longer gap is not down to the cost of launching.
const MAX_LAUNCH_GAP_NS: u64 = 1_000_000;
/// Samples meet few of the shorter gaps, so those are named by the launches around them.
const MIN_SAMPLED_GAP_NS: u64 = 20_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Doing {
    Step(Phase),
    AwaitingRequests,
    Unknown,
}

/// What an engine was doing, for all of time and in order.
pub struct Schedule(Vec<(TimeRange, Doing)>, SearchHint);

impl Schedule {
    pub fn of(steps: &[&Step]) -> Self {
        let (mut tiles, mut reach, mut previous) = (Vec::new(), 0, None);
        for step in steps {
            let (from, to) = (step.from.max(reach), step.from.saturating_add(step.wall).max(reach));
            let follows = previous == Some(step.number.wrapping_sub(1));
            previous = Some(step.number).filter(|_| !step.is_unfinished);
            tiles.push((reach..from, if follows { Doing::AwaitingRequests } else { Doing::Unknown }));
            tiles.push((from..to, Doing::Step(step.phase)));
            reach = to;
        }
        tiles.push((reach..u64::MAX, Doing::Unknown));
        tiles.retain(|(period, _)| !period.is_empty());
        Self(tiles, SearchHint::default())
    }

    fn during(&self, period: TimeRange) -> impl Iterator<Item = (TimeRange, Doing)> {
        let from = &self.0[self.1.partition_point(&self.0, |(tile, _)| tile.end <= period.start)..];
        from.iter().map(move |(tile, doing)| (common(tile, &period), *doing)).take_while(|(part, _)| !part.is_empty())
    }
}

/// A lane, with all that is needed to judge its gaps.
pub struct Scene<'a> {
    pub owner: Owner,
    pub host: &'a Host<'a>,
    pub lane: &'a DeviceWork<'a>,
    pub schedule: &'a Schedule,
    pub threads: &'a Threads,
    pub explainer: &'a Explainer<'a>,
    pub covered: &'a Spans,
    pub blind: &'a BlindSpots,
    /// When any process ran something on this GPU. Empty if there is no other.
    pub shared: &'a Spans,
}

#[derive(Default)]
pub struct NotIdle {
    pub unknown_ns: u64,
    pub profiler_ns: u64,
}

/// Over all lanes.
#[derive(Default)]
pub struct Gaps {
    pub all: IdleTally,
    pub phases: BTreeMap<Phase, IdleTally>,
    pub unknown: BTreeMap<UnknownCause, u64>,
    /// The longest first.
    pub longest: Vec<Gap>,
    count: u64,
    /// The parts of the gap at hand.
    causes: Vec<(GapCause, u64)>,
    code: Vec<(PlaceId, u64)>,
}

impl Gaps {
    fn charge(&mut self, doing: Doing, mut charge: impl FnMut(&mut IdleTally)) {
        charge(&mut self.all);
        if let Doing::Step(phase) = doing {
            charge(self.phases.entry(phase).or_default());
        }
    }

    pub fn count_waits(&mut self, waits: &Waits, schedule: &Schedule, covered: &Spans) {
        // A wait may begin before the first operation has started.
        for wait in waits.iter().filter(|wait| covered.touches(wait.held.start..wait.held.end.saturating_add(1))) {
            let doing = schedule.during(wait.held.start..u64::MAX).next().map_or(Doing::Unknown, |(_, doing)| doing);
            self.charge(doing, |tally| {
                let own = tally.waits.entry(wait.site).or_default();
                own.count += 1;
                add(&mut own.held, length(&wait.held));
            });
        }
    }

    /// Adds to the lane's own `causes`, and returns the part of its gaps that is not the engine's idle time.
    pub fn walk(&mut self, scene: &Scene, causes: &mut Causes, places: &mut Places) -> NotIdle {
        for (tile, doing) in &scene.schedule.0 {
            if let (Doing::Step(phase), wall @ 1..) =
                (doing, scene.covered.within(tile.clone()).map(|part| length(&part)).sum())
            {
                let tally = self.phases.entry(*phase).or_default();
                tally.steps += 1;
                add(&mut tally.wall, wall);
            }
        }
        let (mut unknown, mut profiler_ns) = (0, 0);
        let Some(mut previous) = scene.lane.work.first() else { return NotIdle::default() };
        let mut thread = scene.host.issue(previous).and_then(|issue| issue.thread);
        for next in &scene.lane.work {
            let gap = previous.run.end..next.run.start;
            if let Some(cause) = (!gap.is_empty()).then(|| scene.blind.cause(&gap)).flatten() {
                unknown += self.add_unknown(scene, cause, gap);
            } else if !gap.is_empty() && scene.covered.touches(gap.clone()) {
                let explanation = scene.explainer.explain(previous, next, thread);
                thread = explanation.thread;
                let paused = scene.host.pauses.within(gap.clone()).flat_map(|pause| scene.covered.within(pause));
                profiler_ns += paused.map(|part| length(&part)).sum::<u64>();
                self.add(scene, &explanation, !next.is_in_graph() && length(&gap) < MAX_LAUNCH_GAP_NS, places);
                self.causes.iter().for_each(|&(cause, time)| causes.add(cause, time, self.count));
                self.list(scene, previous, next, places);
            }
            previous = if next.run.end >= previous.run.end { next } else { previous };
        }
        // The covered time reaches beyond the operations where launches have no record.
        let edges = [0..scene.lane.work[0].run.start, previous.run.end..u64::MAX];
        unknown += edges.map(|edge| self.add_unknown(scene, UnknownCause::UntimedLaunches, edge)).iter().sum::<u64>();
        NotIdle { unknown_ns: unknown, profiler_ns }
    }

    /// Returns the part of `gap` that is covered.
    fn add_unknown(&mut self, scene: &Scene, cause: UnknownCause, gap: TimeRange) -> u64 {
        let time = scene.covered.within(gap).map(|part| length(&part)).sum();
        if time > 0 {
            add(self.unknown.entry(cause).or_default(), time);
        }
        time
    }

    fn add(&mut self, scene: &Scene, explanation: &Explanation, is_launch_gap: bool, places: &mut Places) {
        self.count += 1;
        self.causes.clear();
        self.code.clear();
        let (number, mut avoidable) = (self.count, explanation.wait.map_or(0, |wait| length(&wait.held)));
        for (cause, part) in &explanation.parts {
            let own = scene.covered.within(part.clone()).flat_map(|part| scene.host.pauses.outside(part));
            let selected = own.flat_map(|part| scene.schedule.during(part));
            for (part, doing) in selected {
                let cause = if doing == Doing::AwaitingRequests { GapCause::BetweenSteps } else { *cause };
                let taken = scene.shared.within(part.clone()).map(|part| (GapCause::OtherProcess, part));
                for (cause, part) in taken.chain(scene.shared.outside(part).map(|part| (cause, part))) {
                    let time = length(&part);
                    let wait = explanation.wait.filter(|_| cause == GapCause::Synchronization);
                    let spared = if wait.is_some() { avoidable.min(time) } else { 0 };
                    avoidable -= spared;
                    self.causes.push((cause, time));
                    self.charge(doing, |tally| {
                        tally.causes.add(cause, time, number);
                        if is_launch_gap && matches!(cause, GapCause::HostLate | GapCause::LaunchLatency) {
                            tally.launch_gaps.add(GapCause::HostLate, time, number);
                        }
                        if let Some(own) = wait.map(|wait| tally.waits.entry(wait.site).or_default()) {
                            add(&mut own.idle, time);
                            add(&mut own.avoidable, spared);
                        }
                    });
                    if matches!(cause, GapCause::HostLate | GapCause::Synchronization) {
                        self.blame(scene, explanation, part, doing, places);
                    }
                }
            }
        }
    }

    fn blame(&mut self, scene: &Scene, explanation: &Explanation, part: TimeRange, doing: Doing, places: &mut Places) {
        let (Some(thread), [previous, next]) = (explanation.thread, explanation.stacks) else { return };
        let is_long = length(&explanation.parts[0].1) >= MIN_SAMPLED_GAP_NS;
        let span = Span { from: part.start, to: part.end };
        let sampled = if is_long { places.sampled(&scene.host.samples, thread, span) } else { Vec::new() };
        let mut sampled_time = 0;
        for (part, running) in scene.threads.during(thread, part) {
            if !sampled.is_empty() && !running.is_in_call() {
                sampled_time += length(&part);
            } else if let Some(place) = running.code().or_else(|| places.between(previous, next)) {
                self.charge_code(doing, place, length(&part));
            }
        }
        if sampled_time > 0 {
            let times = divide_by_counts(sampled_time, sampled.iter().map(|(_, time)| *time));
            sampled.iter().zip(times).for_each(|((place, _), time)| self.charge_code(doing, *place, time));
        }
    }

    fn charge_code(&mut self, doing: Doing, place: PlaceId, time: u64) {
        self.code.push((place, time));
        self.charge(doing, |tally| add(tally.code.entry(place).or_default(), time));
    }

    /// Keeps the gap at hand if it is among the longest.
    fn list(&mut self, scene: &Scene, previous: &TimedOperation, next: &TimedOperation, places: &mut Places) {
        let duration_ns = self.causes.iter().map(|(_, time)| time).sum();
        let at = self.longest.partition_point(|gap| gap.duration_ns >= duration_ns);
        if at >= LISTED_GAPS {
            return;
        }
        let mut causes = Causes::default();
        self.causes.iter().for_each(|&(cause, time)| causes.add(cause, time, 1));
        let Some(main) = causes.rows().first().copied() else { return };
        let mut host_code = tally::host_code(self.code.iter().copied(), places);
        host_code.truncate(LISTED_CODE);
        let gap = previous.run.end..next.run.start;
        let from_ns = scene.covered.within(gap).next().map_or(previous.run.end, |part| part.start);
        let [previous, next] = [previous, next].map(|work| places.operation(work));
        let gap = Gap { owner: scene.owner, from_ns, duration_ns, cause: main.cause, previous, next, host_code };
        self.longest.insert(at, gap);
        self.longest.truncate(LISTED_GAPS);
    }
}
