//! What is kept of an input's events to explain its requests. Kernels are too many, so each step keeps only their sums.

use std::sync::Arc;

use analyze::query::EventStream;
use capture::*;
use foldhash::{HashMap, HashSet};
use names::Rules;
use sorting::SortRows;

use crate::gpu::ClassTimes;

/// Its size grows with steps and requests, and not with kernels.
pub struct EngineEvents {
    pub(crate) stream: EventStream,
    pub(crate) definitions: Arc<Definitions>,
    pub(crate) rules: Rules,
    /// The time of the last event of any kind.
    pub end: u64,
    pub(crate) steps: Vec<Step>,
    pub(crate) request_ids: Vec<String>,
    pub(crate) request_events: Vec<RequestEvent>,
    /// By process and step number.
    pub(crate) rosters: HashMap<(ProcessId, u32), Roster>,
    /// The counts that tell of lost records.
    pub(crate) losses: Vec<Count>,
    /// For each collector's start, the time of the last reading of a GPU before it.
    pub(crate) last_readings: HashMap<u64, u64>,
    pub(crate) class_times: ClassTimes,
    /// For each process, in order of time.
    pub(crate) host_samples: HashMap<ProcessId, Vec<HostSample>>,
    /// The kernels, each with the stacks that launched it.
    pub(crate) launches: HashSet<(TextId, StackId)>,
}

/// The requests that one step served, and when the engine named them.
pub(crate) struct Roster {
    pub time: u64,
    pub served: Vec<ServedRequest>,
}

/// A [`Served`] without what all requests of its step share.
#[derive(Clone, Copy)]
pub(crate) struct ServedRequest {
    /// A position in the input's request ids.
    pub request: u32,
    pub prefill_tokens: u32,
    pub decode_tokens: u32,
}

impl EngineEvents {
    /// Reads each stream once.
    pub fn read(streams: &[EventStream], rules: &Rules) -> Result<Vec<Self>, CaptureError> {
        streams.iter().map(|stream| Self::read_one(stream, rules)).collect()
    }

    fn read_one(stream: &EventStream, rules: &Rules) -> Result<Self, CaptureError> {
        let mut kept = Self {
            stream: stream.clone(),
            definitions: stream.definitions.clone(),
            rules: rules.clone(),
            end: 0,
            steps: Vec::new(),
            request_ids: Vec::new(),
            request_events: Vec::new(),
            rosters: HashMap::default(),
            losses: Vec::new(),
            last_readings: HashMap::default(),
            class_times: ClassTimes::default(),
            host_samples: HashMap::default(),
            launches: HashSet::default(),
        };
        let mut positions = HashMap::default();
        for batch in stream.batches(Span::ALL) {
            kept.add(&*batch?, &mut positions);
        }
        kept.host_samples.values_mut().for_each(|samples| samples.sort_rows_by_key(|sample| sample.time));
        Ok(kept)
    }

    /// The times of which events may be missing. They may overlap.
    pub fn blackouts(&self) -> impl Iterator<Item = Span> {
        crate::blackouts::of(self).into_iter().map(|blackout| Span { from: blackout.from, to: blackout.to })
    }

    fn add(&mut self, batch: &Batch, positions: &mut HashMap<String, u32>) {
        self.end = self.end.max(batch.span().map_or(0, |span| span.to));
        let position = |id: &String| {
            *positions.entry(id.clone()).or_insert_with(|| {
                self.request_ids.push(id.clone());
                self.request_ids.len() as u32 - 1
            })
        };
        let ids: Vec<_> = batch.request_ids.iter().map(position).collect();
        let renumbered = |event: &RequestEvent| RequestEvent { request: ids[event.request as usize], ..*event };
        self.request_events.extend(batch.request_events.iter().map(renumbered));
        for rows in batch.served.chunk_by(|a, b| (a.process, a.step) == (b.process, b.step)) {
            let Served { process, step, time, .. } = rows[0];
            let roster = self.rosters.entry((process, step)).or_insert(Roster { time, served: Vec::new() });
            roster.served.extend(rows.iter().map(|&Served { request, prefill_tokens, decode_tokens, .. }| {
                ServedRequest { request: ids[request as usize], prefill_tokens, decode_tokens }
            }));
        }
        self.steps.extend(&batch.steps);
        batch.host_samples.iter().for_each(|row| self.host_samples.entry(row.key.process).or_default().push(*row));
        self.launches.extend(batch.keys.iter().map(|key| (key.name, key.site.stack)));
        self.losses.extend(batch.counts.iter().filter(|count| count.blind_span().is_some()));
        for session in self.definitions.sessions.values().skip(1) {
            let earlier = batch.readings.iter().map(|row| row.time).filter(|&time| time < session.started);
            let known = self.last_readings.get(&session.started).copied();
            self.last_readings.extend(earlier.chain(known).max().map(|time| (session.started, time)));
        }
        self.class_times.add(batch, &self.definitions, &self.rules);
    }
}
