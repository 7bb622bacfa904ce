//! Slices of the timeline at any resolution.
//!
//! Each batch is read once into a small tile of buckets. A wide view adds tiles up. A view that is finer than a tile
//! spans few events, and reads their batches again.

mod context;
mod document;
mod grid;
mod index;
mod marks;
mod missing;
mod overlay;
mod slice;
mod tile;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use analyze::Filter;
use analyze::KernelNames;
use analyze::query::{EventPart, Reporter, Source};
use capture::{CaptureError, Key, Span};
use names::Rules;

use self::document::{Document, IdContext};
use self::index::{Entry, Index, Place};
use self::marks::{LaneKey, Tag};
use self::overlay::Overlay;
use self::slice::{Slice, View};
use self::tile::Tile;
use crate::origin::Origin;
use crate::parameters::Subject;
use crate::{ApiError, lock};

/// For so long a request reads what the index lacks, before it answers with what there is.
const TIMEOUT: Duration = Duration::from_millis(40);
/// The most that a request reads again of each input, which is three of the largest batches.
const MAX_REREAD_BYTES: u64 = 24 << 20;

#[derive(clap::Args)]
pub struct Request {
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..=8000))]
    pixels: u64,
    #[arg(long)]
    wait: bool,
    #[command(flatten)]
    subject: Subject,
}

pub struct Timeline {
    rules: Rules,
    /// Batches outside this are never read.
    covered: Span,
    /// Never held while a batch is read.
    state: Mutex<State>,
}

struct State {
    reporter: Reporter,
    /// For each input.
    names: Vec<KernelNames>,
    index: Index,
    is_building: bool,
}

impl Timeline {
    pub fn new(reporter: Reporter, rules: Rules, covered: Span) -> Self {
        let names = reporter.sources().iter().map(|_| KernelNames::default()).collect();
        Self {
            rules,
            covered,
            state: Mutex::new(State { reporter, names, index: Index::default(), is_building: false }),
        }
    }

    pub fn answer(self: &Arc<Self>, origin: Origin, request: Request) -> Result<Vec<u8>, ApiError> {
        let began = Instant::now();
        let (inputs, filters, asked) = self.follow(&request.subject)?;
        let is_needed = |(input, _): Place, entry: &Entry| {
            inputs.contains(&input) && (request.wait || entry.part.span().overlaps(asked) && began.elapsed() < TIMEOUT)
        };
        while self.index_next(is_needed) {}
        self.build_the_rest();

        let entries: Vec<_> = {
            let state = lock(&self.state);
            let picked = state.index.entries().filter(|((input, _), _)| inputs.contains(input));
            picked.map(|(place, entry)| (place, entry.clone())).collect()
        };
        let view = view(&entries, asked, request.pixels, MAX_REREAD_BYTES * inputs.len() as u64, origin);
        let mut tiles = Vec::new();
        for (place, entry) in &entries {
            let Some(tile) = &entry.tile else { continue };
            let is_fine_enough = tile.shift_within(view.whole_buckets()) <= view.shift;
            tiles.push((place.0, if is_fine_enough { tile.clone() } else { self.exact(*place, &entry.part)? }));
        }
        let slice = Slice::of(view, &tiles, |input, LaneKey { process, device, .. }| {
            let filter = &filters[inputs.partition_point(|&place| place < input)];
            device.map_or_else(|| filter.keeps_process(process), |ordinal| filter.keeps_device(process, ordinal))
        });
        let document = {
            let State { reporter, names, .. } = &mut *lock(&self.state);
            reporter.pick(&inputs);
            let overlay = Overlay::of(view, &inputs, reporter.sources(), &filters, &entries, origin);
            let context = IdContext { places: &inputs, sources: reporter.sources(), names, rules: &self.rules };
            Document::of(slice, &entries, overlay, context, origin)
        };
        Ok(serde_json::to_vec(&document)?)
    }

    /// Returns the inputs that were asked for, their filters, and the window.
    fn follow(&self, subject: &Subject) -> Result<(Vec<usize>, Vec<Filter>, Span), ApiError> {
        let State { reporter, index, .. } = &mut *lock(&self.state);
        let inputs = subject.pick(reporter)?;
        for (&input, source) in inputs.iter().zip(reporter.sources()) {
            let covered = source.event_parts().into_iter().filter(|part| part.span().overlaps(self.covered));
            index.follow(input, covered.collect());
        }
        let definitions: Vec<_> = reporter.sources().iter().map(Source::definitions).collect();
        Ok((inputs, Filter::for_inputs(&definitions, &subject.selection())?, subject.drawn_window(reporter)?))
    }

    /// Whether there was a part to read.
    fn index_next(&self, is_wanted: impl Fn(Place, &Entry) -> bool) -> bool {
        let Some((place, part)) = lock(&self.state).index.next_unread(is_wanted) else { return false };
        let exact = match part {
            EventPart::Imported(..) => self.exact(place, &part),
            EventPart::Stored(_) => self.read(place.0, &part).map(Arc::new),
        };
        let (tile, problem) = match exact {
            Ok(exact) => (exact.reduced(), None),
            Err(error) => (Tile::default(), Some(error.to_string())),
        };
        lock(&self.state).index.store(place, tile, problem);
        true
    }

    /// The thread ends with its work, so a capture that nobody looks at costs nothing.
    fn build_the_rest(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        if state.is_building || state.index.next_unread(|_, _| true).is_none() {
            return;
        }
        let timeline = Arc::clone(self);
        let build = move || {
            while Arc::strong_count(&timeline) > 1 && timeline.index_next(|_, _| true) {}
            lock(&timeline.state).is_building = false;
        };
        // Without the thread, each request still does its share.
        state.is_building = std::thread::Builder::new().name("timeline".into()).spawn(build).is_ok();
    }

    fn exact(&self, place: Place, part: &EventPart) -> Result<Arc<Tile>, CaptureError> {
        if let Some(tile) = lock(&self.state).index.exact(place) {
            return Ok(tile);
        }
        let tile = Arc::new(self.read(place.0, part)?);
        lock(&self.state).index.keep_exact(place, part, tile.clone());
        Ok(tile)
    }

    fn read(&self, input: usize, part: &EventPart) -> Result<Tile, CaptureError> {
        let batch = part.read_drawn()?;
        let classes = self.classes(input, &batch.keys);
        Ok(Tile::exact(&batch, &classes, matches!(part, EventPart::Imported(..))))
    }

    fn classes(&self, input: usize, keys: &[Key]) -> Vec<Tag> {
        let State { reporter, names, .. } = &mut *lock(&self.state);
        reporter.pick(&[]);
        let definitions = reporter.sources()[input].definitions();
        let class = |key: &Key| {
            let class = &names[input].describe(key.name, definitions, &self.rules).class;
            names::CLASSES.iter().position(|known| known == class).map_or(Tag::Other, |at| Tag::Class(at as u8))
        };
        keys.iter().map(class).collect()
    }
}

/// An open end of `asked` is where the events end. Buckets get wider than a pixel if there would be too much to read.
fn view(entries: &[(Place, Entry)], asked: Span, pixels: u64, most_bytes: u64, origin: Origin) -> View {
    let nothing = Span { from: origin.instant(0), to: origin.instant(0) };
    let all = Span::around(entries.iter().filter_map(|(_, entry)| entry.span())).unwrap_or(nothing);
    let from = if asked.from == 0 { all.from.min(asked.to) } else { asked.from };
    let window = Span { from, to: if asked.to == u64::MAX { all.to.max(from) } else { asked.to } };
    let mut view = View { window, pixels: pixels as usize, shift: grid::shift_for(window, pixels) };
    let to_read = |view: View| -> u64 {
        let is_too_coarse = |tile: &Arc<Tile>| tile.shift_within(view.whole_buckets()) > view.shift;
        let coarse = entries.iter().filter(|(_, entry)| entry.tile.as_ref().is_some_and(is_too_coarse));
        coarse.map(|(_, entry)| entry.part.stored_bytes()).sum()
    };
    while to_read(view) > most_bytes {
        view.shift += 1;
    }
    view
}
