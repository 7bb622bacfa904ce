//! What the inputs lack, and why. Every table and export that is made from them says so.

use analyze::query::{EventStream, Source, local_time};
use analyze::report::Report;
use capture::{Batch, Counter, Span};

use crate::import::HOW_TO_GET_MORE;

/// For what is made from a report.
pub fn in_report(report: &Report) -> Vec<String> {
    let notes = report.source.notes.iter().filter(|note| !note.ends_with(HOW_TO_GET_MORE)).cloned();
    lost(report.loss.records, report.loss.samples).into_iter().chain(notes).collect()
}

/// Says so if retention has taken single events of `window`.
pub fn expired(source: &Source, window: Span) -> Option<String> {
    let spikes = source.spikes();
    if !source.has_dropped_events_of(window) || spikes.iter().any(|spike| spike.covers(window)) {
        return None;
    }
    let extent = source.raw_span().map_or("at all".into(), |kept| format!("from before {}", local_time(kept.from)));
    let exception = if spikes.is_empty() { "" } else { ", except around slow steps" };
    Some(format!("{} no longer contains individual events {extent}{exception}", source.path().display()))
}

fn lost(records: u64, samples: u64) -> Option<String> {
    (records > 0 || samples > 0).then(|| format!("{records} records and {samples} samples were lost while recording"))
}

/// What the single events of one input say about those that are missing, added up slice by slice.
#[derive(Default)]
pub struct Shortfall {
    lost_records: u64,
    lost_samples: u64,
    launches: usize,
    kernels: usize,
    kernels_outside_graphs: usize,
    pub(crate) whole_graphs: usize,
    untimed: usize,
}

impl Shortfall {
    pub fn add(&mut self, events: &Batch) {
        let count = |counter, before| {
            let counts = events.counts.iter().filter(|count| count.key.counter == counter);
            counts.map(|count| count.amount).fold(before, u64::saturating_add)
        };
        self.lost_records = count(Counter::LOST_RECORDS, self.lost_records);
        self.lost_samples = count(Counter::LOST_SAMPLES, self.lost_samples);
        self.launches += events.launches.len();
        self.kernels += events.kernels.len();
        for kernel in &events.kernels {
            self.kernels_outside_graphs += usize::from(!events.keys[kernel.key as usize].site.via_graph);
            self.untimed += usize::from(kernel.start == 0);
        }
        self.untimed += events.transfers.iter().filter(|row| row.start == 0).count();
        self.whole_graphs += events.graph_runs.iter().filter(|run| run.is_estimated()).count();
    }

    /// Sentences without a full stop.
    pub fn notes(&self, stream: &EventStream) -> Vec<String> {
        let definitions = &stream.definitions;
        let noted = definitions.notes.iter().filter(|note| !note.text.ends_with(HOW_TO_GET_MORE));
        let mut notes: Vec<_> = noted.map(|note| note.text.clone()).collect();
        if stream.has_skipped() {
            notes.push("damaged parts of the capture were skipped, so events are missing".into());
        }
        if stream.has_missed_a_file() {
            notes.push("the capture dropped its oldest events while they were read, so some are missing".into());
        }
        notes.extend(lost(self.lost_records, self.lost_samples));
        if self.lost_records > 0 {
            notes.push(
                "records were dropped, so counts and totals may be too low. Keep a collector running, and leave a CPU core free for it"
                    .into(),
            );
        }
        if definitions.sessions.values().rev().skip(1).any(|session| session.ended.is_none()) {
            notes.push("a collector was killed, so up to the last two seconds are missing".into());
        }
        let has_traced_kernels = self.kernels > 0 && definitions.processes.values().all(|process| process.traced);
        if let absent @ 1.. = self.launches.saturating_sub(self.kernels_outside_graphs)
            && has_traced_kernels
        {
            notes.push(format!(
                "{absent} launches have no GPU record: the engine is still running or was killed, records were \
                 lost, or another CUPTI client took over tracing"
            ));
        }
        if let replays @ 1.. = self.whole_graphs {
            notes.push(format!(
                "{replays} graph replays were timed as a whole, so their kernels have no individual events and \
                 are excluded. `pping report` has estimates for them, and --graphs nodes records them"
            ));
        }
        if let untimed @ 1.. = self.untimed {
            notes.push(format!("{untimed} kernels and copies have no valid time, so times exclude them"));
        }
        notes
    }
}

/// The notes of several inputs, in order and without repeats.
pub fn each_once(notes: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut seen = foldhash::HashSet::default();
    notes.into_iter().filter(|note| seen.insert(note.clone())).collect()
}
