//! Which step owns a launch: the latest that had begun, also after its annotation has closed.

use std::collections::BTreeMap;

use analyze::SearchHint;
use capture::*;
use sorting::SortRows;

use super::annotations::{Marker, StepMark};
use super::pauses::Requests;
use super::speculation::join_turns;

/// A pause this long before new requests is an engine with nothing to do, whatever code the host runs in it.
const REST_NS: u64 = 50_000_000;

pub struct Steps {
    /// By process, in order of time.
    marks: BTreeMap<ProcessId, Vec<StepMark>>,
    /// By process, and for each of its marks: for each launch, the time from that to the end of its work.
    work: BTreeMap<ProcessId, Vec<Vec<Span>>>,
    last_mark: SearchHint,
}

impl Steps {
    pub fn new(marks: Vec<StepMark>) -> Self {
        let mut by_process = BTreeMap::<_, Vec<_>>::new();
        marks.into_iter().for_each(|mark| by_process.entry(mark.step.process).or_default().push(mark));
        for marks in by_process.values_mut() {
            let best = marks.iter().filter(|mark| !mark.is_hint).map(|mark| mark.marker).max();
            marks.retain(|mark| Some(mark.marker) == best);
            marks.sort_rows_by_key(|mark| (mark.step.time, std::cmp::Reverse(mark.step.end)));
            join_turns(marks);
            marks.dedup_by(|inner, outer| {
                let is_nested = inner.step.time < outer.step.end && inner.step.end <= outer.step.end;
                if is_nested && outer.step.load.tokens() == 0 && inner.step.load.tokens() > 0 {
                    let Step { phase, load, is_inferred, .. } = inner.step;
                    (outer.step, outer.is_empty) = (Step { phase, load, is_inferred, ..outer.step }, false);
                }
                is_nested && inner.marker != Marker::Stated
            });
        }
        let work = by_process.iter().map(|(&process, marks)| (process, vec![Vec::new(); marks.len()])).collect();
        Self { marks: by_process, work, last_mark: SearchHint::default() }
    }

    /// Tells the steps of an operation that was launched at `time`, and when it ended if that is known.
    pub fn add_operation(&mut self, process: ProcessId, time: u64, ended: Option<u64>) {
        let Some((marks, work)) = self.marks.get_mut(&process).zip(self.work.get_mut(&process)) else { return };
        let begun = self.last_mark.partition_point(marks, |mark| mark.step.time <= time);
        if let Some(mark) = marks[..begun].last_mut().filter(|mark| mark.marker != Marker::Stated) {
            mark.step.launches += 1;
            let (work, to) = (&mut work[begun - 1], ended.unwrap_or(u64::MAX).max(time));
            match work.last_mut().filter(|last| last.from == time) {
                Some(same_graph) => same_graph.to = same_graph.to.max(to),
                None => work.push(Span { from: time, to }),
            }
        }
    }

    /// The recording stopped before the work that was launched at `time` had run.
    pub fn cut_off(&mut self, process: ProcessId, time: u64) {
        let Some(marks) = self.marks.get_mut(&process) else { return };
        let begun = self.last_mark.partition_point(marks, |mark| mark.step.time <= time);
        if let Some(mark) =
            marks[..begun].last_mut().filter(|mark| mark.marker != Marker::Stated || time <= mark.step.end)
        {
            mark.step.is_unfinished = true;
        }
    }

    /// Once all operations have been added: ends each step, drops the empty ones and numbers the rest. Returns the
    /// number of pauses that are in no step although requests may have waited in them.
    pub fn settle(&mut self, is_host_busy: impl Fn(&Step, Span) -> bool) -> usize {
        let mut in_doubt = 0;
        for (marks, work) in self.marks.values_mut().zip(std::mem::take(&mut self.work).into_values()) {
            let prefills = marks.iter().any(|mark| matches!(mark.step.phase, Phase::PREFILL | Phase::MIXED));
            let usual = usual_period(marks);
            for (place, mut work) in work.into_iter().enumerate() {
                work.sort_unstable_by_key(|span| span.from);
                let annotated = marks[place].step;
                let end_before = |time: u64| {
                    let last = work.iter().rfind(|span| span.from < time);
                    last.map_or(annotated.end, |last| last.from.max(annotated.end))
                };
                marks[place].step.end = end_before(u64::MAX);
                let [earlier, later, ..] = &mut marks[place..] else { break };
                if later.marker == Marker::Stated {
                    continue;
                }
                let requests = match earlier.is_empty {
                    true => Requests::AllNew,
                    false if later.is_empty => Requests::SomeNew,
                    false => Requests::of(&earlier.step, &later.step, prefills),
                };
                later.step.is_fresh = requests == Requests::AllNew;

                let pause = longest_pause(annotated.end, &work, later.step.time);
                let (length, own) = (pause.to - pause.from, pause.from.saturating_sub(annotated.time));
                let host_pause = later.step.time.saturating_sub(earlier.step.end);
                if requests.is_rest(length, own, usual, || is_host_busy(&annotated, pause)) {
                    // What is launched after the pause prepares the later step.
                    (earlier.step.end, later.step.time, later.step.is_fresh) = (end_before(pause.to), pause.to, true);
                    in_doubt += usize::from(requests == Requests::Unknown);
                } else if matches!(requests, Requests::Shared | Requests::Unknown)
                    || host_pause <= REST_NS.max(earlier.step.end.saturating_sub(annotated.time))
                {
                    earlier.step.end = later.step.time;
                }
            }
            marks.retain(|mark| mark.marker == Marker::Stated || !mark.is_empty && mark.step.launches > 0);
            let mut number = 0;
            for StepMark { step, .. } in marks {
                number = step.number.max(number + 1);
                (step.number, step.launches) = (number, 0);
            }
        }
        self.marks.retain(|_, marks| !marks.is_empty());
        in_doubt
    }

    /// The latest step begun at `time`, and the scope of what is launched then.
    pub fn at(&self, process: ProcessId, time: u64) -> (u32, Scope) {
        let Some(marks) = self.marks.get(&process) else { return (0, Scope::default()) };
        let between = Scope { phase: Phase::BETWEEN, ..Scope::default() };
        match marks[..self.last_mark.partition_point(marks, |mark| mark.step.time <= time)].last() {
            Some(StepMark { step, .. }) => (step.number, if time <= step.end { step.scope() } else { between }),
            None => (0, between),
        }
    }

    pub fn store(self, trace: &mut Trace) {
        for (process, marks) in self.marks {
            trace.definitions.processes.entry(process).and_modify(|process| process.stepped = true);
            trace.events.steps.extend(marks.iter().map(|mark| mark.step));
        }
    }
}

/// The median time from one step's start to the next; zero for too few steps.
fn usual_period(marks: &[StepMark]) -> u64 {
    let starts: Vec<_> = marks.iter().filter(|mark| !mark.is_empty).map(|mark| mark.step.time).collect();
    let mut periods: Vec<_> = starts.windows(2).map(|pair| pair[1] - pair[0]).collect();
    periods.sort_unstable();
    if periods.len() < 3 { 0 } else { periods[(periods.len() - 1) / 2] }
}

/// The longest time between an annotation's end and the next step in which none of `work` is launched or runs.
fn longest_pause(mut reached: u64, work: &[Span], next_step: u64) -> Span {
    let mut longest = Span { from: next_step, to: next_step };
    for span in work.iter().chain([&Span { from: next_step, to: next_step }]) {
        if span.from.saturating_sub(reached) > longest.to - longest.from {
            longest = Span { from: reached, to: span.from };
        }
        reached = reached.max(span.to);
    }
    longest
}
