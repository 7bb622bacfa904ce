//! What a dashboard reads of an input besides its report.

use std::borrow::Cow;
use std::sync::Arc;

use crate::{GapAt, Input, ModuleCode};
use capture::{Batch, CaptureError, Piece, ProcessId, Selected, Span, Step, StoredBatch, Trace};
use names::Rules;

use super::{Content, Source, events_within, latest_events};

/// Batches up to this size together, about three million events, are read in under a second.
const FEW_EVENTS_BYTES: u64 = 32 << 20;

/// Some of an input's single events, which any thread can read.
#[derive(Clone)]
pub enum EventPart {
    Stored(StoredBatch),
    Imported(Arc<Trace>, Span),
}

impl EventPart {
    /// Parts with consecutive numbers have nothing missing between them.
    pub fn number(&self) -> u64 {
        if let Self::Stored(batch) = self { batch.number() } else { 0 }
    }

    pub fn span(&self) -> Span {
        match self {
            Self::Stored(batch) => batch.span(),
            Self::Imported(_, span) => *span,
        }
    }

    /// How much there is to decode.
    pub fn stored_bytes(&self) -> u64 {
        if let Self::Stored(batch) = self { batch.bytes() } else { 0 }
    }

    pub(crate) fn read_steps(&self) -> Result<Cow<'_, [Step]>, CaptureError> {
        match self {
            Self::Stored(batch) => batch.read_steps().map(Cow::Owned),
            Self::Imported(trace, _) => Ok(Cow::Borrowed(&trace.events.steps)),
        }
    }

    /// At least its executions, steps, calls, ranges, allocations and counts.
    pub fn read_drawn(&self) -> Result<Cow<'_, Batch>, CaptureError> {
        match self {
            Self::Stored(batch) => batch.read_drawn().map(Cow::Owned),
            Self::Imported(trace, _) => Ok(Cow::Borrowed(&trace.events)),
        }
    }
}

impl Source {
    /// All single events that it keeps, oldest first.
    pub fn event_parts(&self) -> Vec<EventPart> {
        match &self.content {
            Content::Stored(capture) => capture.stored_batches(Span::ALL).map(EventPart::Stored).collect(),
            Content::Imported(trace, span) => {
                span.iter().map(|&span| EventPart::Imported(trace.clone(), span)).collect()
            }
        }
    }

    /// Where the latest events of `window` begin that unpack to about `most_bytes`. `None` if those are all of them.
    pub fn start_of_latest_events(&self, window: Span, most_bytes: u64) -> Option<u64> {
        let mut bytes = 0;
        let mut newest_first = self.event_parts().into_iter().rev().filter(|part| part.span().overlaps(window));
        let first_left_out = newest_first.find(|part| {
            let is_full = bytes > most_bytes;
            bytes += part.stored_bytes();
            is_full
        });
        first_left_out.map(|part| part.span().to.saturating_add(1)).filter(|&start| window.contains(start))
    }

    /// Whether it is cheap to look at every event of `window`.
    pub fn has_few_events(&self, window: Span) -> bool {
        let Content::Stored(capture) = &self.content else { return true };
        capture.stored_batches(window).map(|batch| batch.bytes()).sum::<u64>() <= FEW_EVENTS_BYTES
    }

    /// Hands over everything in `window` once: as events if they are few, and otherwise mostly as summaries.
    pub fn for_each_piece(&mut self, window: Span, mut each: impl FnMut(Piece)) -> Result<(), CaptureError> {
        let prefers_events = self.has_few_events(window);
        match &mut self.content {
            Content::Stored(capture) => capture.for_each_piece(window, prefers_events, each)?,
            Content::Imported(trace, _) => each(Piece::Events(&trace.events)),
        }
        Ok(())
    }

    /// What `--salvage` has passed over so far.
    pub fn skipped(&self) -> &[String] {
        if let Content::Stored(capture) = &self.content { &capture.skipped } else { &[] }
    }

    /// Why a process ran nothing on one of its GPUs at `time`.
    pub fn gap_at(
        &mut self,
        process: ProcessId,
        ordinal: u32,
        time: u64,
        rules: &Rules,
    ) -> Result<GapAt, CaptureError> {
        // Events are read by their launch, which may be long before they run. Each margin grows until it holds its edge.
        let (mut before, mut after) = (2_000_000_000_u64, 50_000_000_u64);
        let Some(kept) = self.span() else { return Ok(GapAt::BeforeAllWork) };
        loop {
            let window = Span { from: time.saturating_sub(before), to: time.saturating_add(after) };
            let stored = match &mut self.content {
                Content::Stored(capture) => latest_events(capture, window)?.0,
                Content::Imported(..) => Batch::default(),
            };
            let events = match &self.content {
                Content::Stored(_) => Cow::Owned(stored),
                Content::Imported(trace, span) => events_within(trace, *span, window),
            };
            let input = Input { events, has_all_events: true, ..self.input_without_events(Selected::default(), false) };
            match crate::timeline::gap_at(&input, process, ordinal, time, rules) {
                GapAt::BeforeAllWork if window.from > kept.from => before = before.saturating_mul(8),
                GapAt::AfterAllWork if window.to < kept.to => after = after.saturating_mul(4),
                GapAt::Gap(gap) if window.to < kept.to.min(gap.to_ns) => after = gap.to_ns - time,
                found => return Ok(found),
            }
        }
    }

    /// The cubin with this hash, if the input has it.
    pub fn module_code(&mut self, hash: &str) -> Result<Option<Arc<ModuleCode>>, CaptureError> {
        let Content::Stored(capture) = &mut self.content else { return Ok(None) };
        let found = capture.definitions.modules.iter().find(|(_, module)| module.hash == hash).map(|(id, _)| *id);
        found.map_or(Ok(None), |id| self.cubins.get(id, capture))
    }
}
