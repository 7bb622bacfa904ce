//! The tiles of all inputs, within a bound on memory.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use analyze::query::EventPart;
use capture::Span;
use sorting::SortRows;

use super::tile::Tile;

const MAX_INDEX_BYTES: usize = 128 << 20;
/// For the batches that were last looked at closely.
const MAX_EXACT_BYTES: usize = 48 << 20;

/// An input's place, and the number of one of its parts.
pub type Place = (usize, u64);

#[derive(Clone)]
pub struct Entry {
    pub part: EventPart,
    /// `None` until it has been read.
    pub tile: Option<Arc<Tile>>,
    /// Why it could not be.
    pub problem: Option<String>,
}

impl Entry {
    /// Of what it draws, as far as that is known yet.
    pub fn span(&self) -> Option<Span> {
        self.tile.as_ref().map_or(Some(self.part.span()), |tile| tile.span())
    }
}

#[derive(Default)]
pub struct Index {
    entries: BTreeMap<Place, Entry>,
    bytes: usize,
    /// The latest used comes last.
    exact: VecDeque<(Place, Arc<Tile>)>,
    /// An import is one part, which would be slow to sort again.
    imported: BTreeMap<Place, Arc<Tile>>,
}

impl Index {
    /// Takes in an input's new parts, and forgets those that have expired.
    pub fn follow(&mut self, input: usize, parts: Vec<EventPart>) {
        self.entries.retain(|&(owner, number), entry| {
            let stays = owner != input || parts.binary_search_by_key(&number, EventPart::number).is_ok();
            self.bytes -= entry.tile.as_ref().filter(|_| !stays).map_or(0, |tile| tile.bytes());
            stays
        });
        self.exact.retain(|(place, _)| self.entries.contains_key(place));
        for part in parts {
            // A part that is known may have moved, to the copies around a slow step.
            let known = self.entries.remove(&(input, part.number()));
            let (tile, problem) = known.map_or((None, None), |entry| (entry.tile, entry.problem));
            self.entries.insert((input, part.number()), Entry { part, tile, problem });
        }
    }

    /// In order.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = (Place, &Entry)> {
        self.entries.iter().map(|(place, entry)| (*place, entry))
    }

    /// The newest part that has not been read and that `is_wanted`.
    pub fn next_unread(&self, is_wanted: impl Fn(Place, &Entry) -> bool) -> Option<(Place, EventPart)> {
        let unread = self.entries().filter(|(place, entry)| entry.tile.is_none() && is_wanted(*place, entry));
        unread.max_by_key(|(_, entry)| entry.part.span().to).map(|(place, entry)| (place, entry.part.clone()))
    }

    pub fn store(&mut self, place: Place, tile: Tile, problem: Option<String>) {
        let Some(entry) = self.entries.get_mut(&place).filter(|entry| entry.tile.is_none()) else { return };
        self.bytes += tile.bytes();
        (entry.tile, entry.problem) = (Some(Arc::new(tile)), problem);
        if self.bytes > MAX_INDEX_BYTES {
            self.shrink_to(MAX_INDEX_BYTES / 8 * 7);
        }
    }

    /// Makes the oldest tiles coarser.
    fn shrink_to(&mut self, bytes: usize) {
        let mut entries: Vec<_> = self.entries.values_mut().collect();
        entries.sort_rows_by_key(|entry| entry.part.span().to);
        for tile in entries.into_iter().filter_map(|entry| entry.tile.as_mut()) {
            if self.bytes <= bytes {
                break;
            }
            let coarser = Arc::new(tile.coarser());
            self.bytes = self.bytes - tile.bytes() + coarser.bytes();
            *tile = coarser;
        }
    }

    pub fn exact(&mut self, place: Place) -> Option<Arc<Tile>> {
        let recent = self.exact.iter().position(|(own, _)| *own == place).and_then(|at| self.exact.remove(at));
        self.exact.extend(recent.clone());
        recent.map(|(_, tile)| tile).or_else(|| self.imported.get(&place).cloned())
    }

    pub fn keep_exact(&mut self, place: Place, part: &EventPart, tile: Arc<Tile>) {
        if matches!(part, EventPart::Imported(..)) {
            self.imported.insert(place, tile);
            return;
        }
        self.exact.push_back((place, tile));
        let mut bytes: usize = self.exact.iter().map(|(_, tile)| tile.bytes()).sum();
        while bytes > MAX_EXACT_BYTES {
            bytes -= self.exact.pop_front().map_or(bytes, |(_, tile)| tile.bytes());
        }
    }
}
