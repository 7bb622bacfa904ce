//! The values of `--capture-range`, `--capture-range-end` and `--steps`.

use std::ops::RangeInclusive;

use collector::Trigger;
use sorting::SortRows;

/// `None` for any number.
#[derive(Clone, Copy)]
pub struct Repeats(pub Option<u32>);

/// In order, and apart.
#[derive(Clone)]
pub struct StepList(pub Vec<RangeInclusive<u32>>);

pub fn parse_trigger(text: &str) -> Result<Trigger, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "none" => Ok(Trigger::None),
        "cudaprofilerapi" => Ok(Trigger::ProfilerApi),
        "manual" => Ok(Trigger::Manual),
        _ => Err("use none, cudaProfilerApi or manual"),
    }
}

pub fn parse_repeats(text: &str) -> Result<Repeats, &'static str> {
    match text.trim().to_ascii_lowercase().as_str() {
        "stop" => Ok(Repeats(Some(1))),
        "repeat" => Ok(Repeats(None)),
        other => {
            let count = other.strip_prefix("repeat:").and_then(|count| count.parse().ok()).filter(|&count| count > 0);
            count.map(|count| Repeats(Some(count))).ok_or("use stop, repeat, or repeat:N with N of 1 or more")
        }
    }
}

/// Stretches that overlap become one range.
pub fn parse_steps(text: &str) -> Result<StepList, &'static str> {
    if text.trim().eq_ignore_ascii_case("all") {
        return Ok(StepList(Vec::new()));
    }
    let items = text.trim().strip_suffix(',').unwrap_or(text).split(',');
    let mut steps = items.map(analyze::query::parse_counts).collect::<Result<Vec<_>, _>>()?;
    steps.sort_rows_by_key(|steps| *steps.start());
    steps.dedup_by(|next, kept| {
        let overlaps = next.start() <= kept.end();
        if overlaps {
            *kept = *kept.start()..=*kept.end().max(next.end());
        }
        overlaps
    });
    Ok(StepList(steps))
}
