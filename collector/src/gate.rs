//! Capture ranges: which one an event falls in, and when each opens and closes.
//!
//! The sampler cannot safely be stopped, so an engine sends everything, and the choice is made here.

use std::cell::Cell;
use std::ops::RangeInclusive;

use capture::{CaptureRange, Definition, Part, ProcessId};
use foldhash::{HashMap, HashSet};

use crate::catalog::SharedCatalog;

const BY_HAND: &str = "ctl";
/// Later starts of the profiler share the last of these ranges, because definitions are kept for good.
const MOST_STARTS: u32 = 1000;

/// What an engine's library knows at the moment of a launch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    pub time: u64,
    /// The latest step that the process has begun, and whether that is still open.
    pub step: u32,
    pub is_in_step: bool,
    /// How often the process has switched between `cuProfilerStart` and `cuProfilerStop`: odd while started.
    pub switches: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Trigger {
    #[default]
    None,
    ProfilerApi,
    Manual,
}

/// What the user asked to have kept: all that any of these names.
#[derive(Clone, Debug, Default)]
pub struct RangePlan {
    pub trigger: Trigger,
    /// How many ranges the trigger may open; `None` for any number.
    pub repeats: Option<u32>,
    pub steps: Vec<RangeInclusive<u32>>,
}

impl RangePlan {
    /// Whether what lies in no range is dropped.
    pub fn is_limited(&self) -> bool {
        self.trigger != Trigger::None || !self.steps.is_empty()
    }
}

/// A range as an engine knows it. The processes of one engine meet in it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Cause {
    /// An index into the plan's steps.
    Steps(usize),
    /// Counted from 1.
    ProfilerStart(u32),
}

struct Inheritance {
    processes: HashSet<ProcessId>,
    open: Vec<(Part, CaptureRange)>,
    closed_by_hand: usize,
    since: u64,
}

pub struct Gate {
    plan: RangePlan,
    catalog: SharedCatalog,
    parts: HashMap<Cause, Part>,
    /// The processes that are in each open range of an engine's.
    inside: HashMap<Part, HashSet<ProcessId>>,
    /// Those of `pping ctl`, oldest first.
    by_hand: Vec<(Part, RangeInclusive<u64>)>,
    /// What an earlier collector of this capture left. It holds for as long as the engine is the same.
    inherited: Option<Inheritance>,
    /// A range has opened or closed since the engines were last told.
    has_edge: Cell<bool>,
}

impl Gate {
    /// Ranges that a killed collector left open go on.
    pub fn new(plan: RangePlan, catalog: SharedCatalog) -> Self {
        let (ranges, processes) = {
            let definitions = &catalog.lock().definitions;
            (definitions.capture_ranges.clone(), definitions.processes.keys().copied().collect())
        };
        let (open, closed): (Vec<_>, Vec<_>) =
            ranges.into_iter().map(|(number, range)| (Part(number), range)).partition(|(_, range)| range.to.is_none());
        let by_hand = open.iter().filter(|(_, range)| range.opened_by == BY_HAND);
        let by_hand = by_hand.map(|(part, range)| (*part, range.from..=u64::MAX)).collect();
        let closed_by_hand = closed.iter().filter(|(_, range)| range.opened_by == BY_HAND).count();
        let inherited = Some(Inheritance { processes, open, closed_by_hand, since: crate::now() });
        let (parts, inside, has_edge) = Default::default();
        Self { plan, catalog, parts, inside, by_hand, inherited, has_edge }
    }

    /// A process that the capture has not seen is taken for a new engine, which the old one's ranges do not concern.
    pub fn process_came(&mut self, process: ProcessId) {
        if let Some(Inheritance { open, since, .. }) = self.inherited.take_if(|old| !old.processes.contains(&process)) {
            self.by_hand.retain(|(part, _)| open.iter().all(|(old, _)| old != part));
            open.into_iter().for_each(|(part, _)| self.close(part, since));
        }
    }

    /// [`Part::OUTSIDE`] for what is not to be kept. It still goes into the batch, which is cut before it is stored.
    #[inline]
    pub fn part(&mut self, _process: ProcessId, moment: Moment) -> Part {
        let mut recent = self.by_hand.iter().rev().take_while(|(_, times)| moment.time <= *times.end());
        match recent.find(|(_, times)| times.contains(&moment.time)) {
            Some(&(part, _)) => part,
            None if !self.plan.is_limited() => Part::NONE,
            None => self.cause(moment).map_or(Part::OUTSIDE, |cause| self.part_of(cause, moment.time)),
        }
    }

    /// The process began or ended a step, or started or stopped the profiler. `moment` is how things stand after it.
    pub fn observe(&mut self, process: ProcessId, moment: Moment) {
        if self.plan.is_limited() {
            let part = self.cause(moment).map(|cause| self.part_of(cause, moment.time));
            self.move_to(process, part, moment.time);
            // The earlier collector did not see it leave them.
            for (old, range) in self.inherited.iter().flat_map(|old| &old.open) {
                if range.opened_by != BY_HAND && !self.inside.contains_key(old) {
                    self.close(*old, moment.time);
                }
            }
        }
    }

    /// With the last process goes the engine, and the next one's ranges are new ones.
    pub fn process_left(&mut self, process: ProcessId, was_last: bool) {
        self.move_to(process, None, crate::now());
        if was_last {
            std::mem::take(&mut self.parts).into_values().for_each(|part| self.close(part, crate::now()));
        }
    }

    fn cause(&self, Moment { step, is_in_step, switches, .. }: Moment) -> Option<Cause> {
        let holds = |steps: &RangeInclusive<u32>| steps.contains(&step) && (is_in_step || step < *steps.end());
        let start = switches.div_ceil(2);
        let is_started = self.plan.trigger == Trigger::ProfilerApi && switches % 2 == 1 && self.may_open(start);
        self.plan
            .steps
            .iter()
            .position(holds)
            .map(Cause::Steps)
            .or(is_started.then_some(Cause::ProfilerStart(start.min(MOST_STARTS))))
    }

    fn may_open(&self, ordinal: u32) -> bool {
        self.plan.repeats.is_none_or(|most| ordinal <= most)
    }

    fn part_of(&mut self, cause: Cause, time: u64) -> Part {
        if let Some(&part) = self.parts.get(&cause) {
            return part;
        }
        let opened_by = match cause {
            Cause::ProfilerStart(_) => "cudaProfilerApi".into(),
            Cause::Steps(index) => match self.plan.steps[index].clone().into_inner() {
                (first, last) if first == last => format!("step {first}"),
                (first, u32::MAX) => format!("steps {first}-"),
                (first, last) => format!("steps {first}-{last}"),
            },
        };
        let start = if let Cause::ProfilerStart(start) = cause { start } else { 0 };
        let mut left_open = self.inherited.iter().flat_map(|old| &old.open);
        let left_open = left_open.find(|(_, range)| (&range.opened_by, range.start) == (&opened_by, start));
        let part = left_open.map_or_else(|| self.open(opened_by, start, time), |(part, _)| *part);
        self.parts.insert(cause, part);
        part
    }

    /// A range lasts from its first process's entry to its last one's leaving.
    fn move_to(&mut self, process: ProcessId, part: Option<Part>, time: u64) {
        let left = self
            .inside
            .extract_if(|&other, inside| Some(other) != part && inside.remove(&process) && inside.is_empty());
        left.collect::<Vec<_>>().into_iter().for_each(|(part, _)| self.close(part, time));
        if let Some(part) = part
            && self.inside.entry(part).or_default().insert(process)
        {
            self.change(part, |range| (range.from, range.to) = (range.from.min(time), None));
        }
    }

    fn open(&self, opened_by: String, start: u32, from: u64) -> Part {
        let mut catalog = self.catalog.lock();
        let number = catalog.definitions.capture_ranges.keys().last().map_or(1, |last| last.saturating_add(1));
        catalog.define(Definition::CaptureRange(number, CaptureRange { opened_by, start, from, to: None }));
        self.has_edge.set(true);
        Part(number)
    }

    fn close(&self, part: Part, time: u64) {
        self.change(part, |range| range.to = range.to.or(Some(time.max(range.from))));
    }

    fn change(&self, part: Part, change: impl FnOnce(&mut CaptureRange)) {
        let mut catalog = self.catalog.lock();
        let Some(mut range) = catalog.definitions.capture_ranges.get(&part.0).cloned() else { return };
        change(&mut range);
        if catalog.definitions.capture_ranges[&part.0] != range {
            catalog.define(Definition::CaptureRange(part.0, range));
            self.has_edge.set(true);
        }
    }

    /// Whether a range has opened or closed since the last call.
    pub fn take_edge(&mut self) -> bool {
        self.has_edge.take()
    }

    fn open_by_hand(&self) -> Option<Part> {
        self.by_hand.last().filter(|(_, times)| *times.end() == u64::MAX).map(|(part, _)| *part)
    }

    pub fn start_by_hand(&mut self) -> Result<Part, String> {
        if let Some(Part(number)) = self.open_by_hand() {
            return Err(format!("range {number} is already open; `pping ctl stop` closes it"));
        }
        let so_far = self.by_hand.len() + self.inherited.as_ref().map_or(0, |old| old.closed_by_hand);
        if self.plan.trigger == Trigger::Manual && !self.may_open(so_far as u32 + 1) {
            return Err("--capture-range-end allows no further range".into());
        }
        let now = crate::now();
        let part = self.open(BY_HAND.into(), 0, now);
        self.by_hand.push((part, now..=u64::MAX));
        Ok(part)
    }

    pub fn stop_by_hand(&mut self) -> Result<Part, String> {
        let part = self.open_by_hand().ok_or("no range that was started by `pping ctl start` is open")?;
        let now = crate::now();
        self.by_hand.last_mut().into_iter().for_each(|(_, times)| *times = *times.start()..=now);
        self.close(part, now);
        Ok(part)
    }

    pub fn is_limited(&self) -> bool {
        self.plan.is_limited()
    }

    /// Closes what is open, and says so if nothing ever was.
    pub fn finish(mut self) {
        let ranges = self.catalog.lock().definitions.capture_ranges.clone();
        ranges.keys().for_each(|&number| self.close(Part(number), crate::now()));
        if ranges.is_empty() && self.is_limited() {
            let cause = match std::mem::take(&mut self.plan).trigger {
                Trigger::ProfilerApi => "the program never called cudaProfilerStart",
                Trigger::Manual => "`pping ctl start` was never run",
                Trigger::None => "the program marked none of the steps that --steps selects",
            };
            self.catalog.warn(format!("nothing was recorded, because no capture range was opened: {cause}"));
        }
    }
}
