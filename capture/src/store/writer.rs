//! Writing a capture. One writer at a time holds the directory's lock.

use std::collections::VecDeque;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::age::QuietTime;
use super::chunk::{self, Chunk, Extent, Kind};
use super::columns::MAX_ROWS;
use super::contents::store_summary;
use super::definitions_file::{DefinitionsWriter, LAST_WORDS_BYTES, outdates_others};
use super::disk::Disk;
use super::encoding;
use super::error::{AtPath, CaptureError};
use super::feed::{Feed, Snapshot};
use super::files::{self, *};
use super::index::Index;
use super::merging::Merger;
use super::reader::{Capture, Damage};
use super::retention::{Janitor, Retention, Size};
use super::spikes::SpikeKeeper;
use super::totals::{Sum, Totals, add_batches};
use crate::{Batch, ByTokens, Definition, Definitions, ModuleId, Span, Summary};

const SUMMARY_INTERVAL_NS: u64 = 10_000_000_000;
/// The latest batches stay in memory, compressed, up to this size. That is more than the events that a report needs.
const BYTES_IN_MEMORY: usize = 6 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenMode {
    /// Refuses a directory that holds a capture.
    New,
    /// Goes on with one.
    Continue,
}

/// What a user should hear of, though the capture is being written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// For the first time, events were removed for room. Those of about this long are left.
    BoundedBySize(Duration),
    /// With the cause.
    SlowStepNotCopied(String),
}

/// The file that batches are appended to.
struct Segment {
    path: PathBuf,
    bytes: u64,
    begun: u64,
}

pub struct Writer {
    root: PathBuf,
    /// Before the lock, so that it is dropped first.
    merger: Merger,
    _lock: File,
    /// In force: the disk may allow fewer bytes than were asked for.
    retention: Retention,
    asked_bytes: u64,
    /// The limit never falls below what the capture has had, so another program that fills the disk deletes nothing.
    reached_bytes: u64,
    /// Nothing is removed before this writer has had events of an engine.
    has_recorded: bool,
    quiet: QuietTime,
    is_bounded_by_size: bool,
    notices: Vec<Notice>,
    index: Index,
    last_batch: u64,
    segment: Option<Segment>,
    /// Holds the definitions and the open summary, which is that of the batches since the last stored one.
    feed: Feed,
    summary_begun: u64,
    /// Oldest first, and their bytes together.
    latest_batches: VecDeque<Arc<Vec<u8>>>,
    latest_bytes: usize,
    /// From the first step on.
    spikes: Option<SpikeKeeper>,
    definitions_file: DefinitionsWriter,
}

impl Writer {
    /// Returns the definitions that the capture already has, too.
    pub fn open(root: &Path, mode: OpenMode, retention: Retention) -> Result<(Self, Definitions), CaptureError> {
        let not_writable = |source| CaptureError::NotWritable { path: root.to_owned(), source };
        let mut folders = DirBuilder::new();
        folders.recursive(true).mode(0o700).create(root).map_err(not_writable)?;
        let lock = files::lock(root)?;
        let holds_capture =
            root.join(MANIFEST_FILE).exists() && (root.join(DEFINITIONS_FILE).exists() || Manifest::read(root).is_ok());
        let (lines, definitions, index) = match (holds_capture, mode) {
            (true, OpenMode::New) => return Err(CaptureError::Exists { path: root.to_owned() }),
            (true, OpenMode::Continue) => {
                files::check_owner(root).map_err(not_writable)?;
                let found = Capture::open(root, Damage::Refuse)?;
                super::damaged::check_content(root, &found.index)?;
                (found.definition_lines(), found.definitions, Arc::unwrap_or_clone(found.index))
            }
            (false, _) => {
                let ours = [MANIFEST_FILE, REPORT_FILE, DEFINITIONS_FILE].into_iter().chain(FOLDERS);
                match ours.map(|name| root.join(name)).find(|path| path.symlink_metadata().is_ok()) {
                    Some(path) => return Err(CaptureError::InTheWay { path }),
                    None => Default::default(),
                }
            }
        };
        let prepare = || {
            FOLDERS.iter().try_for_each(|folder| folders.create(root.join(folder))).map_err(not_writable)?;
            files::reserve(&root.join(DEFINITIONS_FILE), 2 * LAST_WORDS_BYTES)?;
            Manifest::new(None).write(root)
        };
        // The beginnings of a capture would be in the way of the next attempt.
        prepare().inspect_err(|_| drop(if holds_capture { Ok(()) } else { remove_capture(root) }))?;

        let mut writer = Self {
            root: root.to_owned(),
            merger: Merger::new(MAX_ROWS),
            _lock: lock,
            retention,
            asked_bytes: retention.max_bytes,
            reached_bytes: 0,
            has_recorded: false,
            quiet: QuietTime::default(),
            is_bounded_by_size: false,
            notices: Vec::new(),
            last_batch: index.last_batch(),
            index,
            segment: None,
            feed: Feed::new(
                root,
                File::open(root).map_err(not_writable)?,
                Snapshot { definitions, ..Snapshot::default() },
            ),
            summary_begun: 0,
            latest_batches: VecDeque::new(),
            latest_bytes: 0,
            spikes: None,
            definitions_file: DefinitionsWriter::new(root, lines),
        };
        writer.tidy_after_killed_writer()?;
        writer.fit_limit_to_disk()?;
        writer.publish_index();
        let definitions = Definitions::clone(&writer.definitions());
        Ok((writer, definitions))
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn feed(&self) -> &Feed {
        &self.feed
    }

    /// Those that it has been given, whether or not the disk had room for them.
    pub fn definitions(&self) -> Arc<Definitions> {
        self.feed.lock().definitions.clone()
    }

    fn publish_index(&self) {
        let (index, mut snapshot) = (Arc::new(self.index.clone()), self.feed.lock());
        (snapshot.index, snapshot.is_merging) = (index, self.merger.is_running());
    }

    /// Removes drafts, cuts off half-written chunks where this writer will append, and summarizes what was left
    /// unsummarized.
    fn tidy_after_killed_writer(&mut self) -> Result<(), CaptureError> {
        files::remove_drafts(&self.root);
        let code = files::logs_in(&self.root, CODE_FOLDER)?.into_iter().map(|(path, _)| path);
        for path in code.chain([self.root.join(DEFINITIONS_FILE)]) {
            let scan = chunk::scan(&path, 0)?;
            if scan.damage.is_none() {
                File::options().write(true).open(&path).and_then(|file| file.set_len(scan.end)).at(&path)?;
            }
        }
        let first = self.index.summarized().map_or(1, |(_, last)| last.saturating_add(1));
        let mut summary = Summary::default();
        add_batches(&Vec::from_iter(self.index.batches.range(first..).map(|(_, chunk)| chunk.clone())), &mut summary)?;
        store_summary(&self.root, &summary, (first, self.last_batch))?;
        self.index.refresh(&self.root).map(drop)
    }

    fn fit_limit_to_disk(&mut self) -> Result<Size, CaptureError> {
        let size = Size::of(&self.root)?;
        self.reached_bytes = self.reached_bytes.max(size.least_limit().min(self.retention.max_bytes));
        let allowance = Disk::of(&self.root).allowance(size.bytes());
        self.retention.max_bytes = allowance.max(self.reached_bytes).min(self.asked_bytes);
        Ok(size)
    }

    /// The bounds that are in force.
    pub fn retention(&self) -> Retention {
        self.retention
    }

    /// Whether the disk allows less than was asked for.
    pub fn is_limited_by_disk(&self) -> bool {
        self.retention.max_bytes < self.asked_bytes
    }

    /// The time of the latest event that is stored; zero if there is none.
    pub fn stored_until(&self) -> u64 {
        let latest = self.index.summaries.last().into_iter().chain(self.index.batches.values().next_back());
        latest.map(|chunk| chunk.extent.span.to).max().unwrap_or(0)
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    /// After `deadline` no summaries are merged, which can take seconds.
    pub fn hurry(&self, deadline: Instant) {
        self.merger.give_up_at(deadline);
    }

    /// Those that cannot be written now are tried again with the next call.
    pub fn append_definitions(&mut self, definitions: &[Definition]) -> Result<(), CaptureError> {
        self.publish_definitions(definitions);
        self.feed.check_folder()?;
        self.definitions_file.append(definitions)?;
        if definitions.iter().any(outdates_others) {
            // Without room for a second file, the first serves as well.
            let _ = self.definitions_file.compact(&self.definitions());
        }
        Ok(())
    }

    /// A few notes fit even on a full disk.
    pub fn append_last_words(&mut self, notes: &[Definition]) -> Result<(), CaptureError> {
        self.feed.check_folder()?;
        self.definitions_file.append_leaving_room(notes, 0).map(|()| self.publish_definitions(notes))
    }

    fn publish_definitions(&self, definitions: &[Definition]) {
        let mut snapshot = self.feed.lock();
        for definition in definitions {
            Arc::make_mut(&mut snapshot.definitions).insert(definition.clone());
        }
    }

    /// If the batch cannot be stored, it still counts in its summary.
    pub fn append_batch(&mut self, batch: &Batch, now: u64) -> Result<(), CaptureError> {
        if batch.is_empty() {
            return Ok(());
        }
        if !batch.steps.is_empty() {
            self.spikes.get_or_insert_default().watch(&batch.steps);
        }
        self.has_recorded |= batch.len() > batch.counts.len();
        self.last_batch += 1;
        let (feed, number) = (self.feed.clone(), self.last_batch);
        // Held to the end, so that a reader sees the batch in the summary and in the index, or in neither.
        let mut snapshot = feed.lock();
        let open = &mut snapshot.totals.open;
        if open.batches.is_none() {
            self.summary_begun = now;
        }
        open.batches = Some((open.batches.map_or(number, |(first, _)| first), number));
        let span = open.summary.add(batch, Span::ALL).unwrap_or(Span { from: now, to: now });
        open.summary.limit_samples_by_tokens();
        snapshot.note_latest(batch, span.to);
        self.store_batch(batch, Extent { first_batch: number, last_batch: number, span }, now)?;
        snapshot.index = Arc::new(self.index.clone());
        Ok(())
    }

    fn store_batch(&mut self, batch: &Batch, extent: Extent, now: u64) -> Result<(), CaptureError> {
        self.feed.check_folder()?;
        self.definitions_file.check()?;
        let has_room = |open: &Segment| !self.retention.segment_is_full(open.bytes, now.abs_diff(open.begun));
        let path = self.root.join(EVENTS_FOLDER).join(format!("{:012}.{EXTENSION}", extent.first_batch));
        let segment = self.segment.take().filter(has_room).unwrap_or(Segment { path, bytes: 0, begun: now });
        let Segment { path, bytes: offset, .. } = self.segment.insert(segment);
        let bytes = Arc::new(chunk::encode(Kind::BATCH, extent, &encoding::encode_batch(batch)).at(path)?);
        Disk::of(&self.root).admit(bytes.len() as u64).at(path)?;
        if *offset == 0 {
            // A killed writer may have left the start of this very batch.
            let _ = std::fs::remove_file(&*path);
        }
        files::append(path, &bytes)?;
        if let Some(chunk) = Chunk::of_written(path, *offset, &bytes) {
            self.index.add_batch(chunk);
        }
        *offset += bytes.len() as u64;
        self.latest_bytes += bytes.len();
        self.latest_batches.push_back(bytes);
        while let Some(oldest) = self.latest_batches.pop_front_if(|_| self.latest_bytes > BYTES_IN_MEMORY) {
            self.latest_bytes -= oldest.len();
        }
        Ok(())
    }

    /// An engine was recorded for this long and had no events. The capture grows older all the same.
    pub fn pass_quiet_time(&mut self, time: Duration) {
        self.quiet.add(self.last_batch, time.as_nanos() as u64);
    }

    /// Stores the open summary when it is due, and applies retention. Returns whether the capture fits its size.
    ///
    /// `disposable` gives the hashes of the cubins that no running engine has loaded.
    pub fn maintain(
        &mut self,
        now: u64,
        disposable: impl FnOnce() -> HashMap<ModuleId, String>,
    ) -> Result<bool, CaptureError> {
        if !self.has_recorded {
            return Ok(true);
        }
        self.feed.check_folder()?;
        let fits = self.apply_retention(now, disposable);
        self.index.refresh(&self.root)?;
        self.publish_index();
        self.segment.take_if(|segment| !segment.path.exists());
        fits
    }

    fn apply_retention(
        &mut self,
        now: u64,
        disposable: impl FnOnce() -> HashMap<ModuleId, String>,
    ) -> Result<bool, CaptureError> {
        let size = self.fit_limit_to_disk()?;
        let is_too_large = self.retention.excess(size) > 0;
        if is_too_large {
            self.spikes.iter_mut().for_each(|spikes| spikes.hurry(now));
        }
        self.keep_spikes(now);
        let interval = SUMMARY_INTERVAL_NS.min(self.retention.raw_ns());
        let must_close = is_too_large
            || now.abs_diff(self.summary_begun) >= interval
            || encoding::stored_rows(&self.feed.lock().totals.open.summary) > MAX_ROWS / 2;
        // On a full disk this fails, and retention must still run.
        let summary_closed = if must_close { self.close_summary() } else { Ok(()) };
        let least_raw_ns = if self.spikes.is_some() { SpikeKeeper::DELAY_NS } else { 0 };
        let mut janitor = self.janitor();
        janitor.apply_ages(least_raw_ns)?;
        // Until a merge is collected, its summary and its parts both take room, for which events would be dropped.
        if is_too_large && janitor.merger.wait_if_quick() {
            janitor.collect_merge()?;
        }
        let has_excess = is_too_large && janitor.retention.excess(Size::of(janitor.root)?) > 0;
        let age_of_dropped = has_excess.then(|| janitor.age_of_oldest_events()).flatten();
        let fits = !has_excess || janitor.make_room(disposable)?;
        if let Some(age) = age_of_dropped.filter(|&age| age < self.retention.raw)
            && !std::mem::replace(&mut self.is_bounded_by_size, true)
        {
            self.notices.push(Notice::BoundedBySize(age));
        }
        if !has_excess {
            self.roll_up(false)?;
        }
        summary_closed.map(|()| fits)
    }

    /// Waits for the merge of summaries that [`Self::maintain`] may have begun.
    pub fn finish_merge(&mut self) -> Result<(), CaptureError> {
        self.merger.wait();
        self.feed.check_folder()?;
        self.janitor().collect_merge().map(|()| self.publish_index())
    }

    fn roll_up(&mut self, is_last: bool) -> Result<(), CaptureError> {
        let stored = self.feed.lock().totals.stored.clone();
        self.janitor().roll_up(&stored, is_last)
    }

    fn janitor(&mut self) -> Janitor<'_> {
        Janitor {
            root: &self.root,
            index: &mut self.index,
            merger: &mut self.merger,
            quiet: &mut self.quiet,
            retention: self.retention,
        }
    }

    /// The time before which retention has taken everything, if it has taken anything.
    pub fn forgotten_before(&self) -> Option<u64> {
        let Index { summaries, batches, spikes, .. } = &self.index;
        summaries.first().filter(|oldest| oldest.extent.first_batch > 1)?;
        let stored = summaries.iter().chain(batches.values()).map(|chunk| chunk.extent.span);
        let open = self.feed.lock().totals.open.summary.span;
        stored.chain(spikes.iter().map(|(span, _)| *span)).chain(open).map(|span| span.from).min()
    }

    /// Copies the events around the slow steps that lie far enough before `now`.
    pub fn keep_spikes(&mut self, now: u64) {
        let outcome =
            self.spikes.as_mut().map(|spikes| spikes.keep(&self.root, &mut self.index, self.retention.max_bytes, now));
        self.notices.extend(outcome.and_then(Result::err).map(|error| Notice::SlowStepNotCopied(error.cause())));
    }

    pub fn close_summary(&mut self) -> Result<(), CaptureError> {
        let open = self.feed.lock().totals.open.clone();
        let Some((first, last)) = open.batches else { return Ok(()) };
        self.feed.check_folder()?;
        self.definitions_file.check()?;
        store_summary(&self.root, &open.summary, (first, last))?;
        let refreshed = self.index.refresh(&self.root);
        let mut snapshot = self.feed.lock();
        let Totals { stored, open: next } = &mut snapshot.totals;
        let start = stored.batches.map_or(first, |(start, _)| start);
        let follows = stored.batches.is_none_or(|(_, end)| end + 1 == first);
        if follows && self.index.summarized() == Some((start, last)) {
            stored.summary.merge(&open.summary);
            stored.summary.round_grids();
            stored.batches = Some((start, last));
        }
        *next = Sum::new(ByTokens::Everything);
        snapshot.index = Arc::new(self.index.clone());
        refreshed.map(drop)
    }

    /// Removes the capture's own files, and its directory if that leaves it empty.
    pub fn discard(self) -> Result<(), CaptureError> {
        drop(self.merger);
        self.feed.check_folder()?;
        remove_capture(&self.root)
    }

    /// Marks the capture complete. The lock is held until the writer is dropped.
    pub fn complete(&mut self) -> Result<(), CaptureError> {
        self.finish_merge()?;
        self.close_summary()?;
        if self.has_recorded {
            self.store_last_rollup()?;
        }
        let mut listed = stored_files(&self.root)?;
        listed.retain(|name, _| !name.starts_with(ROLLUPS_FOLDER));
        Manifest::new(Some(listed)).write(&self.root)
    }

    fn store_last_rollup(&mut self) -> Result<(), CaptureError> {
        self.roll_up(true)?;
        self.finish_merge()?;
        self.roll_up(true)?;
        for rollup in &self.index.rollups {
            if self.retention.excess(Size::of(&self.root)?) > 0 {
                files::remove(&rollup.path)?;
            }
        }
        self.finish_merge()
    }
}

fn remove_capture(root: &Path) -> Result<(), CaptureError> {
    let present = |name: &str| Some(root.join(name)).filter(|path| path.exists());
    FOLDERS.into_iter().filter_map(present).try_for_each(|folder| std::fs::remove_dir_all(&folder).at(&folder))?;
    let mut files = [REPORT_FILE, DEFINITIONS_FILE, MANIFEST_FILE].into_iter().filter_map(present);
    files.try_for_each(|file| std::fs::remove_file(&file).at(&file))?;
    let _ = std::fs::remove_dir(root);
    Ok(())
}
