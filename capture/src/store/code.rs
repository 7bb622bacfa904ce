//! Each cubin with its SASS and its source text, in a file of its own that is named by the cubin's hash.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::chunk::{self, Extent, Kind};
use super::disk::{self, Disk};
use super::error::{AtPath, CaptureError};
use super::feed::Feed;
use super::files::{self, CODE_FOLDER, EXTENSION};

/// The text of some lines of some files.
type Sources = BTreeMap<String, BTreeMap<u32, String>>;

/// One function's SASS.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Listing {
    pub function: String,
    /// Offset and text, in order.
    pub instructions: Vec<(u64, String)>,
    /// The offsets of branch targets.
    pub labels: Vec<(String, u64)>,
}

#[derive(Clone, Debug, Default)]
pub struct Code {
    pub cubin: Vec<u8>,
    pub sources: Sources,
    pub listings: Vec<Listing>,
}

pub struct CodeStore {
    root: PathBuf,
    /// Held while appending: several threads do, and a failed append cuts its file back.
    is_closed: Mutex<bool>,
    /// Of the collector that it stores for.
    feed: Option<Feed>,
}

impl CodeStore {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), is_closed: Mutex::default(), feed: None }
    }

    pub fn of_feed(feed: &Feed) -> Self {
        Self { feed: Some(feed.clone()), ..Self::new(&feed.root) }
    }

    /// Nothing is added after this returns, so the capture can be completed while work for it is still running.
    pub fn close(&self) {
        *self.is_closed.lock().unwrap_or_else(PoisonError::into_inner) = true;
    }

    /// `None` for a hash that could lead out of the folder.
    pub(crate) fn path(&self, hash: &str) -> Option<PathBuf> {
        hash.bytes()
            .all(|byte| byte.is_ascii_hexdigit())
            .then(|| self.root.join(CODE_FOLDER).join(format!("{hash}.{EXTENSION}")))
    }

    /// Changes whenever something is added; 0 if the cubin is not stored.
    pub fn stored_bytes(&self, hash: &str) -> u64 {
        self.path(hash).and_then(|path| path.metadata().ok()).map_or(0, |file| file.len())
    }

    pub fn add_cubin(&self, hash: &str, cubin: &[u8]) -> Result<(), CaptureError> {
        self.append(hash, Kind::CUBIN, Ok(cubin))
    }

    pub fn add_sources(&self, hash: &str, sources: &Sources) -> Result<(), CaptureError> {
        self.append(hash, Kind::SOURCES, serde_json::to_vec(sources))
    }

    pub fn add_listing(&self, hash: &str, listing: &Listing) -> Result<(), CaptureError> {
        self.append(hash, Kind::LISTING, serde_json::to_vec(listing))
    }

    fn append(
        &self,
        hash: &str,
        kind: Kind,
        content: serde_json::Result<impl AsRef<[u8]>>,
    ) -> Result<(), CaptureError> {
        let Some(path) = self.path(hash) else { return Ok(()) };
        let bytes = content
            .map_err(Into::into)
            .and_then(|content| chunk::encode(kind, Extent::NONE, content.as_ref()))
            .at(&path)?;
        self.feed.iter().try_for_each(Feed::check_folder)?;
        let is_closed = self.is_closed.lock().unwrap_or_else(PoisonError::into_inner);
        // Retention cannot remove a cubin that is in use, so on a crowded disk they get half of the capture's room.
        let (disk, length) = (Disk::of(&self.root), bytes.len() as u64);
        if disk.free_bytes > 0 && disk.is_crowded_by(length) {
            let stored: u64 = files::logs_in(&self.root, CODE_FOLDER)?.iter().map(|(_, length)| length).sum();
            if stored + length > disk.allowance(stored) / 2 {
                return Err(disk::nearly_full()).at(&path);
            }
        }
        if *is_closed { Ok(()) } else { files::append(&path, &bytes) }
    }

    pub fn remove(&self, hash: &str) {
        // A file that stays only takes room.
        let _ = self.path(hash).map(std::fs::remove_file);
    }

    /// `None` if the cubin is not stored.
    pub fn read(&self, hash: &str) -> Result<Option<Code>, CaptureError> {
        let Some(path) = self.path(hash).filter(|path| path.is_file()) else { return Ok(None) };
        let scan = chunk::scan(&path, 0)?;
        scan.damage.map_or(Ok(()), Err)?;
        let mut code = Code::default();
        for chunk in scan.chunks {
            match chunk.kind {
                Kind::CUBIN => code.cubin = chunk.content()?,
                Kind::SOURCES => code.sources.extend(
                    serde_json::from_slice::<Sources>(&chunk.content()?).map_err(|error| chunk.damaged(error))?,
                ),
                Kind::LISTING => {
                    code.listings.push(serde_json::from_slice(&chunk.content()?).map_err(|error| chunk.damaged(error))?)
                }
                _ => {}
            }
        }
        Ok(Some(code).filter(|code| !code.cubin.is_empty()))
    }
}
