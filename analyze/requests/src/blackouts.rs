//! The times of which a capture may lack events. A request whose next milestone is missing may have reached it then.

use capture::{Count, LOSS_DELAY_NS, Span};
use sorting::SortRows;

use crate::EngineEvents;

#[derive(Clone, Copy)]
pub(crate) struct Blackout {
    pub from: u64,
    pub to: u64,
    pub reason: &'static str,
}

/// In order of their beginnings.
pub(crate) fn of(EngineEvents { definitions, losses, last_readings, .. }: &EngineEvents) -> Vec<Blackout> {
    let sessions = || definitions.sessions.values();
    let restarts = sessions().zip(sessions().skip(1)).map(|(earlier, later)| {
        // A killed collector does not say when it ended. The engine's events cannot tell, since the next collector takes
        // over those that wait in the ring. But the readings of the GPUs are its own.
        let from = earlier.ended.or_else(|| Some(last_readings.get(&later.started)?.saturating_sub(LOSS_DELAY_NS)));
        Blackout { from: from.unwrap_or(earlier.started), to: later.started, reason: "the collector was restarted" }
    });
    let spans = Span::merged(losses.iter().filter_map(Count::blind_span).collect());
    let mut all: Vec<_> = restarts.collect();
    let loss = |Span { from, to }| {
        let restart = all.iter().find(|restart| restart.from <= to && from <= restart.to);
        Blackout { from, to, reason: restart.map_or("records were lost", |restart| restart.reason) }
    };
    all.extend(spans.into_iter().map(loss).collect::<Vec<_>>());
    all.sort_rows_by_key(|blackout| blackout.from);
    all
}
