//! Notes on what a report cannot know.

use std::collections::BTreeSet;

use crate::report::{Report, SourceKind, UnknownCause};
use crate::units::duration;

/// A smaller share of the wall time changes no conclusion.
const NOTABLE_SHARE: f64 = 0.01;

pub fn notes(report: &Report) -> Vec<String> {
    let unknown = report.timeline.iter().flat_map(|timeline| {
        let notable = timeline.unknown_causes.iter().filter(|row| timeline.time.share(row.time_ns) >= NOTABLE_SHARE);
        notable
            .map(|row| format!("{} of the GPU's time is unknown, because {}", duration(row.time_ns), reason(row.cause)))
    });
    unknown.chain(absent_ranks(report)).collect()
}

fn reason(cause: UnknownCause) -> &'static str {
    match cause {
        UnknownCause::NoCollector => "no collector was running at that time",
        UnknownCause::LostRecords => "records from that time were lost",
        UnknownCause::UntimedLaunches => "launches without a timed record may have run at that time",
        UnknownCause::OutsideWindow => "work that was launched outside the time window may have run at that time",
        UnknownCause::BeforeTrace => {
            "a stream's first kernel was queued while no work in the file was running. It probably waited for \
             work that was launched before the trace began"
        }
    }
}

/// Each rank writes a file of its own, and often only some are given.
fn absent_ranks(report: &Report) -> Option<String> {
    let size = report.processes.iter().filter_map(|process| process.world_size).max()?;
    let present = BTreeSet::from_iter(report.processes.iter().filter_map(|process| process.rank)).len();
    (report.source.kind == SourceKind::Import && (1..size as usize).contains(&present))
        .then(|| format!("the inputs contain {present} of the {size} ranks, and a missing rank may be the slowest"))
}
