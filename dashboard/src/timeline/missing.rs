//! The times for which a timeline lacks events, and why. Without these they would pass for idle time.

use std::collections::BTreeMap;

use analyze::query::{EventPart, Source};
use capture::{Definitions, ProcessId, Session, Span};
use serde::Serialize;

use super::index::Entry;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    NoCollector,
    Unreadable,
    Expired,
    NotReadYet,
    OutsideCaptureRanges,
    LostRecords,
    UntimedLaunches,
    NotRecorded,
}

/// By process, where [`ProcessId::NONE`] stands for all.
pub type Holes = BTreeMap<(ProcessId, Cause), Vec<Span>>;

/// `entries` are the input's, in order. The spans of a cause are in no order, and may overlap.
pub fn of_input(source: &Source, entries: &[&Entry]) -> Holes {
    let mut holes = Holes::new();
    let Some(kept) = source.span() else { return holes };
    let recorded = Span::around(entries.iter().filter_map(|entry| entry.span()).chain([kept])).unwrap_or(kept);
    let mut add = |process, cause, span| holes.entry((process, cause)).or_default().push(span);
    for entry in entries {
        match (&entry.tile, &entry.problem) {
            (_, Some(_)) => add(ProcessId::NONE, Cause::Unreadable, entry.part.span()),
            (None, _) => add(ProcessId::NONE, Cause::NotReadYet, entry.part.span()),
            (Some(tile), _) => tile.context.blind.iter().for_each(|&(process, cause, span)| add(process, cause, span)),
        }
    }
    let (parts, definitions) = (source.event_parts(), source.definitions());
    let mut add = |cause, span| add(ProcessId::NONE, cause, span);
    add(Cause::NotRecorded, Span { from: 0, to: recorded.from });
    add(Cause::NotRecorded, Span { from: recorded.to, to: u64::MAX });
    if definitions.imported_from().is_none() {
        absent_parts(source, &parts, kept).into_iter().for_each(|(cause, span)| add(cause, span));
        outages(definitions, &parts).for_each(|span| add(Cause::NoCollector, span));
        outside_capture_ranges(definitions, recorded)
            .into_iter()
            .for_each(|span| add(Cause::OutsideCaptureRanges, span));
    }
    holes
}

/// Batches are numbered without gaps. Retention takes the oldest, apart from those around slow steps; damage takes any.
fn absent_parts(source: &Source, parts: &[EventPart], kept: Span) -> Vec<(Cause, Span)> {
    let is_damaged = !source.skipped().is_empty();
    let retained = source.definitions().sessions.values().filter_map(|own| own.settings.get("retain_seconds"));
    let retained_ns =
        retained.filter_map(|text| text.parse::<u64>().ok()).min().unwrap_or(0).saturating_mul(1_000_000_000);
    let has_expired = |time: u64| {
        time.saturating_add(retained_ns / 2) <= kept.to && source.raw_span().is_none_or(|recent| time <= recent.from)
    };
    let cause = |time| if is_damaged && !has_expired(time) { Cause::Unreadable } else { Cause::Expired };
    let (mut found, mut number, mut reach) = (Vec::new(), 0_u64, kept.from);
    for part in parts {
        let Span { from, to } = part.span();
        if part.number() != number.wrapping_add(1) {
            found.push((cause(from), Span { from: reach.min(from), to: from }));
        }
        (number, reach) = (part.number(), reach.max(to));
    }
    found.extend((reach < kept.to).then(|| (cause(kept.to), Span { from: reach, to: kept.to })));
    found
}

/// A collector that was killed does not say when it ended, so its last stored events stand for that.
fn outages<'a>(definitions: &'a Definitions, parts: &'a [EventPart]) -> impl Iterator<Item = Span> {
    let sessions = definitions.sessions.values();
    sessions.clone().zip(sessions.skip(1)).filter_map(|(earlier, later)| {
        let last_stored = || parts.iter().map(|part| part.span().to).filter(|&to| to < later.started).max();
        let from = earlier.ended.or_else(last_stored)?.max(earlier.started);
        (from < later.started).then_some(Span { from, to: later.started })
    })
}

fn outside_capture_ranges(definitions: &Definitions, recorded: Span) -> Vec<Span> {
    if !definitions.sessions.values().all(|session| session.settings.contains_key(Session::ONLY_CAPTURE_RANGES)) {
        return Vec::new();
    }
    let ranges = definitions.capture_ranges.values();
    let ranges = ranges.map(|range| Span { from: range.from, to: range.to.unwrap_or(u64::MAX) });
    let mut reach = recorded.from;
    let fences = Span::merged(ranges.collect()).into_iter().chain([Span { from: recorded.to, to: recorded.to }]);
    let between = fences.map(|fence| Span { from: std::mem::replace(&mut reach, fence.to), to: fence.from });
    between.filter(|span| span.from < span.to).collect()
}
