//! The steps, added up by phase, by tokens and by rank.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use capture::{Counter, Load, Phase, Process, Scope, SiteKey, StepKey, StepTally, TimeSplit};
use foldhash::HashMap;
use names::Rules;
use sorting::SortRows;

use super::{Devices, Input, model};
use crate::host_causes::StepCauses;
use crate::identity::step_leaders;
use crate::report::*;
use crate::selection::Filter;
use crate::stacks::{shown_stack, site_id};
use crate::timeline::Matched;

const MOST_SLOW_STEPS: usize = 32;
const MOST_SINGLE_STEPS: usize = 10_000;

/// Some similar steps of one process.
pub struct Row<'a> {
    pub input: usize,
    pub process: &'a Process,
    pub key: StepKey,
    pub tally: &'a StepTally,
    /// Of the ranks that run the same steps, this is the one that is counted.
    leads: bool,
}

pub fn describe(
    inputs: &[Input],
    filters: &[Filter],
    devices: &Devices,
    collectives: &Matched,
    rules: &Rules,
    startup: Option<Work>,
    between: Option<Work>,
) -> Option<Steps> {
    inputs.iter().flat_map(|input| input.definitions.processes.values()).find(|process| process.stepped)?;
    let rows = rows(inputs, devices);
    let phases = grouped(&rows, |row| row.key.scope.phase, |_, rows| group(rows, false));
    let by_tokens = grouped(
        &rows,
        |row| (row.key.scope.phase, row.key.scope.tokens),
        |(_, tokens), rows| Some(StepGroup { tokens: Some(token_class(tokens)?), ..group(rows, false)? }),
    );
    let mut by_rank = grouped(
        &rows,
        |row| (devices.user(row.input, row.key.process), row.key.scope.phase),
        |_, rows| Some(StepGroup { rank: rows[0].process.rank, pid: Some(rows[0].process.pid), ..group(rows, true)? }),
    );
    by_rank.sort_rows_by_key(|row| (row.rank, row.pid));

    let (mut slow, mut each) = (Vec::new(), Vec::new());
    for (index, (input, filter)) in inputs.iter().zip(filters).enumerate() {
        let row = |step: &capture::Step| Some(single(step, input.definitions.processes.get(&step.process)?));
        slow.extend(input.selected.summary.slow_steps.iter().filter_map(|step| Some((index, step, row(step)?))));
        each.extend(
            input
                .events
                .steps
                .iter()
                .filter(|step| !step.is_unfinished && filter.keeps_step(step.process, step.scope()))
                .map(collectives.without_start_wait(index))
                .filter_map(|step| row(&step)),
        );
    }
    slow.sort_rows_by_key(|(_, step, _)| Reverse(step.excess()));
    slow.truncate(MOST_SLOW_STEPS);
    let mut causes: Vec<_> = inputs.iter().map(|input| StepCauses::new(input, rules)).collect();
    let slow =
        slow.into_iter().map(|(index, step, row)| Step { causes: Some(causes[index].of(step)), ..row }).collect();
    each.sort_rows_by_key(|step| (step.host.from_ns, step.rank, step.pid));
    each.drain(..each.len().saturating_sub(MOST_SINGLE_STEPS));

    let leaders = || rows.iter().filter(|row| row.leads).map(|row| row.tally);
    let lost = lost(inputs, filters, &rows);
    let model = model::roofline(inputs, &rows, devices);
    Some(Steps {
        count: leaders().map(StepTally::count).fold(lost, u64::saturating_add),
        unfinished: leaders().map(|tally| tally.unfinished).fold(lost, u64::saturating_add),
        lost,
        phases,
        by_tokens,
        by_rank,
        between,
        startup,
        slow,
        each,
        model_missing: model.as_ref().err().cloned(),
        model: model.ok(),
        cells: rows.iter().map(cell).collect(),
        kernel_cells: kernel_cells(inputs),
    })
}

/// Like the others, they count for one rank of each replica. A selection by phase or tokens cannot include them.
fn lost(inputs: &[Input], filters: &[Filter], rows: &[Row]) -> u64 {
    let counts = inputs.iter().enumerate().flat_map(|(index, input)| {
        input.selected.summary.counts.iter().map(move |(key, &amount)| (index, *key, amount))
    });
    let counted = counts.filter(|&(input, key, _)| {
        let follows = |row: &Row| (row.input, row.key.process) == (input, key.process) && !row.leads;
        let is_selected = || filters[input].keeps_step(key.process, Scope { phase: Phase::OTHER, ..Scope::default() });
        key.counter == Counter::LOST_STEPS && is_selected() && !rows.iter().any(follows)
    });
    counted.map(|(.., amount)| amount).fold(0, u64::saturating_add)
}

fn cell(row: &Row) -> StepCell {
    let Scope { phase, tokens, .. } = row.key.scope;
    StepCell { rank: row.process.rank, leads: row.leads, phase, tokens, tally: row.tally.clone() }
}

fn kernel_cells(inputs: &[Input]) -> BTreeMap<String, Vec<KernelCell>> {
    let mut cells = BTreeMap::<String, Vec<KernelCell>>::new();
    for Input { definitions, selected, .. } in inputs {
        let (mut by_name, mut sites) = (HashMap::<_, Vec<_>>::default(), HashMap::default());
        let by_shape = selected.summary.kernels.iter().map(|(key, tally)| (SiteKey::of(&key), false, tally.own));
        let by_site = selected.summary.sites.iter().map(|(key, tally)| (key, true, tally.own));
        for (key, has_site, own_times) in by_shape.chain(by_site) {
            let Scope { phase, tokens, .. } = key.scope;
            if phase.is_step() && tokens != Scope::SHARED.tokens && own_times.count > 0 {
                let stack = shown_stack(key.site);
                let site = has_site.then(|| *sites.entry(stack).or_insert_with(|| site_id(definitions, stack)));
                by_name.entry(key.name).or_default().push(KernelCell { phase, tokens, site, own_times });
            }
        }
        for (name, own) in by_name {
            cells.entry(definitions.text(name).unwrap_or_default().to_owned()).or_default().extend(own);
        }
    }
    cells
}

fn rows<'a>(inputs: &'a [Input], devices: &Devices) -> Vec<Row<'a>> {
    let (mut rows, leaders) = (Vec::new(), step_leaders(inputs, devices));
    for (input, Input { definitions, selected, .. }) in inputs.iter().enumerate() {
        rows.extend(selected.summary.steps.iter().filter_map(|(&key, tally)| {
            let leads = leaders.contains(&devices.user(input, key.process));
            Some(Row { input, process: definitions.processes.get(&key.process)?, key, tally, leads })
        }));
    }
    rows.sort_rows_by_key(|row| (row.input, row.key));
    rows
}

/// The groups that take the most wall time come first.
fn grouped<K: Ord>(
    rows: &[Row],
    by: impl Fn(&Row) -> K,
    make: impl Fn(K, &[&Row]) -> Option<StepGroup>,
) -> Vec<StepGroup> {
    let mut groups = BTreeMap::<K, Vec<&Row>>::new();
    rows.iter().for_each(|row| groups.entry(by(row)).or_default().push(row));
    let mut groups: Vec<_> = groups.into_iter().filter_map(|(key, rows)| make(key, &rows)).collect();
    groups.sort_rows_by_key(|group| Reverse(group.wall_ns.total));
    groups
}

fn group(rows: &[&Row], is_one_process: bool) -> Option<StepGroup> {
    let counts_all = is_one_process || !rows.iter().any(|row| row.leads);
    let (mut all, mut count, mut unfinished, mut load) = (StepTally::default(), 0u64, 0u64, Load::default());
    for row in rows {
        all.merge(row.tally);
        if row.leads || counts_all {
            count = count.saturating_add(row.tally.count());
            unfinished = unfinished.saturating_add(row.tally.unfinished);
            load.combine(&row.tally.load, u64::saturating_add);
        }
    }
    let has_tokens = load.tokens() > 0;
    Some(StepGroup {
        phase: Phase::name(rows.first()?.key.scope.phase),
        inferred: rows.iter().any(|row| row.key.is_inferred),
        tokens: None,
        rank: None,
        pid: None,
        count,
        unfinished,
        prefill_tokens: has_tokens.then_some(load.prefill_tokens),
        decode_tokens: has_tokens.then_some(load.decode_tokens),
        padded_tokens: load.known_padded_tokens(),
        requests: (load.requests > 0 && count > 0).then(|| load.requests as f64 / count as f64),
        wall_ns: Times::of(&all.wall)?,
        launches: all.launches,
        timed_steps: all.timed,
        kernel_ns: (all.timed > 0).then_some(all.kernel_time),
        idle_ns: (all.timed > 0).then_some(all.split.idle),
        per_step: mean_times(all.kernel_time, &all.split, all.timed),
        budget: Vec::new(),
        chains: Vec::new(),
    })
}

fn mean_times(kernel_time: u64, split: &TimeSplit, steps: u64) -> Option<StepTimes> {
    let mean = |total: u64| total.saturating_add(steps / 2).checked_div(steps);
    Some(StepTimes {
        kernel_ns: mean(kernel_time)?,
        compute_ns: mean(split.compute)?,
        communication_ns: mean(split.communication)?,
        copies_ns: mean(split.copies)?,
        profiler_ns: mean(split.paused)?,
        idle_ns: mean(split.idle)?,
    })
}

fn single(step: &capture::Step, process: &Process) -> Step {
    let has_tokens = step.load.tokens() > 0;
    Step {
        number: step.number,
        pid: process.pid,
        rank: process.rank,
        phase: step.phase.name(),
        prefill_tokens: has_tokens.then_some(step.load.prefill_tokens),
        decode_tokens: has_tokens.then_some(step.load.decode_tokens),
        padded_tokens: step.load.known_padded_tokens(),
        requests: Some(step.load.requests).filter(|&requests| requests > 0),
        host: Interval { from_ns: step.time, to_ns: step.end },
        from_ns: step.from,
        wall_ns: step.wall,
        usual_wall_ns: Some(step.usual_wall).filter(|&usual| usual > 0),
        held_by_profiler_ns: step.held,
        launches: step.launches,
        gpu: mean_times(step.kernel_time, &step.split, (step.split.total() > 0).into()),
        causes: None,
    }
}
