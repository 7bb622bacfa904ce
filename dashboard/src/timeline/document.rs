//! A slice as it is sent: in columns, with each label once.

use analyze::query::Source;
use analyze::{Devices, KernelNames};
use capture::{Definitions, Process, Span, StackId, TextId};
use foldhash::{HashMap, HashSet};
use names::Rules;
use serde::Serialize;
use sorting::SortRows;

use super::grid::Cell;
use super::index::{Entry, Place};
use super::marks::{Kind, LaneKey, Mark, Tag};
use super::overlay::Overlay;
use super::slice::{Shown, Slice};
use crate::origin::{Offsets, Origin};

#[derive(Serialize)]
pub struct Document {
    origin: Origin,
    #[serde(flatten)]
    window: Offsets,
    events: Vec<Offsets>,
    building: Option<Progress>,
    unreadable: Vec<String>,
    #[serde(flatten)]
    overlay: Overlay,
    bucket_ns: u64,
    first_bucket_ns: i64,
    labels: Vec<Label>,
    lanes_omitted: usize,
    lanes: Vec<LaneDocument>,
}

#[derive(Serialize)]
struct Progress {
    done: usize,
    total: usize,
}

#[derive(Serialize)]
struct Label {
    label: String,
    class: &'static str,
    name: Option<String>,
}

#[derive(Serialize)]
struct LaneDocument {
    id: String,
    kind: Kind,
    title: String,
    group: String,
    input: usize,
    pid: u32,
    rank: Option<u32>,
    device: Option<u32>,
    sleeping: bool,
    events: Option<Events>,
    buckets: Option<Buckets>,
    levels: Option<Levels>,
}

#[derive(Default, Serialize)]
struct Events {
    start_ns: Vec<i64>,
    duration_ns: Vec<u64>,
    label: Vec<usize>,
    depth: Vec<usize>,
    value: Vec<Option<u64>>,
}

#[derive(Default, Serialize)]
struct Buckets {
    index: Vec<u32>,
    busy: Vec<f32>,
    count: Vec<u64>,
    label: Vec<usize>,
}

#[derive(Serialize)]
struct Levels {
    start_ns: Vec<i64>,
    bytes: Vec<u64>,
}

/// What gives meaning to the ids in a slice.
pub struct IdContext<'a> {
    /// The places of the inputs that were picked, and those inputs.
    pub places: &'a [usize],
    pub sources: &'a [Source],
    /// By place.
    pub names: &'a mut [KernelNames],
    pub rules: &'a Rules,
}

impl Document {
    pub fn of(
        Slice { view, mut lanes, omitted }: Slice,
        entries: &[(Place, Entry)],
        overlay: Overlay,
        context: IdContext,
        origin: Origin,
    ) -> Self {
        let IdContext { places, sources, names, rules } = context;
        let definitions: Vec<_> = sources.iter().map(Source::definitions).collect();
        let devices = Devices::of(&definitions);
        let picked = |input| places.partition_point(|&place| place < input);
        let unknown = Process::default();
        let process = |input, key: LaneKey| definitions[picked(input)].processes.get(&key.process).unwrap_or(&unknown);
        lanes.sort_rows_by_key(|&(input, key, _)| (process(input, key).rank.unwrap_or(u32::MAX), input, key));

        let sleeping = sleeping_lanes(entries);
        let (mut labels, mut known) = (Vec::new(), HashMap::default());
        let lanes = lanes.into_iter().map(|(input, key, shown)| {
            let label = |tag, subject| {
                *known.entry((input, key.kind, tag, subject)).or_insert_with(|| {
                    labels.push(Label::of(
                        key.kind,
                        tag,
                        subject,
                        definitions[picked(input)],
                        &mut names[input],
                        rules,
                    ));
                    labels.len() - 1
                })
            };
            let device = key.device.and_then(|ordinal| devices.index(picked(input), key.process, ordinal));
            let mut lane = LaneDocument::empty(input, key, process(input, key), device);
            lane.sleeping = sleeping.contains(&(input, key)) && key.number != lane.pid;
            match shown {
                Shown::Events(marks) => lane.events = Some(Events::of(&marks, origin, label)),
                Shown::Buckets(cells) => lane.buckets = Some(Buckets::of(&cells, view.shift, label)),
                Shown::Levels(levels) => {
                    let (start_ns, bytes) =
                        levels.iter().map(|level| (origin.offset(level.start), level.value)).unzip();
                    lane.levels = Some(Levels { start_ns, bytes });
                }
            }
            lane
        });
        let lanes = lanes.collect();
        let skipped = sources.iter().flat_map(Source::skipped).map(|place| format!("{place} was skipped"));
        let done = entries.iter().filter(|(_, entry)| entry.tile.is_some()).count();
        Self {
            origin,
            window: origin.offsets(view.window),
            events: kept_spans(entries).into_iter().map(|span| origin.offsets(span)).collect(),
            building: (done < entries.len()).then_some(Progress { done, total: entries.len() }),
            unreadable: entries.iter().filter_map(|(_, entry)| entry.problem.clone()).chain(skipped).collect(),
            overlay,
            bucket_ns: 1 << view.shift,
            first_bucket_ns: origin.offset(view.whole_buckets().from),
            labels,
            lanes_omitted: omitted,
            lanes,
        }
    }
}

/// The lanes of threads that hardly worked in all that is kept. The busiest thread of a process is never among them.
fn sleeping_lanes(entries: &[(Place, Entry)]) -> HashSet<(usize, LaneKey)> {
    /// A sleeping thread works for less than one part in so many of the time for which it was watched.
    const PARTS: u64 = 20;
    let (mut times, mut busiest) = (HashMap::<_, (u64, u64)>::default(), HashMap::<_, u64>::default());
    for ((input, _), entry) in entries {
        for lane in entry.tile.iter().flat_map(|tile| &tile.lanes) {
            let Some(time) = lane.awake_ns else { continue };
            let (awake, watched) = times.entry((*input, lane.key)).or_default();
            (*awake, *watched) = (awake.saturating_add(time), watched.saturating_add(lane.span.to - lane.span.from));
            let most = busiest.entry((*input, lane.key.process, lane.key.kind)).or_default();
            *most = (*awake).max(*most);
        }
    }
    times.retain(|&(input, key), &mut (awake, watched)| {
        awake < watched / PARTS && awake < busiest[&(input, key.process, key.kind)]
    });
    times.into_keys().collect()
}

/// Where any input has single events, in order and apart.
fn kept_spans(entries: &[(Place, Entry)]) -> Vec<Span> {
    let runs = entries.chunk_by(|((input, number), _), (next, _)| (*input, number.wrapping_add(1)) == *next);
    let both = |(_, entry): &(Place, Entry)| entry.span().into_iter().chain([entry.part.span()]);
    Span::merged(runs.filter_map(|run| Span::around(run.iter().flat_map(both))).collect())
}

impl Label {
    fn of(
        kind: Kind,
        tag: Tag,
        (kernel, stack): (TextId, StackId),
        definitions: &Definitions,
        names: &mut KernelNames,
        rules: &Rules,
    ) -> Self {
        let class = match tag {
            Tag::Class(index) => names::CLASSES[usize::from(index)],
            Tag::Copy => "copy",
            Tag::Memset => "memset",
            Tag::Graph => "graph",
            Tag::Phase(phase) => phase.name(),
            Tag::State(state) => state.name(),
            Tag::Text(_) | Tag::Other => kind.into(),
        };
        let function = analyze::sampled_frames(definitions, stack).next();
        let label = match tag {
            Tag::State(_) => function.as_deref().unwrap_or(class),
            _ if kernel != TextId::NONE => &names.describe(kernel, definitions, rules).label,
            Tag::Text(text) => definitions.text(text).unwrap_or("(unnamed)"),
            Tag::Other => "(many)",
            _ => class,
        };
        Self { label: label.to_owned(), class, name: definitions.text(kernel).map(str::to_owned) }
    }
}

impl LaneDocument {
    fn empty(input: usize, key: LaneKey, process: &Process, device: Option<u32>) -> Self {
        let LaneKey { kind, number, .. } = key;
        let word: &str = kind.into();
        let gpu =
            device.filter(|_| process.devices.len() > 1).map_or(String::new(), |index| format!(" on GPU {index}"));
        let title = match (kind, process.threads.get(&number)) {
            (Kind::Steps | Kind::Memory, _) => format!("{word}{gpu}"),
            (Kind::Stream, _) => format!("stream {number}{gpu}"),
            (_, Some(thread)) => format!("{word}, {thread} ({number})"),
            (_, None) => format!("{word}, thread {number}"),
        };
        let owner = process.rank.map_or_else(|| process.name.clone(), |rank| format!("rank {rank}"));
        Self {
            id: format!("{input}/{}/{word}/{}/{number}", key.process.0, key.device.unwrap_or(0)),
            kind,
            title,
            group: format!("{owner} (pid {})", process.pid).trim_start().to_owned(),
            input,
            pid: process.pid,
            rank: process.rank,
            device,
            sleeping: false,
            events: None,
            buckets: None,
            levels: None,
        }
    }
}

impl Events {
    fn of(marks: &[Mark], origin: Origin, mut label: impl FnMut(Tag, (TextId, StackId)) -> usize) -> Self {
        let mut events = Self::default();
        let mut row_ends = Vec::new();
        for mark in marks {
            let depth = row_ends.iter().position(|&end| end <= mark.start).unwrap_or(row_ends.len());
            row_ends.resize(row_ends.len().max(depth + 1), 0);
            row_ends[depth] = mark.end();
            events.start_ns.push(origin.offset(mark.start));
            events.duration_ns.push(mark.duration);
            events.label.push(label(mark.tag, (mark.kernel, mark.stack)));
            events.depth.push(depth);
            events.value.push(Some(mark.value).filter(|&value| value > 0));
        }
        events
    }
}

impl Buckets {
    fn of(cells: &[Cell], shift: u32, mut label: impl FnMut(Tag, (TextId, StackId)) -> usize) -> Self {
        let mut buckets = Self::default();
        for cells in cells.chunk_by(|a, b| a.bucket == b.bucket) {
            let Some(most) = cells.iter().max_by(|a, b| a.busy_ns.total_cmp(&b.busy_ns)) else { continue };
            let busy = cells.iter().map(|cell| cell.busy_ns).sum::<f32>() / (1u64 << shift) as f32;
            buckets.index.push(most.bucket);
            // Marks that overlap count once only within one batch.
            buckets.busy.push(busy.min(1.0));
            buckets.count.push(cells.iter().map(|cell| u64::from(cell.count)).sum());
            buckets.label.push(label(most.tag, Default::default()));
        }
        buckets
    }
}
