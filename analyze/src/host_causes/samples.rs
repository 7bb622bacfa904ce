//! Finds the samples that fall into a stretch of time, and keeps those of slow steps with their step.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use capture::*;
use foldhash::HashMap;
use sorting::SortRows;

use super::activities::Activity;
use crate::report::CauseKind;

/// Samples that wait for their step, in one process. At the slow rate that is half an hour of one thread.
const MAX_WAITING: usize = 20_000;
const MAX_ROWS_OF_STEP: usize = 256;

/// The time of `span` by what `thread` was doing. `samples` are those of its process, in order of time.
pub fn within(samples: &[HostSample], thread: u32, span: Span) -> BTreeMap<HostKey, HostTally> {
    let [first, end] = [span.from, span.to].map(|time| samples.partition_point(|row| row.time <= time));
    let mut tallies = BTreeMap::<HostKey, HostTally>::new();
    let mut add = |sample: &HostSample, samples, from: u64, to: u64| {
        let time = to.min(span.to).saturating_sub(from.max(span.from));
        tallies.entry(sample.key).or_default().merge(&HostTally { samples, time });
    };
    let own = || samples[first..end.max(first)].iter().filter(|row| row.key.thread == thread);
    own().for_each(|sample| add(sample, 1, sample.span().from, sample.time));
    // The next sample saw other work. But what holds the whole process can only be seen once it is over.
    let next_round = samples[end..].iter().take_while(|row| row.time == samples[end].time);
    let was_held = |row: &&HostSample| [ThreadState::THROTTLED, ThreadState::STOPPED].contains(&row.key.state);
    match (next_round.filter(was_held).find(|row| row.key.thread == thread), own().next_back()) {
        (Some(next), _) => add(next, 1, next.span().from, next.time),
        (None, Some(last)) => add(last, 0, last.time, last.time.saturating_add(last.interval)),
        (None, None) => {}
    }
    tallies.retain(|_, tally| tally.time > 0);
    tallies
}

/// Holds samples back until their step has been measured.
#[derive(Default)]
pub struct SlowStepSampler {
    waiting: HashMap<ProcessId, Vec<HostSample>>,
}

impl SlowStepSampler {
    /// The batch's steps must have been measured. Marks those that compiled, and adds the samples of the slow ones.
    pub fn attach(&mut self, batch: &mut Batch, definitions: &Definitions) {
        let has_steps = |process| definitions.processes.get(&process).is_some_and(|process| process.stepped);
        for sample in batch.host_samples.iter().filter(|sample| has_steps(sample.key.process)) {
            self.waiting.entry(sample.key.process).or_default().push(*sample);
        }
        self.waiting.values_mut().for_each(|samples| samples.sort_rows_by_key(|sample| sample.time));
        let mut measured_until = HashMap::default();
        for step in &mut batch.steps {
            let Some(samples) = self.waiting.get(&step.process) else { continue };
            let span = Span { from: step.from, to: step.from.saturating_add(step.wall) };
            measured_until.insert(step.process, span.to);
            if (Step { has_compiled: true, ..*step }).excess().is_none() {
                continue;
            }
            let mut tallies = Vec::from_iter(within(samples, step.thread, span));
            step.has_compiled = tallies.iter().any(|(key, _)| is_compiling(key.stack, definitions));
            if step.excess().is_some() {
                tallies.sort_rows_by_key(|(_, tally)| Reverse(tally.time));
                let rows = tallies.into_iter().take(MAX_ROWS_OF_STEP).map(|(key, tally)| SlowStepSamples {
                    key: HostKey { part: step.part, ..key },
                    step: step.number,
                    time: step.time,
                    tally,
                });
                batch.slow_step_samples.extend(rows);
            }
        }
        for (process, samples) in &mut self.waiting {
            let passed = samples.partition_point(|sample| Some(&sample.time) <= measured_until.get(process));
            samples.drain(..passed.max(samples.len().saturating_sub(MAX_WAITING)));
        }
    }

    pub fn forget(&mut self, process: ProcessId) {
        self.waiting.remove(&process);
    }
}

fn is_compiling(stack: StackId, definitions: &Definitions) -> bool {
    let frames = definitions.stacks.get(&stack).into_iter().flat_map(|stack| &stack.frames).flatten();
    let frames = frames.filter_map(|id| definitions.frames.get(id));
    let mut activities = frames.filter_map(|frame| Activity::of(frame.function.as_deref()?, frame.file.as_deref()?));
    activities.any(|activity| activity.kind == CauseKind::Compilation)
}
