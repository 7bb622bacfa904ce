//! Whether the inputs belong together. People also pass a run from before a change and one from after it.

use capture::{Process, Span};
use foldhash::HashSet;
use sorting::SortRows;

use super::Input;

/// The clocks of two hosts, and the stages of one profile, are closer to each other than this.
const LONGEST_PAUSE_NS: u64 = 600_000_000_000;

/// A new run begins after a long pause, or after any pause if another process then has a place that was already seen.
/// Files without a date share no clock, so they cannot be judged.
pub fn count(inputs: &[Input]) -> usize {
    let spans = inputs.iter().filter_map(|input| Some((input.span?, input.definitions)));
    let mut in_order = Vec::from_iter(spans.filter(|(span, _)| capture::is_dated(span.from)));
    in_order.sort_rows_by_key(|(span, _)| span.from);
    let (mut runs, mut end, mut places, mut pids) = (1, None::<u64>, HashSet::default(), HashSet::default());
    for (Span { from, to }, definitions) in in_order {
        let processes = || definitions.processes.values();
        let is_restarted = processes().filter_map(place).any(|place| places.contains(&place))
            && !processes().any(|process| pids.contains(&(&process.host, process.pid)));
        let pause = end.map_or(0, |end| from.saturating_sub(end));
        if pause > LONGEST_PAUSE_NS || pause > 0 && is_restarted {
            runs += 1;
            places.clear();
            pids.clear();
        }
        places.extend(processes().filter_map(place));
        pids.extend(processes().map(|process| (&process.host, process.pid)));
        end = end.max(Some(to));
    }
    runs
}

/// Its host, its rank and its first GPU. Replicas differ in one of them.
fn place(process: &Process) -> Option<(&str, Option<u32>, u32, Option<&str>)> {
    let (&ordinal, device) = process.devices.first_key_value()?;
    Some((&process.host, process.rank, ordinal, device.uuid.as_deref()))
}
