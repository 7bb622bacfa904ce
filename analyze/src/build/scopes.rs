//! Kernels added up by what the engine was doing: starting up, between steps, in an annotated or a capture range.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use capture::{GraphId, Part, Phase, RangeId};
use foldhash::HashMap;
use sorting::SortRows;

use super::Input;
use crate::launches::{Counted, counted_launches};
use crate::report::*;
use crate::selection::{Filter, Selection, touches};

impl Work {
    fn add(&mut self, other: Self) {
        self.launches = self.launches.saturating_add(other.launches);
        self.time_ns = self.time_ns.into_iter().chain(other.time_ns).reduce(u64::saturating_add);
        self.own_time_ns = self.own_time_ns.into_iter().chain(other.own_time_ns).reduce(u64::saturating_add);
        self.time_estimated |= other.time_estimated;
    }

    fn of((_, launches, tally): &Counted) -> Self {
        let if_timed = |total| (tally.durations.count > 0).then_some(total);
        Self {
            launches: *launches,
            time_ns: if_timed(tally.durations.total),
            own_time_ns: if_timed(tally.own.total),
            time_estimated: tally.estimated > 0,
        }
    }

    fn sum(parts: impl Iterator<Item = Self>) -> Option<Self> {
        parts.reduce(|mut sum, part| {
            sum.add(part);
            sum
        })
    }
}

/// Before the summaries are cut to the selection.
pub fn startup(inputs: &[Input], filters: &[Filter]) -> Option<Work> {
    let counted = inputs.iter().zip(filters).flat_map(|(input, filter)| {
        counted_launches(input, |key| filter.is_startup(key.process, key.device, key.scope))
    });
    Work::sum(counted.map(|row| Work::of(&row)))
}

pub fn between(counted: &[Vec<Counted>]) -> Option<Work> {
    Work::sum(counted.iter().flatten().filter(|(key, ..)| key.scope.phase == Phase::BETWEEN).map(Work::of))
}

pub fn whole_graphs(inputs: &[Input], filters: &[Filter]) -> Option<Work> {
    let runs = inputs.iter().zip(filters).flat_map(|(Input { events, .. }, filter)| {
        let mut stretches = HashMap::default();
        events.graph_runs.iter().filter(|run| run.definition == GraphId::NONE).filter(move |run| {
            let selected = stretches.entry(run.process).or_insert_with(|| filter.stretches(events, run.process));
            filter.keeps_device(run.process, run.device) && touches(selected, run.time, run.time)
        })
    });
    Work::sum(runs.map(|run| Work {
        launches: 1,
        time_ns: Some(run.duration),
        own_time_ns: Some(run.duration),
        time_estimated: false,
    }))
}

pub fn capture_ranges(inputs: &[Input], filters: &[Filter], counted: &[Vec<Counted>]) -> Vec<CaptureRange> {
    let mut rows = BTreeMap::<u32, CaptureRange>::new();
    for (&number, range) in inputs.iter().flat_map(|input| &input.definitions.capture_ranges) {
        let (opened_by, from_ns, to_ns) = (range.opened_by.clone(), range.from, range.to);
        let row =
            rows.entry(number).or_insert(CaptureRange { number, opened_by, from_ns, to_ns, work: Work::default() });
        (row.from_ns, row.to_ns) = (row.from_ns.min(from_ns), row.to_ns.zip(to_ns).map(|(a, b)| a.max(b)));
    }
    for kernel in counted.iter().flatten() {
        rows.entry(kernel.0.scope.part.0).and_modify(|row| row.work.add(Work::of(kernel)));
    }
    rows.into_values().filter(|row| filters.iter().all(|filter| filter.keeps_part(Part(row.number)))).collect()
}

/// Ranges that read the same, with those around them, are one in any process or input.
pub fn annotated_ranges(inputs: &[Input], counted: &[Vec<Counted>], totals: &Totals) -> Vec<AnnotatedRange> {
    let mut by_path = BTreeMap::<Vec<(Option<&str>, &str)>, Work>::new();
    for (Input { definitions, .. }, counted) in inputs.iter().zip(counted) {
        let mut innermost = HashMap::<RangeId, Work>::default();
        counted.iter().for_each(|kernel| innermost.entry(kernel.0.scope.range).or_default().add(Work::of(kernel)));
        let mut inclusive = HashMap::<RangeId, Work>::default();
        for (range, work) in innermost {
            definitions.ranges_around(range).for_each(|(id, _)| inclusive.entry(id).or_default().add(work));
        }
        for (range, work) in inclusive {
            let words = |(_, path): (_, &capture::RangePath)| {
                (definitions.text(path.domain), definitions.text(path.name).unwrap_or_default())
            };
            by_path.entry(definitions.ranges_around(range).map(words).collect()).or_default().add(work);
        }
    }
    let row = |(path, work): (Vec<(Option<&str>, &str)>, Work)| AnnotatedRange {
        name: path[0].1.to_owned(),
        domain: path[0].0.map(str::to_owned),
        within: path[1..].iter().rev().map(|(_, name)| (*name).to_owned()).collect(),
        work,
        own_time_ns: work.own_time_ns,
        share: totals.share_of(work.own_time_ns, None),
    };
    let mut rows: Vec<_> = by_path.into_iter().map(row).collect();
    rows.sort_rows_by_key(|row| (Reverse((row.work.own_time_ns, row.work.launches)), row.within.len()));
    rows
}

/// Why `--phase` or `--tokens` selects nothing, if it is because of the steps that there are.
pub fn unmatched_selection(inputs: &[Input], Selection { phases, tokens, .. }: &Selection) -> Option<String> {
    let scopes = || inputs.iter().flat_map(|input| input.selected.summary.steps.keys()).map(|key| key.scope);
    scopes().next()?;
    if !tokens.is_empty() && scopes().all(|scope| scope.tokens.0 == 0) {
        return Some("the steps have no token counts, so --tokens selects nothing. Use --phase instead".into());
    }
    let is_absent = |phase: &Phase| phase.is_step() && scopes().all(|scope| scope.phase != *phase);
    (!phases.is_empty() && phases.iter().all(is_absent)).then(|| {
        let mut present = Vec::from_iter(scopes().map(|scope| scope.phase.name()));
        present.sort_unstable();
        present.dedup();
        format!("no step has the selected phase. The steps' phases are: {}", present.join(", "))
    })
}
