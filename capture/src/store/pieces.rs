//! A capture piece by piece, for readers that draw it over time.

use super::chunk::Chunk;
use super::columns::{Malformed, Tables};
use super::contents::{merge_summary, read_batch};
use super::encoding;
use super::error::CaptureError;
use super::reader::Capture;
use crate::{Batch, Span, Step, Summary};

/// A batch on disk. Any thread can read it, without its [`Capture`].
#[derive(Clone)]
pub struct StoredBatch(Chunk);

impl StoredBatch {
    /// Batches are numbered without gaps as they are written.
    pub fn number(&self) -> u64 {
        self.0.extent.first_batch
    }

    /// Of its events' times. What they launched may run later.
    pub fn span(&self) -> Span {
        self.0.extent.span
    }

    /// Its unpacked size, which is what reading it costs.
    pub fn bytes(&self) -> u64 {
        self.0.content_bytes.into()
    }

    /// Its executions, steps, calls, ranges, allocations and counts.
    pub fn read_drawn(&self) -> Result<Batch, CaptureError> {
        self.read(encoding::decode_drawn)
    }

    pub fn read_steps(&self) -> Result<Vec<Step>, CaptureError> {
        self.read(|content| Tables::new(content).read())
    }

    /// Gives nothing if retention has taken the batch since it was listed.
    fn read<T: Default>(&self, decode: fn(&[u8]) -> Result<T, Malformed>) -> Result<T, CaptureError> {
        match self.0.content() {
            Err(error) if error.is_vanished_file() => Ok(T::default()),
            content => decode(&content?).map_err(|problem| self.0.damaged(problem)),
        }
    }
}

pub enum Piece<'a> {
    /// Some may lie outside the window.
    Events(&'a Batch),
    Summary(&'a Summary),
}

impl Capture {
    /// Oldest first.
    pub fn stored_batches(&self, window: Span) -> impl Iterator<Item = StoredBatch> {
        self.index.batches_within(window).cloned().map(StoredBatch)
    }

    /// Hands over everything in `window` once: as events where they are kept, if it `prefers_events` or the window
    /// cuts through their summary, and otherwise as summaries.
    pub fn for_each_piece(
        &mut self,
        window: Span,
        prefers_events: bool,
        mut each: impl FnMut(Piece),
    ) -> Result<(), CaptureError> {
        let index = self.index.clone();
        let (split, whole): (Vec<_>, Vec<_>) =
            (index.summaries.iter()).filter(|chunk| window.overlaps(chunk.extent.span)).partition(|chunk| {
                (prefers_events || !window.covers(chunk.extent.span)) && index.has_all_batches_of(chunk)
            });
        for chunk in whole {
            let mut summary = Summary::default();
            self.unless_gone(merge_summary(chunk, &mut summary).map(|()| each(Piece::Summary(&summary))))?;
        }
        let batches = split.into_iter().flat_map(|chunk| index.batches_of(chunk)).chain(index.unsummarized());
        for chunk in batches.filter(|chunk| window.overlaps(chunk.extent.span)) {
            self.unless_gone(read_batch(chunk).map(|batch| each(Piece::Events(&batch))))?;
        }
        Ok(())
    }
}
