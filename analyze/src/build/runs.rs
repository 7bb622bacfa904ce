//! Whether the inputs belong together. People also pass a run from before a change and one from after it.

use capture::Span;
use foldhash::HashSet;
use sorting::SortRows;

use super::Input;

/// The clocks of two hosts, and the stages of one profile, are closer to each other than this.
const LONGEST_PAUSE_NS: u64 = 600_000_000_000;

/// A new run begins after a long pause, or after any pause if another process then has a rank that was already seen.
pub fn count(inputs: &[Input]) -> usize {
    let mut in_order = Vec::from_iter(inputs.iter().filter_map(|input| Some((input.span?, input.definitions))));
    in_order.sort_rows_by_key(|(span, _)| span.from);
    let (mut runs, mut end, mut ranks, mut seen) = (1, None::<u64>, HashSet::default(), HashSet::default());
    for (Span { from, to }, definitions) in in_order {
        let processes = || definitions.processes.values();
        let is_restarted = processes().any(|process| ranks.contains(&process.rank))
            && !processes().any(|process| seen.contains(&(&process.host, process.pid)));
        let pause = end.map_or(0, |end| from.saturating_sub(end));
        if pause > LONGEST_PAUSE_NS || pause > 0 && is_restarted {
            runs += 1;
            ranks.clear();
            seen.clear();
        }
        ranks.extend(processes().map(|process| process.rank));
        seen.extend(processes().map(|process| (&process.host, process.pid)));
        end = end.max(Some(to));
    }
    runs
}
