//! The engine's requests, a page at a time, and one request's story.

use std::cmp::Ordering;
use std::sync::Arc;

use analyze::query::{EventStream, Reporter};
use capture::Span;
use requests::{EngineEvents, Engines};
use serde_json::{Value, json};
use sorting::SortRows;

use crate::parameters::Subject;
use crate::{Api, ApiError};

/// The batches of about four million events, which take under half a second to read.
const MOST_BYTES: u64 = 50 << 20;
const ONLY_THE_LATEST: &str =
    "Only the latest events were read, about 4 million. Choose an earlier window for earlier requests.";
const INSTANTS: [&str; 7] = ["arrived", "scheduled", "first_token", "ended", "seen_from", "time", "from"];
const BINS: usize = 30;

#[derive(clap::Args)]
pub struct ListRequest {
    #[arg(long)]
    sort: Option<String>,
    #[arg(long, default_value = "desc", value_parser = ["asc", "desc"])]
    order: String,
    /// Sort a row whose figure is unknown by the least that the figure can be.
    #[arg(long)]
    bounds: bool,
    /// Only the requests without a whole latency: those that are unfinished, aborted or cut.
    #[arg(long)]
    incomplete: bool,
    #[arg(long)]
    id: Option<String>,
    #[arg(long, default_value_t = 0)]
    offset: usize,
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: u16,
    #[command(flatten)]
    subject: Subject,
}

#[derive(clap::Args)]
pub struct StoryRequest {
    #[arg(long)]
    id: String,
    #[command(flatten)]
    subject: Subject,
}

/// What the two routes share.
pub struct Known {
    events: Vec<EngineEvents>,
    is_all: bool,
    rows: Vec<Value>,
    /// The rest of the overview.
    totals: Value,
}

fn known(api: &Api, subject: &Subject) -> Result<Arc<Known>, ApiError> {
    let read = |reporter: &mut Reporter| {
        let (streams, is_all) = reporter.latest_events(subject.window(reporter)?, &subject.selection(), MOST_BYTES)?;
        let events = EngineEvents::read(&streams, &api.options.rules)?;
        // The cache may keep them for days, in which retention must be able to free the disk.
        streams.iter().for_each(EventStream::close_files);
        let mut overview = Engines::new(&events).overview();
        overview.notes.extend((!is_all).then(|| ONLY_THE_LATEST.into()));
        let recorded = Recorded::of(&events);
        let row = |request: requests::Request| {
            let mut row = serde_json::to_value(&request)?;
            row["at_least"] = recorded.lower_bounds(&request, &row["causes_ns"]);
            Ok::<_, ApiError>(row)
        };
        let rows = overview.requests.drain(..).map(row).collect::<Result<_, _>>()?;
        Ok(Known { events, is_all, rows, totals: serde_json::to_value(overview)? })
    };
    api.cached(|caches| &mut caches.requests, subject, (), read)
}

/// For how long the events would have shown the end of a request.
struct Recorded {
    end: u64,
    /// The times in which an end may have been lost, in order and apart.
    holes: Vec<Span>,
}

impl Recorded {
    fn of(inputs: &[EngineEvents]) -> Self {
        let end = inputs.iter().map(|input| input.end).max().unwrap_or(0);
        Self { end, holes: Span::merged(inputs.iter().flat_map(EngineEvents::blackouts).collect()) }
    }

    /// The least that the unknown latencies can be. A stuck request has no events, so it counts until the recording ends.
    fn lower_bounds(&self, request: &requests::Request, causes: &Value) -> Value {
        let last_seen = request.seen_from.saturating_add(request.seen_ns);
        let next_hole = self.holes.get(self.holes.partition_point(|hole| hole.to < last_seen));
        let alive_until = match request.ended {
            Some(_) => last_seen,
            None => next_hole.map_or(self.end, |hole| hole.from.min(self.end)).max(last_seen),
        };
        let waited = causes["queued"].as_u64().filter(|&time| time > 0 && request.scheduled.is_none());
        let bound = |known: Option<u64>, least: Option<u64>| least.filter(|_| known.is_none());
        json!({
            "total_ns": bound(request.total_ns, Some(alive_until - request.seen_from)),
            "queue_ns": bound(request.queue_ns, waited),
            "ttft_ns": bound(request.ttft_ns, request.queue_ns.or(waited)),
        })
    }
}

fn id(row: &Value) -> &str {
    row["id"].as_str().unwrap_or_default()
}

pub fn list(api: &Api, request: ListRequest) -> Result<Vec<u8>, ApiError> {
    let known = known(api, &request.subject)?;
    let wanted = request.id.unwrap_or_default();
    let mut rows: Vec<_> = known.rows.iter().filter(|row| id(row).contains(&wanted)).collect();
    let is_incomplete = |row: &Value| row["total_ns"].is_null();
    let incomplete = rows.iter().filter(|row| is_incomplete(row)).count();
    rows.retain(|row| !request.incomplete || is_incomplete(row));
    let field = request.sort.as_deref().unwrap_or("seen_from");
    if let Some(row) = known.rows.first().and_then(Value::as_object).filter(|row| !row.contains_key(field)) {
        let fields = row.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        return Err(ApiError::BadRequest(format!("a request has no {field:?} to sort by; it has {fields}")));
    }
    rows.sort_rows_by(|a, b| {
        let [a, b] = [a, b].map(|row| match &row[field] {
            Value::Null if request.bounds => &row["at_least"][field],
            known => known,
        });
        compare(a, b, request.order == "asc")
    });

    let mut document = known.totals.clone();
    document["total"] = rows.len().into();
    document["incomplete"] = incomplete.into();
    document["offset"] = request.offset.into();
    document["histogram"] = histogram(&rows.iter().filter_map(|row| row["total_ns"].as_u64()).collect::<Vec<_>>());
    document["requests"] = rows.into_iter().skip(request.offset).take(request.limit.into()).cloned().collect();
    api.origin.answer_with(document, &INSTANTS)
}

/// What is unknown comes last either way.
fn compare(a: &Value, b: &Value, is_ascending: bool) -> Ordering {
    let order = (a.as_u64(), a.as_str(), a.as_bool()).cmp(&(b.as_u64(), b.as_str(), b.as_bool()));
    a.is_null().cmp(&b.is_null()).then(if is_ascending { order } else { order.reverse() })
}

/// Each bin ends at the same multiple of its beginning, since latencies span orders of magnitude.
fn histogram(latencies: &[u64]) -> Value {
    let Some((&least, &most)) = latencies.iter().min().zip(latencies.iter().max()) else { return json!([]) };
    let (low, bins) = (least.max(1) as f64, BINS.min(latencies.len()));
    let edge = |bin: usize| ((low * (most as f64 / low).powf(bin as f64 / bins as f64)) as u64).clamp(least, most);
    let mut lows: Vec<_> = [least].into_iter().chain((1..bins).map(edge)).collect();
    lows.dedup();
    let mut counts = vec![0; lows.len()];
    latencies.iter().for_each(|latency| counts[lows.partition_point(|low| low <= latency) - 1] += 1);
    let bin = |(at, count)| json!({"low_ns": lows[at], "high_ns": lows.get(at + 1).unwrap_or(&most), "count": count});
    counts.into_iter().enumerate().map(bin).collect()
}

pub fn story(api: &Api, StoryRequest { id, subject }: StoryRequest) -> Result<Vec<u8>, ApiError> {
    known(api, &subject)?.find(&id)?;
    with_stories(api, &subject, |story| story(&id))
}

/// Gives `work` a function from a request's id to its story. The events are indexed once for all stories.
pub fn with_stories<T>(
    api: &Api,
    subject: &Subject,
    work: impl FnOnce(&dyn Fn(&str) -> Result<Vec<u8>, ApiError>) -> Result<T, ApiError>,
) -> Result<T, ApiError> {
    let known = known(api, subject)?;
    let engines = Engines::new(&known.events);
    work(&|id| {
        let index = known.find(id)?;
        let mut story = serde_json::to_value(engines.story(index)?)?;
        story["request"]["at_least"] = known.rows[index]["at_least"].clone();
        api.origin.answer_with(json!({"request": story}), &INSTANTS)
    })
}

impl Known {
    fn find(&self, wanted: &str) -> Result<usize, ApiError> {
        match requests::find(self.rows.iter().map(id), wanted)[..] {
            [index] => Ok(index),
            [] => {
                let fix = if self.is_all { "/api/v1/requests lists them." } else { ONLY_THE_LATEST };
                Err(ApiError::NotFound(format!("there is no request {wanted:?} in this selection. {fix}")))
            }
            ref several => {
                let (count, first) = (several.len(), id(&self.rows[several[0]]));
                Err(ApiError::BadRequest(format!("{wanted:?} fits {count} requests. Give a whole id, as {first:?}")))
            }
        }
    }
}
