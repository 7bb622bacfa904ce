//! What a writer publishes to the readers in its own process, so that they need not read its files.

use std::collections::VecDeque;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::error::CaptureError;
use super::index::Index;
use super::totals::Totals;
use crate::{Batch, Definitions, Reading};

/// The devices' readings are kept for this long.
const READINGS_NS: u64 = 10_000_000_000;

/// The capture at one moment. A clone shares all that is large.
#[derive(Clone, Default)]
pub(super) struct Snapshot {
    pub definitions: Arc<Definitions>,
    /// Its latest batches are in memory.
    pub index: Arc<Index>,
    /// The stored part is out of date when a capture is continued, and after retention has removed a summary. The next
    /// reader then adds up the files.
    pub totals: Totals,
    pub readings: VecDeque<Reading>,
    pub busy_until: u64,
    pub is_merging: bool,
}

impl Snapshot {
    /// Keeps what is not in a summary. `until` is the time of the batch's last event.
    pub fn note_latest(&mut self, batch: &Batch, until: u64) {
        self.readings.extend(&batch.readings);
        while self.readings.pop_front_if(|oldest| oldest.time.saturating_add(READINGS_NS) < until).is_some() {}
        let work = [batch.launches.len(), batch.replays.len(), batch.kernels.len(), batch.graph_runs.len()];
        if work != [0; 4] || !batch.samples.is_empty() {
            self.busy_until = self.busy_until.max(until);
        }
    }
}

/// A writer's latest snapshot. `Capture::of_feed` reads it.
#[derive(Clone)]
pub struct Feed {
    pub(super) root: Arc<Path>,
    /// While it is open, no other folder can get its inode number.
    folder: Arc<File>,
    latest: Arc<Mutex<Snapshot>>,
    /// Readers take turns, so that only one of them adds up the files.
    turn: Arc<Mutex<()>>,
}

impl Feed {
    pub(super) fn new(root: &Path, folder: File, first: Snapshot) -> Self {
        Self { root: root.into(), folder: folder.into(), latest: Arc::new(Mutex::new(first)), turn: Arc::default() }
    }

    /// Fails if the capture was removed or moved. Another one may get its name, and writing would damage that.
    pub fn check_folder(&self) -> Result<(), CaptureError> {
        let identity = |found: Metadata| (found.dev(), found.ino());
        let is_lost = match self.root.metadata() {
            Ok(named) => self.folder.metadata().is_ok_and(|own| identity(own) != identity(named)),
            Err(error) => error.kind() == std::io::ErrorKind::NotFound,
        };
        if is_lost { Err(CaptureError::FolderLost { path: self.root.to_path_buf() }) } else { Ok(()) }
    }

    /// A reader holds this only to clone from it.
    pub(super) fn lock(&self) -> MutexGuard<'_, Snapshot> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The time of the latest event in a batch that had kernels or samples; zero before the first.
    pub fn busy_until(&self) -> u64 {
        self.lock().busy_until
    }

    /// It differs from an earlier answer if a hang has begun or ended since.
    pub fn hang_outcomes(&self) -> Vec<(u32, Option<crate::HangOutcome>)> {
        self.lock().definitions.hangs.iter().map(|(&number, hang)| (number, hang.outcome)).collect()
    }

    /// Whether the writer holds little memory now: it has just stored a summary, and is not merging any.
    pub fn is_at_low_memory(&self) -> bool {
        let snapshot = self.lock();
        !snapshot.is_merging && snapshot.totals.open.batches.is_none_or(|(first, last)| last - first < 10)
    }

    /// With totals that are up to date.
    pub(super) fn snapshot(&self) -> Result<Snapshot, CaptureError> {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let mut snapshot = self.lock().clone();
        if snapshot.totals.stored.batches != snapshot.index.summarized() {
            snapshot.totals.catch_up_stored(&self.root, &snapshot.index)?;
            self.lock().totals.stored = snapshot.totals.stored.clone();
        }
        Ok(snapshot)
    }
}
