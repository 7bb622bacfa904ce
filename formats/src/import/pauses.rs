//! Whether the pause between two steps kept requests waiting, or the engine had none. Annotations name no requests.
//!
//! A pause belongs to the next step if that step decodes the same requests. It is a wait for requests if it is long and
//! the next step has only new requests or is a prefill. Before any other decode step, it must also be far longer than a
//! step, with little host work in it.

use capture::*;
use foldhash::HashMap;

/// What the file says about the requests of a step and of the step before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requests {
    Shared,
    Unknown,
    /// It takes new ones, while others may wait for their next step.
    SomeNew,
    AllNew,
}

impl Requests {
    /// `prefills` says that the process has prefill steps, so that no request begins with a decode step.
    pub fn of(earlier: &Step, later: &Step, prefills: bool) -> Self {
        let (before, now) = (earlier.load, later.load);
        let has_lengths = before.context > 0 && now.context > 0;
        // Drafts that were rejected are taken back.
        let continued =
            before.context.saturating_sub(before.decode_tokens)..=before.context + now.tokens() + now.requests;
        let continues = has_lengths && now.requests == before.requests && continued.contains(&now.context);
        let is_replaced = (before.requests, now.requests) == (1, 1)
            || now.requests >= before.requests && now.context < before.context / 2;
        match later.phase {
            _ if later.is_fresh || has_lengths && !continues && is_replaced => Self::AllNew,
            Phase::PREFILL => Self::SomeNew,
            Phase::OTHER if later.is_inferred => Self::SomeNew,
            // An inferred phase comes from an annotation that counts no new request.
            Phase::DECODE if !continues && !prefills && !later.is_inferred => Self::Unknown,
            _ => Self::Shared,
        }
    }

    /// Whether an engine that runs nothing for `pause` has nothing to do. `own` is the length of the step before, and
    /// `usual` the usual time from one step to the next.
    pub fn is_rest(self, pause: u64, own: u64, usual: u64, is_host_busy: impl FnOnce() -> bool) -> bool {
        /// Any scheduler may take this long.
        const SCHEDULING_NS: u64 = 2_000_000;
        let exceeds = |steps: u64| pause > SCHEDULING_NS.max(own.max(usual).saturating_mul(steps));
        match self {
            Self::Shared => false,
            Self::Unknown => exceeds(10) && !is_host_busy(),
            Self::SomeNew => exceeds(3) && !is_host_busy(),
            Self::AllNew => pause > SCHEDULING_NS.max(own),
        }
    }
}

/// The ranges and CUDA calls of each process, in order of time. Few files have a long pause, so it is made on demand.
pub struct HostWork(HashMap<ProcessId, Vec<(Span, Option<u32>)>>);

impl HostWork {
    pub fn new(ranges: &[Range], calls: &[Call], definitions: &Definitions) -> Self {
        let mut by_process = HashMap::<_, Vec<_>>::default();
        for &Range { process, thread, time, duration, name, style, .. } in ranges {
            // Python's other threads mostly wait, but a collection on one of them stops all.
            let is_collection = || definitions.text(name).is_some_and(|name| name.ends_with(" GC"));
            let only_for = (style == RangeStyle::PYTHON && !is_collection()).then_some(thread);
            by_process.entry(process).or_default().push((Span { from: time, to: time + duration }, only_for));
        }
        for &Call { process, time, duration, .. } in calls.iter().filter(|call| call.kind != CallKind::OS) {
            by_process.entry(process).or_default().push((Span { from: time, to: time + duration }, None));
        }
        by_process.values_mut().for_each(|work| work.sort_unstable_by_key(|(span, _)| span.from));
        Self(by_process)
    }

    /// Whether it fills a quarter of the pause after `step`. What began before the step, such as the engine's loop,
    /// says nothing about the pause.
    pub fn fills(&self, step: &Step, pause: Span) -> bool {
        let work = self.0.get(&step.process).map_or(&[][..], Vec::as_slice);
        let [first, last] = [step.time + 1, pause.to].map(|time| work.partition_point(|(span, _)| span.from < time));
        let (mut filled, mut reached) = (0, pause.from);
        for (span, _) in work[first.min(last)..last].iter().filter(|(_, only)| only.is_none_or(|id| id == step.thread))
        {
            let to = span.to.min(pause.to);
            filled += to.saturating_sub(span.from.max(reached));
            reached = reached.max(to);
        }
        filled >= (pause.to - pause.from) / 4
    }
}
