//! What a batch tells beyond its marks: what it lacks, what the engine was doing, and which threads slept.

use capture::{Batch, Counter, ProcessId, RangeId, Scope, Span, ThreadState};
use sorting::SortRows;

use super::marks::{Kind, Mark, Tag};
use super::missing::Cause;

/// Steps of one kind that follow each other this closely are kept as one run.
const MAX_PAUSE_NS: u64 = 1_000_000;
/// A traced Python thread that neither calls nor returns for this long is taken to be waiting.
const MAX_AWAKE_NS: u64 = 1_000_000;

#[derive(Clone, Default)]
pub struct BatchContext {
    /// Times in which work may have run that the batch does not hold. [`ProcessId::NONE`] stands for all processes.
    pub blind: Vec<(ProcessId, Cause, Span)>,
    /// When each process worked in one phase, with one count of tokens and in one capture range.
    pub runs: Vec<(ProcessId, Scope, Span)>,
}

impl BatchContext {
    pub fn of(batch: &Batch, is_imported: bool) -> Self {
        // An imported file can only lose its end, and nothing is drawn after that.
        let lost = batch.counts.iter().filter(|_| !is_imported);
        let lost = lost.filter_map(|row| Some((row.key.process, Cause::LostRecords, row.blind_span()?)));
        Self { blind: lost.chain(untimed(batch)).collect(), runs: runs(batch) }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.blind[..]) + size_of_val(&self.runs[..])
    }
}

/// Work without a time has run between its launch and the start of the work that was launched next.
fn untimed(batch: &Batch) -> Vec<(ProcessId, Cause, Span)> {
    let kernels = batch.kernels.iter().map(|row| (batch.keys[row.key as usize].process, row.time, row.start));
    let work = kernels.chain(batch.graph_runs.iter().map(|row| (row.process, row.time, row.start)));
    let unrecorded = batch.counts.iter().filter(|row| row.key.counter == Counter::UNRECORDED_LAUNCHES);
    let all = work.chain(unrecorded.map(|row| (row.key.process, row.time, 0)));
    if all.clone().all(|(.., start)| start != 0) {
        return Vec::new();
    }
    let mut all: Vec<_> = all.collect();
    all.sort_unstable();
    let mut found = Vec::new();
    for own in all.chunk_by(|a, b| a.0 == b.0) {
        let (mut spans, mut next_start) = (Vec::new(), own[own.len() - 1].1);
        for &(_, time, start) in own.iter().rev() {
            match start {
                0 => spans.push(Span { from: time, to: next_start.max(time) }),
                _ => next_start = start,
            }
        }
        found.extend(Span::merged(spans).into_iter().map(|span| (own[0].0, Cause::UntimedLaunches, span)));
    }
    found
}

fn runs(batch: &Batch) -> Vec<(ProcessId, Scope, Span)> {
    let span = |from: u64, length| Span { from, to: from.saturating_add(length) };
    let steps = batch.steps.iter().filter(|row| row.from != 0);
    let steps = steps.map(|row| (row.process, row.scope(), span(row.from, row.wall)));
    let outside_steps = batch.kernels.iter().filter_map(|row| {
        let key = &batch.keys[row.key as usize];
        let scope = Scope { range: RangeId::NONE, ..key.scope };
        (row.start != 0 && !scope.phase.is_step()).then(|| (key.process, scope, span(row.start, row.duration)))
    });
    let mut runs: Vec<_> = steps.chain(outside_steps).collect();
    runs.sort_rows_by_key(|&(process, _, span)| (process, span.from));
    runs.dedup_by(|(process, scope, next), (kept_process, kept_scope, kept)| {
        let is_near = !scope.phase.is_step() || next.from <= kept.to.saturating_add(MAX_PAUSE_NS);
        let continues = (process, scope) == (kept_process, kept_scope) && is_near;
        kept.to = if continues { kept.to.max(next.to) } else { kept.to };
        continues
    });
    runs.shrink_to_fit();
    runs
}

/// For how long a thread was seen to work. `None` for a lane that cannot tell work from sleep.
pub fn awake_time(kind: Kind, marks: &[Mark]) -> Option<u64> {
    match kind {
        Kind::Host => {
            let awake = marks.iter().filter(|mark| mark.tag != Tag::State(ThreadState::SYSTEM_CALL));
            Some(awake.map(|mark| mark.duration).fold(0, u64::saturating_add))
        }
        Kind::Python => {
            let mut edges: Vec<_> = marks.iter().flat_map(|mark| [mark.start, mark.end()]).collect();
            edges.sort_unstable();
            Some(edges.windows(2).map(|pair| pair[1] - pair[0]).filter(|&pause| pause <= MAX_AWAKE_NS).sum())
        }
        _ => None,
    }
}
