//! One batch's lanes: with every mark, or reduced for the index.

use capture::{Batch, Span};

use super::context::{BatchContext, awake_time};
use super::grid::{Cell, Grid, shift_for, thin_levels};
use super::marks::{self, Kind, LaneKey, Mark, Tag};

/// A view that is too fine for the index then has about this many events to a pixel at most, which are quickly read.
const EVENTS_PER_BUCKET: usize = 128;
const LEAST_BUCKETS: usize = 32;

#[derive(Default)]
pub struct Tile {
    pub lanes: Vec<TileLane>,
    pub context: BatchContext,
}

#[derive(Clone)]
pub struct TileLane {
    pub key: LaneKey,
    pub span: Span,
    /// The finest buckets that it can fill. Zero if it has every mark.
    pub shift: u32,
    pub content: Content,
    /// For how long its thread was seen to work, if the lane can tell.
    pub awake_ns: Option<u64>,
}

#[derive(Clone)]
pub enum Content {
    /// In order, with the longest duration among them.
    Marks(Box<[Mark]>, u64),
    Cells(Box<[Cell]>),
}

impl Tile {
    pub fn exact(batch: &Batch, classes: &[Tag], is_imported: bool) -> Self {
        let lane = |(key, mut marks): (LaneKey, Vec<Mark>)| {
            marks.sort_by_key(Mark::order);
            let span = Span::around(marks.iter().map(|mark| Span { from: mark.start, to: mark.end() }))?;
            let longest = marks.iter().map(|mark| mark.duration).max()?;
            let awake_ns = awake_time(key.kind, &marks);
            Some(TileLane { key, span, awake_ns, shift: 0, content: Content::Marks(marks.into(), longest) })
        };
        let lanes = marks::by_lane(batch, classes).into_iter().filter_map(lane).collect();
        Self { lanes, context: BatchContext::of(batch, is_imported) }
    }

    /// A lane with few marks keeps them, so that a wide view can still show single steps.
    pub fn reduced(&self) -> Self {
        let buckets = (self.lanes.iter().map(TileLane::len).sum::<usize>() / EVENTS_PER_BUCKET).max(LEAST_BUCKETS);
        let reduce = |lane: &TileLane| if lane.len() <= 2 * buckets { lane.clone() } else { lane.in_buckets(buckets) };
        Self { lanes: self.lanes.iter().map(reduce).collect(), context: self.context.clone() }
    }

    /// In a fraction of the memory.
    pub fn coarser(&self) -> Self {
        let coarsen = |lane: &TileLane| {
            let buckets = lane.len().min(((lane.span.to - lane.span.from) >> lane.shift) as usize);
            if buckets < 4 { lane.clone() } else { lane.in_buckets(buckets / 4) }
        };
        Self { lanes: self.lanes.iter().map(coarsen).collect(), context: self.context.clone() }
    }

    pub fn span(&self) -> Option<Span> {
        Span::around(self.lanes.iter().map(|lane| lane.span))
    }

    /// The finest buckets that it can fill in `window`.
    pub fn shift_within(&self, window: Span) -> u32 {
        self.lanes.iter().filter(|lane| lane.span.overlaps(window)).map(|lane| lane.shift).max().unwrap_or(0)
    }

    pub fn bytes(&self) -> usize {
        let content = |lane: &TileLane| match &lane.content {
            Content::Marks(marks, _) => size_of_val::<[Mark]>(marks),
            Content::Cells(cells) => size_of_val::<[Cell]>(cells),
        };
        self.lanes.iter().map(|lane| size_of::<TileLane>() + content(lane)).sum::<usize>() + self.context.bytes()
    }
}

impl TileLane {
    fn len(&self) -> usize {
        match &self.content {
            Content::Marks(marks, _) => marks.len(),
            Content::Cells(cells) => cells.len(),
        }
    }

    fn in_buckets(&self, count: usize) -> Self {
        let shift = shift_for(self.span, count as u64).max(self.shift).max(1);
        let content = match &self.content {
            Content::Marks(levels, _) if self.key.kind == Kind::Memory => {
                Content::Marks(thin_levels(levels, shift).into(), 0)
            }
            _ => {
                let mut grid = Grid::new(self.span, shift);
                self.add_to(&mut grid, self.span);
                Content::Cells(grid.into_cells())
            }
        };
        Self { shift, content, ..*self }
    }

    pub fn add_to(&self, grid: &mut Grid, window: Span) {
        match &self.content {
            Content::Marks(..) => grid.add_marks(self.marks_near(window).unwrap_or_default()),
            Content::Cells(cells) => grid.add_cells(cells, self.span.from, self.shift),
        }
    }

    /// Those that overlap `window`, and some before them. `None` if they were merged.
    pub fn marks_near(&self, window: Span) -> Option<&[Mark]> {
        let Content::Marks(marks, longest) = &self.content else { return None };
        let begun = &marks[..marks.partition_point(|mark| mark.start <= window.to)];
        Some(&begun[begun.partition_point(|mark| mark.start.saturating_add(*longest) < window.from)..])
    }
}

#[cfg(test)]
mod tests {
    use capture::{Kernel, Key};

    use super::*;

    #[test]
    fn a_tile_keeps_its_totals_however_coarse_it_gets() {
        let kernel =
            |at: u64| Kernel { key: (at % 2) as u32, start: 777 + 100 * at, duration: 30, ..Kernel::default() };
        let batch =
            Batch { keys: vec![Key::default(); 2], kernels: (0..50_000).map(kernel).collect(), ..Batch::default() };
        let exact = Tile::exact(&batch, &[Tag::Class(0), Tag::Class(1)], false);
        let reduced = exact.reduced();
        let coarser = reduced.coarser();
        assert!(reduced.bytes() < exact.bytes() / 50 && coarser.bytes() < reduced.bytes() / 2);
        for tile in [exact, reduced, coarser] {
            let lane = &tile.lanes[0];
            let mut grid = Grid::new(lane.span, 23);
            lane.add_to(&mut grid, lane.span);
            let totals: Vec<_> = grid.into_cells().iter().map(|cell| (cell.tag, cell.count, cell.busy_ns)).collect();
            assert_eq!(totals, [0, 1].map(|class| (Tag::Class(class), 25_000, 750_000.0)));
        }
    }
}
