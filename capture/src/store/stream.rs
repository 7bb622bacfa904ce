//! Reads the single events of a window in slices of time, with only a few batches in memory.
//!
//! A batch holds what reached the collector in one second, so a kernel can be stored some batches after its launch, and
//! a long range minutes after it began. A slice holds all events whose `time` lies in it, whichever batch has them.
//! A kernel has the time of its launch, so the two are always in one slice.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock};

use foldhash::{HashMap, HashSet};

use super::chunk::Chunk;
use super::encoding;
use super::error::CaptureError;
use super::files::SPIKES_FOLDER;
use super::reader::{Capture, Damage};
use crate::*;

/// A slice is made from batches that unpack to at least this much, which is about 100,000 events.
const SLICE_BYTES: u64 = 1 << 20;
/// Well below the usual limit of 1,024 open files, since a command may read several captures.
const MOST_OPEN_FILES: usize = 64;

/// The single events that a capture held for a window when this was made. They can be read any number of times.
pub struct EventReader {
    window: Span,
    chunks: Vec<Chunk>,
    /// The oldest files are kept open, so that they can still be read after retention has removed them.
    files: RwLock<HashMap<Arc<Path>, File>>,
    on_damage: Damage,
    has_skipped: AtomicBool,
    has_missed_a_file: AtomicBool,
    /// The least unpacked size of a slice's batches. It changes memory and speed, but not the events.
    pub slice_bytes: u64,
}

impl Capture {
    pub fn event_reader(&self, window: Span) -> EventReader {
        let chunks: Vec<_> = self.index.batches_within(window).cloned().collect();
        let mut paths: Vec<_> = chunks.iter().map(|chunk| &chunk.path).collect();
        paths.dedup();
        // The copies around slow steps can be many, and outlive the other events.
        paths.sort_by_key(|path| path.parent().is_some_and(|folder| folder.ends_with(SPIKES_FOLDER)));
        let open = paths.into_iter().filter_map(|path| Some((path.clone(), File::open(path).ok()?)));
        let files = RwLock::new(open.take(MOST_OPEN_FILES).collect());
        let has_skipped = AtomicBool::new(!self.skipped.is_empty());
        EventReader {
            window,
            chunks,
            files,
            on_damage: self.on_damage,
            has_skipped,
            has_missed_a_file: AtomicBool::new(false),
            slice_bytes: SLICE_BYTES,
        }
    }
}

impl EventReader {
    /// Whether [`Damage::Salvage`] has passed over a damaged part so far.
    pub fn has_skipped(&self) -> bool {
        self.has_skipped.load(Relaxed)
    }

    pub fn has_missed_a_file(&self) -> bool {
        self.has_missed_a_file.load(Relaxed)
    }

    pub fn close_files(&self) {
        self.files.write().unwrap_or_else(PoisonError::into_inner).clear();
    }

    /// The events that also lie `within`, as they were stored. That takes less time and memory than slices do.
    pub fn batches(&self, within: Span) -> impl Iterator<Item = Result<Batch, CaptureError>> {
        let window = Span { from: self.window.from.max(within.from), to: self.window.to.min(within.to) };
        self.chunks
            .iter()
            .filter(move |chunk| window.overlaps(chunk.extent.span))
            .map(move |chunk| self.read(chunk, window))
    }

    /// Oldest first. The events of one slice are in no particular order.
    pub fn slices(&self) -> Slices<'_> {
        let window = self.window;
        let mut sizes: Vec<_> = self.chunks.iter().map(|chunk| (chunk.extent.span.to, chunk.content_bytes)).collect();
        sizes.sort_unstable();
        // The last batch needs no end of its own, because the last slice ends with the window.
        sizes.pop();
        let (mut ends, mut bytes) = (Vec::new(), 0);
        for (end, size) in sizes {
            bytes += u64::from(size);
            if bytes >= self.slice_bytes && end < window.to {
                ends.push(end);
                bytes = 0;
            }
        }
        ends.dedup();
        ends.push(window.to);
        ends.reverse();
        // A batch of up to a thousand events is never worth reading twice.
        let least = (self.slice_bytes / 1024).max(1) as usize;
        let unread = self
            .chunks
            .iter()
            .enumerate()
            .map(|(at, chunk)| ((chunk.extent.span.from, at), Unread { from: window.from, least }));
        Slices { reader: self, window, ends, unread: unread.collect(), waiting: Vec::new(), held_calls: Vec::new() }
    }

    fn read(&self, chunk: &Chunk, window: Span) -> Result<Batch, CaptureError> {
        let content = chunk.content_in(self.files.read().unwrap_or_else(PoisonError::into_inner).get(&chunk.path));
        match content.and_then(|content| encoding::decode_batch(&content).map_err(|problem| chunk.damaged(problem))) {
            Err(CaptureError::Damaged { .. }) if self.on_damage == Damage::Salvage => {
                self.has_skipped.store(true, Relaxed);
                Ok(Batch::default())
            }
            Err(error) if error.is_vanished_file() => {
                self.has_missed_a_file.store(true, Relaxed);
                Ok(Batch::default())
            }
            Ok(mut batch) if !window.covers(chunk.extent.span) => {
                batch.keep_within(window);
                Ok(batch)
            }
            outcome => outcome,
        }
    }
}

pub struct Slices<'a> {
    reader: &'a EventReader,
    /// The time that has not been handed out yet.
    window: Span,
    /// Where each remaining slice ends. The next slice is last.
    ends: Vec<u64>,
    /// By the time of the earliest unread event, and the batch's position in the reader.
    unread: BTreeMap<(u64, usize), Unread>,
    waiting: Vec<Waiting>,
    /// Calls that began in an earlier slice, and whose launch comes in a later one.
    held_calls: Vec<Call>,
}

/// The part of a stored batch that is not in memory yet.
struct Unread {
    from: u64,
    /// The next read takes at least this many events. It grows with each read, so no batch is read often.
    least: usize,
}

/// Events that have been read, and of which some belong to later slices.
struct Waiting {
    position: usize,
    events: Batch,
    /// How many of them have been handed out.
    done: usize,
}

impl Iterator for Slices<'_> {
    type Item = Result<Batch, CaptureError>;

    fn next(&mut self) -> Option<Self::Item> {
        let end = self.ends.pop()?;
        Some(self.read_until(end).map(|()| self.take_until(end)))
    }
}

impl Slices<'_> {
    fn read_until(&mut self, end: u64) -> Result<(), CaptureError> {
        // A batch that lies mostly beyond the next slice is read only in part now, and again when its time comes.
        let horizon = self.ends.last().copied().unwrap_or(end);
        while let Some(entry) = self.unread.first_entry().filter(|entry| entry.key().0 <= end) {
            let ((_, position), Unread { from, least }) = entry.remove_entry();
            let chunk = &self.reader.chunks[position];
            let mut events = self.reader.read(chunk, Span { from: from.max(self.window.from), ..self.window })?;
            if chunk.extent.span.to > horizon
                && let Some(rest) = start_of_late_majority(&events, horizon, least)
            {
                events = events.within(Span { from: 0, to: rest - 1 });
                self.unread.insert((rest, position), Unread { from: rest, least: least * 4 });
            }
            let place = self.waiting.partition_point(|other| other.position <= position);
            self.waiting.insert(place, Waiting { position, events, done: 0 });
        }
        Ok(())
    }

    fn take_until(&mut self, end: u64) -> Batch {
        let span = Span { to: end, ..self.window };
        self.window.from = end.saturating_add(1);
        let mut slice = Batch { calls: std::mem::take(&mut self.held_calls), ..Batch::default() };
        self.waiting.retain_mut(|Waiting { events, done, .. }| {
            if slice.is_empty() && events.span().is_some_and(|own| span.covers(own)) {
                slice = std::mem::take(events);
                return false;
            }
            *done += slice.append(events, span);
            if *done * 2 > events.len() {
                let is_finished = *done == events.len();
                (*events, *done) = (if is_finished { Batch::default() } else { events.within(self.window) }, 0);
            }
            !events.is_empty()
        });
        if !self.ends.is_empty() {
            self.held_calls = take_calls_without_their_work(&mut slice, end);
        }
        slice
    }
}

/// A call of the runtime begins a moment before the launch or the copy that it makes, and `end` may lie between them.
fn take_calls_without_their_work(slice: &mut Batch, end: u64) -> Vec<Call> {
    let is_cut = |call: &Call| {
        [CallKind::LAUNCH, CallKind::COPY].contains(&call.kind) && call.time.saturating_add(call.duration) > end
    };
    let cut = || slice.calls.iter().filter(|call| is_cut(call));
    let Some(since) = cut().map(|call| call.time).min() else { return Vec::new() };
    let process = |key: u32| slice.keys[key as usize].process;
    let work = (slice.launches.iter().map(|row| (row.time, process(row.key), row.correlation)))
        .chain(slice.kernels.iter().map(|row| (row.time, process(row.key), row.correlation)))
        .chain(slice.replays.iter().map(|row| (row.time, row.key.process, row.correlation)))
        .chain(slice.transfers.iter().map(|row| (row.time, row.key.process, row.correlation)));
    let work: HashSet<_> = work.filter(|row| row.0 >= since).map(|(_, process, id)| (process, id)).collect();
    slice.calls.extract_if(.., |call| is_cut(call) && !work.contains(&(call.process, call.correlation))).collect()
}

/// If most events of a batch lie after `horizon`, the time from which they are better left on disk. At least `least`
/// events lie before that time.
fn start_of_late_majority(events: &Batch, horizon: u64, least: usize) -> Option<u64> {
    let mut times = Vec::from_iter(events.times());
    let last_taken = (least < times.len()).then(|| horizon.max(*times.select_nth_unstable(least).1))?;
    times.retain(|&time| time > last_taken);
    times.iter().min().copied().filter(|_| times.len() * 2 > events.len())
}
