//! Finds a step by its number, for the selectors that name one.

use std::collections::BTreeMap;

use capture::{Span, Step};

use super::clock::StepName;
use super::{QueryError, Reporter};

/// The ranks of an engine store a step within this time of each other.
const RANK_SPREAD_NS: u64 = 10_000_000_000;

/// The latest step of this name on each of `ranks`, or on every rank if that is empty. Never an empty list.
pub fn find(inputs: &Reporter, name: StepName, ranks: &[u32]) -> Result<Vec<Step>, QueryError> {
    let is_wanted = |rank: Option<u32>| match name.rank {
        Some(_) => rank == name.rank,
        None => ranks.is_empty() || rank.is_some_and(|rank| ranks.contains(&rank)),
    };
    let mut latest = BTreeMap::<Option<u32>, Step>::new();
    for source in inputs.sources() {
        let mut found_at = 0;
        for part in source.event_parts().iter().rev() {
            if part.span().to.saturating_add(RANK_SPREAD_NS) < found_at {
                break;
            }
            for step in part.read_steps()?.iter().filter(|step| step.number == name.number && step.time != 0) {
                let rank = source.definitions().processes.get(&step.process).and_then(|process| process.rank);
                if is_wanted(rank) && latest.get(&rank).is_none_or(|known| known.time < step.time) {
                    found_at = found_at.max(step.time);
                    latest.insert(rank, *step);
                }
            }
        }
    }
    if latest.is_empty() {
        return Err(QueryError::NoSuchStep(name.number));
    }
    Ok(latest.into_values().collect())
}

/// The time in which the host launched the step's work. The next step may begin at the instant at which this one ends.
pub fn on_host(step: &Step) -> Span {
    let to = if step.is_unfinished { u64::MAX } else { step.end.saturating_sub(1).max(step.time) };
    Span { from: step.time, to }
}

/// The time until the GPU had also run that work.
pub fn on_host_and_gpu(step: &Step) -> Span {
    let host = on_host(step);
    let from = if step.from == 0 { host.from } else { host.from.min(step.from) };
    Span { from, to: host.to.max(step.from.saturating_add(step.wall)) }
}
