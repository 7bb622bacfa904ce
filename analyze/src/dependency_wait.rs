//! Takes the samples at a kernel's dependency wait out of a summary.
//!
//! A kernel that starts early waits for the one before it at `griddepcontrol.wait`, which is `ACQBULK` in SASS. That is
//! no stall of this kernel, so no share, line, roofline or finding may count it.

use std::collections::BTreeMap;
use std::sync::Arc;

use capture::{Definitions, ModuleId, NOT_ISSUED, Nested, SampleKey, ShareKey, Summary, TextId};
use foldhash::{HashMap, HashSet};
use sorting::SortRows;

use crate::apportion::Function;
use crate::code::ModuleCode;
use crate::divide::divide;
use crate::report::overlap_matters;
use crate::stalls::{family_of, is_not_issued, is_stall};

/// Returns those samples by the kernel's name, for each sampled kernel whose SASS is in `code`.
pub fn take_dependency_waits<'a>(
    summary: &mut Summary,
    definitions: &'a Definitions,
    code: &HashMap<ModuleId, Arc<ModuleCode>>,
) -> HashMap<&'a str, u64> {
    let (mut by_name, mut places) = (HashMap::default(), HashMap::default());
    for (key, _) in summary.samples.groups() {
        let Some((name, code)) = definitions.text(key.name).zip(code.get(&key.module)) else { continue };
        if places.entry((key.name, key.module)).or_insert_with(|| code.dependency_waits(name)).is_some() {
            by_name.insert(name, 0);
        }
    }
    if places.values().flatten().all(Vec::is_empty) {
        return by_name;
    }
    let early = starting_early(summary);
    let mut waits = summary.samples.take_where(|key| {
        let Some(Some(places)) = places.get(&(key.name, key.module)) else { return false };
        let Some(place) = places.iter().find(|place| place.contains(&key.pc)) else { return false };
        let reason = definitions.text(key.reason).unwrap_or_default().trim_end_matches(NOT_ISSUED);
        // A warp that has issued the wait may stand at the next instruction, as it does after a barrier. But that
        // instruction can also stall for a reason of its own.
        let is_the_wait = key.pc == place[0]
            || early.contains(&key.name)
            || ["synchronization", "other"].contains(&family_of(reason));
        is_stall(reason) && is_the_wait
    });
    waits.retain(|(key, _)| !is_not_issued(definitions, key.reason));
    capture::add_up(&mut by_name, waits.iter().filter_map(|(key, count)| Some((definitions.text(key.name)?, *count))));
    take_from_shares(summary, &waits);
    by_name
}

fn starting_early(summary: &Summary) -> HashSet<TextId> {
    let (mut times, mut own) = (HashMap::default(), HashMap::default());
    capture::add_up(&mut times, summary.kernels.iter().map(|(key, tally)| (key.name, tally.durations.total)));
    capture::add_up(&mut own, summary.kernels.iter().map(|(key, tally)| (key.name, tally.own.total)));
    times.keys().copied().filter(|name| overlap_matters(Some(times[name]), Some(own[name]))).collect()
}

/// The call sites, and again the shapes, must add up to the samples that are left. They have no instructions, so each
/// gives up its part of the waits of each reason.
fn take_from_shares(summary: &mut Summary, waits: &[(SampleKey, u64)]) {
    let mut by_function = HashMap::<Function, BTreeMap<TextId, u64>>::default();
    for (key, count) in waits {
        let total = by_function.entry((key.process, key.device, key.name)).or_default().entry(key.reason).or_default();
        *total = total.saturating_add(*count);
    }
    let function = |ShareKey { of, .. }: ShareKey| (of.process, of.device, of.name);
    let mut shares = summary.shares.take_where(|key| by_function.contains_key(&function(key)));
    shares.sort_rows_by_key(|(key, _)| (function(*key), key.by_site, key.split()));
    for rows in shares.chunk_by_mut(|a, b| (function(a.0), a.0.by_site) == (function(b.0), b.0.by_site)) {
        let mut rest = 0u64;
        for (&reason, &count) in &by_function[&function(rows[0].0)] {
            rest = rest.saturating_add(take(rows, count, |key| key.reason == reason));
        }
        // Samples that were shared out by time have no reason.
        take(rows, rest, |key| key.reason == TextId::NONE);
    }
    summary.shares.add_up(shares.into_iter().filter(|(_, count)| *count > 0));
}

/// Takes `wanted` from the rows that fit, in proportion, and returns what they could not give.
fn take(rows: &mut [(ShareKey, u64)], wanted: u64, fits: impl Fn(&ShareKey) -> bool) -> u64 {
    let counts: Vec<_> = rows.iter_mut().filter(|(key, _)| fits(key)).map(|(_, count)| count).collect();
    let taken = counts.iter().map(|count| **count).fold(0, u64::saturating_add).min(wanted);
    let parts = divide(taken, &counts.iter().map(|count| **count as f64).collect::<Vec<_>>());
    counts.into_iter().zip(parts).for_each(|(count, part)| *count = count.saturating_sub(part));
    wanted - taken
}
