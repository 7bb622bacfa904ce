//! Which parts of the step budget a change of the mean step comes from.

use std::collections::BTreeMap;

use sorting::SortRows;

use super::document::PartChange;
use crate::report::{BudgetKind, IDLE, StepGroup};

/// Each pair is the two sides' steps of one class, with its weight. The largest difference comes first.
pub fn changes<'a>(pairs: impl Iterator<Item = (f64, [&'a StepGroup; 2])>) -> Vec<PartChange> {
    let (mut parts, mut weights) = (BTreeMap::<(&str, BudgetKind), (Option<&str>, [f64; 2])>::new(), 0.0);
    for (weight, sides) in pairs.filter(|(_, sides)| sides.iter().all(|side| side.timed_steps > 0)) {
        weights += weight;
        for (side, part) in (0..2).flat_map(|side| sides[side].budget.iter().map(move |part| (side, part))) {
            // One side may lack the single events that give idle time its causes.
            let name = if part.kind == BudgetKind::Idle { IDLE } else { &part.name };
            let (_, times) = parts.entry((name, part.kind)).or_insert((part.class.as_deref(), [0.0; 2]));
            times[side] += weight * part.time_ns as f64;
        }
    }
    let row = |name: String, kind, times: [f64; 2]| {
        let [old_ns, new_ns] = times.map(|time| time / weights);
        PartChange { name, kind, old_ns, new_ns, delta_ns: new_ns - old_ns }
    };
    // The same work has another name if its kernel was replaced, or if only one side has stacks or shapes.
    let (mut rows, mut unpaired) = (Vec::new(), BTreeMap::<_, [Vec<(&str, f64)>; 2]>::new());
    for ((name, kind), (class, times)) in parts {
        match class.zip(times.iter().position(|&time| time == 0.0)) {
            Some((class, absent)) => {
                unpaired.entry((class, kind)).or_default()[1 - absent].push((name, times[1 - absent]))
            }
            None => rows.push(row(name.into(), kind, times)),
        }
    }
    for ((class, kind), sides) in unpaired {
        let sums = sides.each_ref().map(|side| side.iter().map(|(_, time)| time).sum());
        match (&sides[0][..], &sides[1][..]) {
            (gone, []) => rows.extend(gone.iter().map(|&(name, time)| row(name.into(), kind, [time, 0.0]))),
            ([], new) => rows.extend(new.iter().map(|&(name, time)| row(name.into(), kind, [0.0, time]))),
            ([(old, _)], [(new, _)]) => rows.push(row(format!("{old} -> {new}"), kind, sums)),
            _ => rows.push(row(format!("{class} parts whose names differ"), kind, sums)),
        }
    }
    rows.sort_rows_by(|a, b| b.delta_ns.abs().total_cmp(&a.delta_ns.abs()));
    rows
}
