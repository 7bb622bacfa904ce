//! CUPTI's warp states, in words for people who have not read its manual.

use capture::{Definitions, NOT_ISSUED, TextId};
use sorting::SortRows;

use crate::report::{StallFamily, StallReason, Stalls, WarpStates};

const ISSUED: &str = "selected";
const READY: &str = "not_selected";

/// A reason, a few words for tables, and what it means.
const REASONS: &[(&str, &str, &str)] = &[
    (ISSUED, "issuing", "the warp issued an instruction"),
    (READY, "ready", "the warp could issue, but another warp was chosen"),
    ("long_scoreboard", "global memory", "waiting for a load from global, local or texture memory"),
    ("short_scoreboard", "shared memory", "waiting for shared memory or a special function such as exp"),
    ("wait", "instruction latency", "waiting for the fixed latency of an earlier instruction"),
    ("barrier", "barrier", "waiting for the block's other warps at a barrier"),
    ("membar", "memory fence", "waiting for a memory fence to complete"),
    ("math_pipe_throttle", "math unit busy", "the arithmetic or tensor unit that the warp needs is saturated"),
    ("mio_throttle", "shared memory queue", "the queue for shared memory and special instructions is full"),
    ("lg_throttle", "global memory queue", "the queue for global and local memory instructions is full"),
    ("tex_throttle", "texture queue", "the queue for texture instructions is full"),
    ("branch_resolving", "branch", "waiting for a branch target to be computed"),
    ("no_instructions", "instruction fetch", "waiting for instructions to be fetched"),
    ("imc_miss", "constant cache miss", "waiting for a constant or a kernel parameter that was not cached"),
    ("dispatch_stall", "dispatch", "the dispatcher delayed the instruction"),
    ("drain", "stores at exit", "the warp has finished and waits for its stores"),
    ("sleeping", "sleeping", "the warp sleeps or has yielded, as in a spin wait"),
    ("warpgroup_arrive", "tensor core sync", "waiting for the warp group's asynchronous matrix instructions"),
    ("gmma", "tensor core sync", "waiting for the warp group's asynchronous matrix instructions"),
    ("misc", "other", "another hardware reason"),
];

const FAMILIES: [(&str, &[&str]); 5] = [
    ("memory", &["long_scoreboard", "lg_throttle", "tex_throttle", "drain"]),
    ("shared memory", &["short_scoreboard", "mio_throttle"]),
    ("arithmetic", &["math_pipe_throttle", "wait", "dispatch_stall", "gmma", "warpgroup_arrive"]),
    ("synchronization", &["barrier", "membar", "sleeping"]),
    ("control", &["branch_resolving", "no_instructions", "imc_miss"]),
];

/// A reason that a later GPU adds keeps its own name.
pub fn plain_words(reason: &str) -> &str {
    REASONS.iter().find(|(name, ..)| *name == reason).map_or(reason, |(_, words, _)| words)
}

/// Such a reason counts a part of its base reason's samples again, and belongs in no sum.
pub fn is_not_issued(definitions: &Definitions, reason: TextId) -> bool {
    definitions.text(reason).is_some_and(|name| name.ends_with(NOT_ISSUED))
}

fn explain_stall(reason: &str) -> Option<&'static str> {
    REASONS.iter().find(|(name, ..)| *name == reason).map(|(.., meaning)| *meaning)
}

pub(crate) fn is_stall(reason: &str) -> bool {
    ![ISSUED, READY].contains(&reason)
}

pub(crate) fn family_of(reason: &str) -> &'static str {
    FAMILIES.iter().find(|(_, reasons)| reasons.contains(&reason)).map_or("other", |(family, _)| family)
}

/// The reasons for which a warp could not issue, most frequent first.
fn stalled_reasons(stalls: &Stalls) -> Vec<(&str, u64)> {
    let stalled = stalls.iter().filter(|(reason, _)| is_stall(reason));
    let mut reasons: Vec<_> = stalled.map(|(reason, count)| (reason.as_str(), *count)).collect();
    reasons.sort_rows_by_key(|&(_, count)| std::cmp::Reverse(count));
    reasons
}

/// The most frequent reason for which a warp could not issue, and its share of all samples.
pub fn dominant_stall(stalls: &Stalls) -> Option<(&str, f64)> {
    stalled_reasons(stalls).first().map(|&(reason, count)| (reason, count as f64 / total(stalls) as f64))
}

pub(crate) fn total(stalls: &Stalls) -> u64 {
    stalls.values().copied().fold(0, u64::saturating_add)
}

pub(crate) fn add(stalls: &mut Stalls, reason: &str, count: u64) {
    match stalls.get_mut(reason) {
        Some(total) => *total = total.saturating_add(count),
        None => _ = stalls.insert(reason.to_owned(), count),
    }
}

pub(crate) fn merge(stalls: &mut Stalls, other: &Stalls) {
    other.iter().for_each(|(reason, &count)| add(stalls, reason, count));
}

pub(crate) fn warp_states(stalls: &Stalls) -> Option<WarpStates> {
    let all = total(stalls);
    let [issued, ready] = [ISSUED, READY].map(|reason| stalls.get(reason).copied().unwrap_or(0));
    let share = |count: u64| count as f64 / all as f64;
    (all > 0).then(|| WarpStates {
        issued: share(issued),
        ready: share(ready),
        stalled: share(all.saturating_sub(issued).saturating_sub(ready)),
    })
}

pub(crate) fn issued(stalls: &Stalls) -> u64 {
    stalls.get(ISSUED).copied().unwrap_or(0)
}

pub(crate) fn stalled(stalls: &Stalls) -> u64 {
    stalled_reasons(stalls).iter().map(|(_, count)| *count).fold(0, u64::saturating_add)
}

pub(crate) fn families(stalls: &Stalls) -> Vec<StallFamily> {
    let mut families = Vec::<StallFamily>::new();
    for (reason, samples) in stalled_reasons(stalls) {
        let family = family_of(reason);
        let index = families.iter().position(|known| known.family == family).unwrap_or_else(|| {
            families.push(StallFamily { family, samples: 0, reasons: Vec::new() });
            families.len() - 1
        });
        families[index].samples = families[index].samples.saturating_add(samples);
        families[index].reasons.push(StallReason { reason: reason.into(), samples, meaning: explain_stall(reason) });
    }
    families.sort_rows_by_key(|family| std::cmp::Reverse(family.samples));
    families
}

/// `None` without any `_not_issued` count: then they were not collected, for no real kernel issues in every cycle.
pub(crate) fn issue_slot_use(stalls: &Stalls, not_issued: &Stalls) -> Option<f64> {
    let (all, idle) = (total(stalls), total(not_issued));
    (all > 0 && idle > 0).then(|| all.saturating_sub(idle) as f64 / all as f64)
}
