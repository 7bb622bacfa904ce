//! The answers that a single file carries in place of a server. `page/api.js` reads them.

use std::collections::{BTreeMap, VecDeque};

use analyze::query::{Reporter, local_time};
use analyze::{Options, Selection};
use capture::{Phase, Span};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::parameters::Parameters;
use crate::routes::requests::with_stories;
use crate::{Api, ApiError};

const MAX_KERNEL_ROWS: usize = 2000;
const SERIES_POINTS: usize = 48;
const MAX_REQUEST_ROWS: usize = 1000;
/// Of the finished requests, and again of the others. Each story goes through all the events again.
const MAX_STORIES: usize = 50;
/// Each of these is passed by one answer at most.
const KERNEL_BYTES: usize = 10 << 20;
const REQUEST_BYTES: usize = 3 << 20;
const TIMELINE_BYTES: usize = 16 << 20;
/// The timeline reads about three million events of each input at most, so that its cost does not grow with a capture.
pub const TIMELINE_STORED_BYTES: u64 = 32 << 20;
/// A tile serves a screen until that shows an eighth of it. Then its eight children take over.
const TILE_PIXELS: u32 = 8000;
const TILE_CHILDREN: i64 = 8;
const MIN_TILE_NS: i64 = 10_000;

pub struct Saved {
    /// In words.
    selection: String,
    /// JSON, by route, `kernel/NAME` or `request/ID`.
    answers: BTreeMap<String, String>,
    /// The first is the whole timeline.
    tiles: Vec<Tile>,
    pub omissions: Omissions,
}

struct Tile {
    slice: String,
    children: Vec<usize>,
}

/// As much of a slice as decides whether its tile is split.
#[derive(Deserialize)]
struct SliceOutline {
    from_ns: i64,
    to_ns: i64,
    lanes: Vec<LaneOutline>,
}

#[derive(Deserialize)]
struct LaneOutline {
    buckets: Option<IgnoredAny>,
}

/// What did not fit.
#[derive(Default)]
pub struct Omissions {
    pub kernels: usize,
    pub requests: usize,
    /// Somewhere the timeline does not zoom down to single events.
    pub events: bool,
    /// The timeline begins only at this instant, although the inputs have earlier events in the window.
    pub timeline_before: Option<u64>,
}

/// Asks for routes with the file's selectors.
struct Asker<'a> {
    api: Api,
    selectors: &'a [(&'static str, String)],
}

impl Asker<'_> {
    /// `own` parameters replace selectors of the same name.
    fn query(&self, own: &[(&str, String)]) -> String {
        let shared = self.selectors.iter().filter(|(name, _)| own.iter().all(|(other, _)| other != name));
        form_urlencoded::Serializer::new(String::new()).extend_pairs(shared).extend_pairs(own).finish()
    }

    fn ask(&self, route: &str, own: &[(&str, String)]) -> Result<String, ApiError> {
        Ok(String::from_utf8_lossy(&self.api.get(route, &self.query(own))?).into_owned())
    }

    fn try_asking(&self, route: &str, own: &[(&str, String)]) -> Result<String, ApiError> {
        optional(self.api.get(route, &self.query(own)))
    }
}

/// The answer for a view that the page can do without. The page shows an error in its place.
fn optional(answer: Result<Vec<u8>, ApiError>) -> Result<String, ApiError> {
    match answer {
        Ok(json) => Ok(String::from_utf8_lossy(&json).into_owned()),
        Err(error @ ApiError::Capture(_)) => Err(error),
        Err(error) => Ok(json!({"error": error.to_string()}).to_string()),
    }
}

impl Saved {
    /// The timeline reads about `most_stored_bytes` of each input's events at most.
    pub fn of(
        reporter: &Reporter,
        names: &[String],
        window: Span,
        options: &Options,
        most_stored_bytes: u64,
    ) -> Result<Self, ApiError> {
        let mut selectors = selectors(&options.selection);
        let mut words: Vec<_> = selectors.iter().map(|(name, value)| format!("{name} {value}")).collect();
        for (name, instant, open) in [("from", window.from, Span::ALL.from), ("to", window.to, Span::ALL.to)] {
            if instant != open {
                selectors.push((name, format!("{instant:019}")));
                words.push(format!("{name} {}", local_time(instant)));
            }
        }
        let start_within = |window| {
            reporter
                .sources()
                .iter()
                .filter_map(|source| source.start_of_latest_events(window, most_stored_bytes))
                .max()
        };
        let (is_small, timeline_before) = (start_within(Span::ALL).is_none(), start_within(window));
        words.extend(timeline_before.map(|instant| format!("timeline from {}", local_time(instant))));
        let drawn = if is_small { Span::ALL } else { Span { from: timeline_before.unwrap_or(window.from), ..window } };
        let [first, second] = [(); 2].map(|()| Asker {
            api: Api::with_timeline_of(drawn, reporter.clone(), names.into(), options.clone()),
            selectors: &selectors,
        });

        let omissions = Omissions { timeline_before, ..Omissions::default() };
        let mut saved = Self { selection: words.join(", "), answers: BTreeMap::new(), tiles: Vec::new(), omissions };
        let sides = crate::routes::inputs::usual_sides(reporter.sources());
        // The comparison makes two more reports, which take about as long as all the rest.
        let (own, compared) = std::thread::scope(|scope| {
            let comparing = scope.spawn(move || series_and_diff(&second, sides));
            let own = saved.add_report(&first).and_then(|()| saved.add_timeline(&first));
            (own, comparing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        own?;
        saved.answers.extend(compared?.map(|(route, answer)| (route.into(), answer)));
        Ok(saved)
    }

    fn add_report(&mut self, asker: &Asker) -> Result<(), ApiError> {
        let mut inputs: Value = serde_json::from_slice(&asker.api.get("inputs", "")?)?;
        inputs["live"] = false.into();
        let overview = asker.ask("overview", &[("top", MAX_KERNEL_ROWS.to_string())])?;
        let summary = parsed(&overview)?;

        // The kernels that findings lead to come first, then the hottest.
        let kernels = texts(&summary["findings"], "kernel").chain(texts(&summary["kernels"], "name"));
        let detail = |name: &str| asker.api.get("kernel", &asker.query(&[("name", name.into())]));
        let kept = self.add_each("kernel", kernels, &detail, KERNEL_BYTES)?;
        self.omissions.kernels = count(&summary["totals"]["kernels"]).saturating_sub(kept);

        let slowest = [("sort", "total_ns".into()), ("bounds", "true".into()), ("limit", MAX_REQUEST_ROWS.to_string())];
        let requests = asker.try_asking("requests", &slowest)?;
        let rows = parsed(&requests)?;
        let mut kept = 0;
        if count(&rows["total"]) > 0 {
            // A request that did not end as usual is what a reader looks for, however short it was.
            let listed = rows["requests"].as_array().into_iter().flatten();
            let (usual, unusual): (Vec<_>, Vec<_>) = listed.partition(|row| row["total_ns"].is_u64());
            let in_turn = (0..MAX_STORIES).flat_map(|place| [unusual.get(place), usual.get(place)]);
            let ids = in_turn.flatten().filter_map(|row| row["id"].as_str());
            let subject = Parameters::of(&asker.query(&[]))?.parse()?;
            kept = with_stories(&asker.api, &subject, |story| self.add_each("request", ids, story, REQUEST_BYTES))?;
        }
        self.omissions.requests = count(&rows["total"]).saturating_sub(kept);

        let tree = asker.try_asking("tree", &[("fold_layers", "true".into())])?;
        let answers = [("inputs", inputs.to_string()), ("overview", overview), ("requests", requests), ("tree", tree)];
        self.answers.extend(answers.map(|(route, answer)| (route.into(), answer)));
        self.answers.insert("model".into(), asker.try_asking("model", &[])?);
        self.answers.insert("tree/true".into(), asker.try_asking("tree", &[("host", "true".into())])?);
        Ok(())
    }

    pub fn to_json(&self) -> String {
        let answers = self.answers.iter().map(|(key, answer)| format!("{}:{answer}", json!(key)));
        let tile = |Tile { slice, children }: &Tile| format!(r#"{{"slice":{slice},"children":{}}}"#, json!(children));
        let answers = answers.collect::<Vec<_>>().join(",");
        let tiles = self.tiles.iter().map(tile).collect::<Vec<_>>().join(",");
        format!(r#"{{"selection":{},"answers":{{{answers}}},"tiles":[{tiles}]}}"#, json!(self.selection))
    }

    /// Returns how many were kept.
    fn add_each<'a>(
        &mut self,
        route: &str,
        subjects: impl Iterator<Item = &'a str>,
        answer_for: &dyn Fn(&str) -> Result<Vec<u8>, ApiError>,
        most_bytes: usize,
    ) -> Result<usize, ApiError> {
        let (before, mut bytes) = (self.answers.len(), 0);
        for subject in subjects {
            let key = format!("{route}/{subject}");
            if bytes < most_bytes && !self.answers.contains_key(&key) {
                let answer = optional(answer_for(subject))?;
                bytes += answer.len();
                self.answers.insert(key, answer);
            }
        }
        Ok(self.answers.len() - before)
    }

    /// Splits the tiles that have buckets, level by level, and in each level the latest first.
    fn add_timeline(&mut self, asker: &Asker) -> Result<(), ApiError> {
        let tile = |window: &[(&str, String)]| {
            let own = [window, &[("pixels", TILE_PIXELS.to_string()), ("wait", "true".into())]].concat();
            asker.ask("timeline", &own).map(|slice| Tile { slice, children: Vec::new() })
        };
        let start = self.omissions.timeline_before.map(|instant| ("from", format!("{instant:019}")));
        self.tiles.push(tile(start.as_slice())?);
        let (mut waiting, mut bytes) = (VecDeque::from([0]), self.tiles[0].slice.len());
        while let Some(parent) = waiting.pop_front() {
            let SliceOutline { from_ns: from, to_ns: to, lanes } = serde_json::from_str(&self.tiles[parent].slice)?;
            if to - from <= MIN_TILE_NS || lanes.iter().all(|lane| lane.buckets.is_none()) {
                continue;
            }
            let edge = |part: i64| offset(from + ((to - from) / TILE_CHILDREN + 1).saturating_mul(part).min(to - from));
            let mut children = Vec::new();
            for part in 0..TILE_CHILDREN {
                let child = tile(&[("from", edge(part)), ("to", edge(part + 1))])?;
                bytes += child.slice.len();
                if bytes > TIMELINE_BYTES {
                    self.omissions.events = true;
                    return Ok(());
                }
                children.push(child);
            }
            let places = self.tiles.len()..self.tiles.len() + children.len();
            self.tiles[parent].children = places.clone().collect();
            waiting.extend(places.rev());
            self.tiles.extend(children);
        }
        Ok(())
    }
}

fn selectors(selection: &Selection) -> Vec<(&'static str, String)> {
    let Selection { devices, ranks, phases, tokens, ranges, include_startup } = selection;
    let phase_names = Phase::NAMES.iter().filter(|(phase, _)| phases.contains(phase)).map(|(_, name)| name);
    let devices = devices.iter().map(|index| ("device", index.to_string()));
    devices
        .chain(ranks.iter().map(|rank| ("rank", rank.to_string())))
        .chain(phase_names.map(|name| ("phase", name.to_string())))
        .chain(tokens.iter().map(|counts| ("tokens", format!("{}-{}", counts.start(), counts.end()))))
        .chain(ranges.iter().map(|range| ("range", range.clone())))
        .chain(include_startup.then(|| ("include_startup", "true".into())))
        .collect()
}

/// The diff is what `page/compare.js` begins with: the usual sides, or the two halves of one input.
fn series_and_diff(asker: &Asker, inputs: Option<[Vec<usize>; 2]>) -> Result<[(&'static str, String); 2], ApiError> {
    let series = asker.try_asking("series", &[("points", SERIES_POINTS.to_string()), ("trim", "true".into())])?;
    let listed = |side: Vec<usize>| Vec::from_iter(side.iter().map(usize::to_string)).join(",");
    let sides = match inputs.map(|sides| sides.map(listed)) {
        Some([old, new]) => vec![("old_input", old), ("new_input", new)],
        None => halves(asker, &series)?,
    };
    Ok([("diff", asker.try_asking("diff", &sides)?), ("series", series)])
}

/// The parameters of a diff between the two halves of the time in which work was launched.
fn halves(asker: &Asker, series: &str) -> Result<Vec<(&'static str, String)>, ApiError> {
    let (from, to) = match ends(&parsed(series)?["launched"]) {
        Some(span) => span,
        None => ends(&parsed(&asker.ask("overview", &[("top", "1".into())])?)?["window"]["events"]).unwrap_or_default(),
    };
    let middle = from.midpoint(to);
    let sides = [("old_from", from), ("old_to", middle), ("new_from", middle + 1), ("new_to", to + 1)];
    Ok(sides.map(|(name, instant)| (name, offset(instant))).into())
}

fn parsed(answer: &str) -> Result<Value, ApiError> {
    Ok(serde_json::from_str(answer)?)
}

fn texts<'a>(rows: &'a Value, field: &'a str) -> impl Iterator<Item = &'a str> {
    rows.as_array().into_iter().flatten().filter_map(move |row| row[field].as_str())
}

fn count(number: &Value) -> usize {
    number.as_u64().unwrap_or(0) as usize
}

fn ends(span: &Value) -> Option<(i64, i64)> {
    span["from_ns"].as_i64().zip(span["to_ns"].as_i64())
}

fn offset(instant: i64) -> String {
    format!("{instant}ns")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use capture::*;

    use super::*;

    const SECOND: u64 = 1_000_000_000;
    const BEGIN: u64 = 1_800_000_000 * SECOND;

    /// Five batches, each with one kernel in a second of its own.
    fn write_capture(root: &std::path::Path) {
        let (process, name, day) = (ProcessId(1), TextId(1), Duration::from_secs(86_400));
        let retention = Retention { raw: day, summaries: day, max_bytes: 1 << 30 };
        let (mut writer, _) = Writer::open(root, OpenMode::New, retention).unwrap();
        let traced = Process { traced: true, devices: [(0, Device::default())].into(), ..Process::default() };
        writer
            .append_definitions(&[Definition::Process(process, traced), Definition::Text(name, "gemm".into())])
            .unwrap();
        for time in (0..5).map(|second| BEGIN + second * SECOND) {
            let kernels = vec![Kernel { time, start: time, duration: 1000, ..Kernel::default() }];
            let batch = Batch { keys: vec![Key { process, name, ..Key::default() }], kernels, ..Batch::default() };
            writer.append_batch(&batch, time).unwrap();
        }
        writer.complete().unwrap();
    }

    #[test]
    fn the_timeline_of_a_large_capture_has_the_latest_events_and_the_overview_has_all() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("capture");
        write_capture(&root);
        let reporter = Reporter::of_capture(&root).unwrap();
        // The launches in the overview, the seconds in which kernels are drawn, and whether the cut is stated.
        let export = |window, most_stored_bytes| {
            let saved =
                Saved::of(&reporter, &["capture".into()], window, &Options::default(), most_stored_bytes).unwrap();
            let file = parsed(&saved.to_json()).unwrap();
            let starts = file["tiles"][0]["slice"]["lanes"][0]["events"]["start_ns"].as_array().unwrap();
            let seconds = Vec::from_iter(starts.iter().map(|start| start.as_u64().unwrap() / SECOND));
            assert_eq!(saved.omissions.timeline_before.is_some(), saved.selection.contains("timeline from"));
            (
                count(&file["answers"]["overview"]["totals"]["launches"]),
                seconds,
                saved.omissions.timeline_before.is_some(),
            )
        };
        let batch_bytes = reporter.sources()[0].event_parts()[0].stored_bytes();
        assert_eq!(export(Span::ALL, 10 * batch_bytes), (5, vec![0, 1, 2, 3, 4], false));
        assert_eq!(export(Span::ALL, batch_bytes * 3 / 2), (5, vec![3, 4], true));
        assert_eq!(export(Span { from: 0, to: BEGIN + 5 * SECOND / 2 }, batch_bytes * 3 / 2), (3, vec![1, 2], true));
        assert_eq!(export(Span { from: 0, to: BEGIN + 3 * SECOND / 2 }, batch_bytes * 3 / 2), (2, vec![0, 1], false));
    }
}
