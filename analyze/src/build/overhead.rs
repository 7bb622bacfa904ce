//! What profiling cost the engine.

use capture::{Counter, ProcessId};
use foldhash::HashMap;

use super::{Input, notes};
use crate::report::Overhead;

pub fn measured(inputs: &[Input]) -> Overhead {
    let counts = || {
        let each = |(index, input): (usize, _)| {
            counts_of(input).map(move |(process, counter, amount)| ((index, process), counter, amount))
        };
        inputs.iter().enumerate().flat_map(each)
    };
    let total = |wanted| {
        counts().filter(|&(_, counter, _)| counter == wanted).map(|(.., amount)| amount).fold(0, u64::saturating_add)
    };
    let (mut costs, mut working) = (HashMap::default(), HashMap::default());
    for (process, counter, amount) in counts().filter(|(_, counter, _)| Counter::COST.contains(counter)) {
        capture::add_up(if counter == Counter::WORKING_NS { &mut working } else { &mut costs }, [(process, amount)]);
    }
    let shares = working.iter().filter(|(_, time)| **time > 0);
    let shares =
        shares.map(|(process, &time)| (costs.get(process).copied().unwrap_or(0) as f64 / time as f64).min(1.0));
    let share = shares.reduce(f64::max);
    let has_timed_drains = inputs.iter().any(|input| notes::drain_interval(input).is_some());
    let dropped = [Counter::TORN_HOST_SAMPLES, Counter::LOST_HOST_SAMPLES].map(total);
    let samples_host = dropped != [0; 2] || inputs.iter().any(|input| !input.selected.summary.host.is_empty());
    let is_recorded = inputs.iter().any(|input| input.definitions.imported_from().is_none());
    Overhead {
        drains: has_timed_drains.then(|| total(Counter::DRAINS)),
        drain_ns: has_timed_drains.then(|| total(Counter::DRAIN_NS)),
        pause_ns: has_timed_drains.then(|| total(Counter::PAUSE_NS)),
        engine_wait_ns: is_recorded.then(|| total(Counter::ENGINE_WAIT_NS)),
        callback_ns: share.map(|_| total(Counter::CALLBACK_NS)),
        graph_launch_ns: share.map(|_| total(Counter::GRAPH_LAUNCH_NS)),
        share,
        torn_host_samples: samples_host.then_some(dropped[0]),
        lost_host_samples: samples_host.then_some(dropped[1]),
    }
}

fn counts_of<'a>(input: &'a Input) -> impl Iterator<Item = (ProcessId, Counter, u64)> + use<'a> {
    input.selected.summary.counts.iter().map(|(key, amount)| (key.process, key.counter, *amount))
}
