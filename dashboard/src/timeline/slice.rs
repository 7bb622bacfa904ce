//! What each lane shows in one view.

use std::collections::BTreeMap;
use std::sync::Arc;

use capture::Span;
use sorting::SortRows;

use super::grid::{Cell, Grid, thin_levels, widened};
use super::marks::{Kind, LaneKey, Mark};
use super::tile::{Content, Tile, TileLane};

const MAX_LANES: usize = 256;

#[derive(Clone, Copy)]
pub struct View {
    pub window: Span,
    pub pixels: usize,
    /// Of its buckets.
    pub shift: u32,
}

impl View {
    pub fn whole_buckets(self) -> Span {
        widened(self.window, self.shift)
    }
}

/// Each in order of time, and never empty.
pub enum Shown {
    Events(Vec<Mark>),
    Buckets(Box<[Cell]>),
    Levels(Vec<Mark>),
}

pub struct Slice {
    pub view: View,
    /// With their inputs.
    pub lanes: Vec<(usize, LaneKey, Shown)>,
    pub omitted: usize,
}

impl Slice {
    /// `tiles` come with their inputs, in order, and must be fine enough for the view.
    pub fn of(view: View, tiles: &[(usize, Arc<Tile>)], is_selected: impl Fn(usize, LaneKey) -> bool) -> Self {
        let span = view.whole_buckets();
        // By kind first, so that the host's lanes are the first to be left out.
        let mut pieces = BTreeMap::<(Kind, usize, LaneKey), Vec<&TileLane>>::new();
        for (input, lane) in tiles.iter().flat_map(|(input, tile)| tile.lanes.iter().map(|lane| (*input, lane))) {
            // A level lasts until the next one.
            if lane.span.overlaps(span) || lane.key.kind == Kind::Memory && lane.span.to < span.from {
                pieces.entry((lane.key.kind, input, lane.key)).or_default().push(lane);
            }
        }
        pieces.retain(|&(_, input, key), _| is_selected(input, key));
        let omitted = pieces.len().saturating_sub(MAX_LANES);
        let lanes = pieces.into_iter().take(MAX_LANES).filter_map(|((kind, input, key), pieces)| {
            let shown = if kind == Kind::Memory { levels(view, &pieces) } else { work(view, &pieces) };
            Some((input, key, shown?))
        });
        Self { view, lanes: lanes.collect(), omitted }
    }
}

fn work(view: View, pieces: &[&TileLane]) -> Option<Shown> {
    if let Some(events) = few_events(view, pieces) {
        return (!events.is_empty()).then_some(Shown::Events(events));
    }
    let mut grid = Grid::new(view.window, view.shift);
    pieces.iter().for_each(|piece| piece.add_to(&mut grid, view.whole_buckets()));
    Some(grid.into_cells()).filter(|cells| !cells.is_empty()).map(Shown::Buckets)
}

/// `None` if they are more than the pixels, or some were merged.
fn few_events(View { window, pixels, .. }: View, pieces: &[&TileLane]) -> Option<Vec<Mark>> {
    let mut events = Vec::new();
    for piece in pieces {
        let within = piece.marks_near(window)?.iter().filter(|mark| mark.end() >= window.from);
        events.extend(within.take(pixels + 1 - events.len()));
        if events.len() > pixels {
            return None;
        }
    }
    events.sort_by_key(Mark::order);
    Some(events)
}

fn levels(View { window, shift, .. }: View, pieces: &[&TileLane]) -> Option<Shown> {
    let mut levels = Vec::<Mark>::new();
    for piece in pieces {
        let Content::Marks(all, _) = &piece.content else { continue };
        levels.extend(from_the_last_before(&all[..all.partition_point(|level| level.start <= window.to)], window.from));
    }
    levels.sort_rows_by_key(|level| level.start);
    let levels = from_the_last_before(&levels, window.from);
    (!levels.is_empty()).then(|| Shown::Levels(thin_levels(levels, shift)))
}

fn from_the_last_before(levels: &[Mark], time: u64) -> &[Mark] {
    &levels[levels.partition_point(|level| level.start < time).saturating_sub(1)..]
}
