//! The thread that writes the capture.

use std::ops::ControlFlow;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use analyze::{Digest, units};
use capture::{
    Batch, Capture, CaptureError, CodeStore, Count, CountKey, Counter, Definition, Notice, Order, Span, Writer,
};
use crossbeam_channel::{Receiver, Sender};
use names::Rules;

use crate::batcher::Batcher;
use crate::catalog::SharedCatalog;
use crate::control::{Answer, Client};
use crate::outside::drop_outside;
use crate::restart::Restart;

/// With more batches than this waiting, draining pauses, and the engines count what they drop.
const QUEUE: usize = 1;
/// Retention looks at every file, so under load it is applied only this often, unless the size limit is a small one.
const RETENTION_INTERVAL: Duration = Duration::from_millis(900);
const LARGE_LIMIT: u64 = 1 << 30;
/// The last readings of its GPU may be dated a little after a process has left.
const AFTERMATH_NS: u64 = 2_000_000_000;
/// The latest events of an earlier collector from which the times of kernels in graphs are learned again.
const RECALLED_EVENTS: usize = 1_000_000;
const RECALLED_NS: u64 = 60_000_000_000;

pub struct Archive {
    batches: Sender<(Batch, Option<(Client, Answer)>)>,
    /// A batch that has been stored comes back empty, because new memory costs a page fault for every 50 events.
    emptied: Receiver<Batch>,
    thread: JoinHandle<Archivist>,
}

pub struct Archivist {
    pub writer: Writer,
    catalog: SharedCatalog,
    digest: Digest,
    restart: Restart,
    /// Only what lies in a capture range is kept.
    is_limited: bool,
    /// They mark the place of a batch that could not be stored, and go into the next.
    holes: Vec<Count>,
    written_at: Instant,
    bounded_at: Instant,
}

impl Archive {
    pub fn start(
        writer: Writer,
        catalog: SharedCatalog,
        rules: Rules,
        is_limited: bool,
        restart: Restart,
    ) -> std::io::Result<Self> {
        let (batches, queue) = crossbeam_channel::bounded::<(Batch, Option<(Client, Answer)>)>(QUEUE);
        let (give_back, emptied) = crossbeam_channel::bounded(1);
        let mut archivist = Archivist {
            writer,
            catalog,
            digest: Digest::new(rules),
            restart,
            is_limited,
            holes: Vec::new(),
            written_at: Instant::now(),
            bounded_at: Instant::now(),
        };
        let thread = std::thread::Builder::new().name("archive".into()).spawn(move || {
            archivist.recall();
            for (mut batch, waiting) in queue {
                archivist.store(&mut batch, crate::now());
                if let Some((client, answer)) = waiting {
                    client.answer(answer);
                }
                batch.clear();
                let _ = give_back.try_send(batch);
            }
            archivist
        })?;
        Ok(Self { batches, emptied, thread })
    }

    /// Takes the batcher's batch. Even an empty one has new definitions written and retention applied.
    pub fn store(&self, batcher: &mut Batcher, waiting: Option<(Client, Answer)>) {
        let _ = self.batches.send((batcher.take(self.emptied.try_recv().unwrap_or_default()), waiting));
    }

    pub fn finish(self) -> Archivist {
        drop(self.batches);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Archivist {
    /// An engine that times whole graphs cannot time their kernels again for a collector that has restarted.
    fn recall(&mut self) {
        let mut capture = Capture::of_feed(self.writer.feed());
        let Some(Span { to, .. }) = capture.raw_span() else { return };
        let mut events = 0;
        // Without them the estimates rest on samples.
        let _ =
            capture.for_each_batch(Span { from: to.saturating_sub(RECALLED_NS), to }, Order::NewestFirst, |batch| {
                self.digest.recall(&batch);
                events += batch.len() + batch.breakdowns.len();
                if events < RECALLED_EVENTS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
    }

    /// After the last batch: the steps that were waiting for more of their kernels.
    pub fn store_held_back(&mut self) {
        self.store(&mut Batch::default(), u64::MAX);
    }

    /// A full disk stops nothing: summaries and definitions are kept, and written when there is room again.
    fn store(&mut self, batch: &mut Batch, now: u64) {
        let defined = self.write_definitions();
        // The writer's copy, because the draining thread needs the catalog meanwhile.
        let definitions = self.writer.definitions();
        self.restart.count_losses(batch);
        self.digest.apply(batch, &definitions, now);
        if self.is_limited {
            drop_outside(batch, &definitions);
        }
        drop(definitions);
        batch.counts.append(&mut self.holes);
        let passed = std::mem::replace(&mut self.written_at, Instant::now()).elapsed();
        // Outside a capture range nothing is recorded.
        if batch.is_empty() && !self.is_limited && self.catalog.lock().has_engines() {
            self.writer.pass_quiet_time(passed);
        }
        let stored = self.writer.append_batch(batch, crate::now());
        if stored.is_err() {
            self.holes = holes_for(batch);
        }
        let can_wait =
            self.writer.retention().max_bytes >= LARGE_LIMIT && self.bounded_at.elapsed() < RETENTION_INTERVAL;
        let bounded = if can_wait && stored.is_ok() { Ok(()) } else { self.keep_within_bounds() };
        if let Some(error) = [defined, stored, bounded].into_iter().find_map(Result::err) {
            self.complain(&error);
        }
    }

    /// The note goes ahead of all that waits, into room that was set aside, so that readers learn of it at once.
    fn complain(&mut self, error: &CaptureError) {
        if let CaptureError::FolderLost { .. } = error {
            return self.catalog.warn(error.to_string());
        }
        let cause = error.cause();
        let text = format!(
            "the capture could not be written for a while: {cause}. The individual events of that period are \
             missing, and its totals are missing until the collector has disk space again"
        );
        self.catalog.warn(text.clone());
        let is_own = |definition: &mut Definition| matches!(definition, Definition::Note(note) if note.text == text);
        let note: Vec<_> = self.catalog.lock().unwritten.extract_if(.., is_own).collect();
        if self.writer.append_last_words(&note).is_err() {
            self.catalog.lock().unwritten.extend(note);
        }
    }

    fn write_definitions(&mut self) -> Result<(), CaptureError> {
        let definitions = std::mem::take(&mut self.catalog.lock().unwritten);
        self.writer.append_definitions(&definitions)
    }

    /// Stores the last totals, and marks the session and the capture as complete. If that fails, the capture says why.
    pub fn complete(&mut self, session: u32) -> Result<(), CaptureError> {
        self.end_session().inspect_err(|error| {
            let _ = self.writer.append_last_words(&[Definition::Failure(session, error.cause())]);
        })?;
        self.writer.complete()
    }

    fn end_session(&mut self) -> Result<(), CaptureError> {
        // The session has only ended well once its totals are on the disk.
        self.writer.feed().check_folder()?;
        self.writer.close_summary()?;
        self.writer.keep_spikes(u64::MAX);
        if let Err(error) = self.keep_within_bounds() {
            self.catalog
                .warn(format!("the capture could not be trimmed to its size and age limits: {}", error.cause()));
        }
        self.catalog.lock().update_session(|session| session.ended = Some(crate::now()));
        self.write_definitions()
    }

    fn tell(&self, notice: Notice) {
        let retention = self.writer.retention();
        let (limit, age) = (units::bytes(retention.max_bytes), |age: Duration| units::duration(age.as_nanos() as u64));
        self.catalog.warn(match notice {
            Notice::BoundedBySize(kept) => {
                let (bound, fix) = match self.writer.is_limited_by_disk() {
                    true => (format!("the disk has room for only {limit} of --max-size"), "Free some space, or choose another disk with -o"),
                    false => (format!("it has reached --max-size ({limit})"), "Raise --max-size to keep more"),
                };
                format!(
                    "this capture is limited by size, not by age: {bound}. At this load it keeps individual \
                     events for about {}, not for the {} of --retain. Totals are kept. {fix}",
                    age(kept),
                    age(retention.raw)
                )
            }
            Notice::SlowStepNotCopied(cause) => format!(
                "the individual events around a slow step could not be copied, so they are kept only as long as other events: {cause}"
            ),
        });
    }

    fn keep_within_bounds(&mut self) -> Result<(), CaptureError> {
        self.bounded_at = Instant::now();
        let fits = self.writer.maintain(crate::now(), || self.catalog.lock().unloaded_modules());
        self.writer.take_notices().into_iter().for_each(|notice| self.tell(notice));
        if !fits? {
            self.catalog.warn(match self.writer.is_limited_by_disk() {
                true => "the disk is nearly full, so the capture keeps no individual events. Free some space, or choose another disk with -o".into(),
                false => "the capture is larger than --max-size even without individual events, because its summary and the cubins in use are kept. Raise --max-size".into(),
            });
        }
        if let Some(time) = self.writer.forgotten_before() {
            for process in self.catalog.expire(time.saturating_sub(AFTERMATH_NS), &CodeStore::new(self.writer.root())) {
                self.digest.forget(process);
            }
        }
        Ok(())
    }
}

/// One for each process whose timeline would otherwise show the missing events as idle time.
fn holes_for(batch: &Batch) -> Vec<Count> {
    let earlier = batch.counts.iter().filter(|count| count.key.counter == Counter::UNCOUNTED_LOSSES);
    let mut processes: Vec<_> = (batch.keys.iter().map(|key| key.process))
        .chain(batch.transfers.iter().map(|transfer| transfer.key.process))
        .chain(earlier.map(|count| count.key.process))
        .collect();
    processes.sort_unstable();
    processes.dedup();
    let earlier = batch.counts.iter().filter_map(Count::losing_span);
    let Some(span) = Span::around(earlier.chain(batch.span())) else { return Vec::new() };
    let hole =
        |process| Count { key: CountKey { process, counter: Counter::UNCOUNTED_LOSSES }, time: span.to, amount: 1 };
    processes.into_iter().flat_map(|process| [hole(process), Count::losing(process, span)]).collect()
}
