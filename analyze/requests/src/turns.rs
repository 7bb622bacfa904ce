//! The schedulers' steps with their requests, and with the step that each rank ran for them.
//!
//! Only the first tensor-parallel rank of a replica and pipeline stage names the requests: here it is the leader.

use std::collections::BTreeMap;

use capture::{Process, ProcessId, Step};
use foldhash::HashMap;

use crate::events::{EngineEvents, Roster, ServedRequest};

/// How far apart two ranks may begin one step, with the difference between their hosts' clocks.
const FURTHEST_APART_NS: u64 = 60_000_000_000;

/// An input, and a process of it.
pub(crate) type Owner = (usize, ProcessId);

/// One step of a scheduler.
pub(crate) struct Turn<'a> {
    pub owner: Owner,
    pub number: u32,
    /// When the leader named its requests.
    pub time: u64,
    pub served: &'a [ServedRequest],
    pub prefill_tokens: u64,
    pub decode_tokens: u64,
    /// With their inputs, and the leader's first. A selection or a window may have left out any of them.
    pub ranks: Vec<(usize, &'a Step)>,
}

impl Turn<'_> {
    pub fn weights(&self) -> Vec<f64> {
        self.served.iter().map(|row| f64::from(row.prefill_tokens) + f64::from(row.decode_tokens)).collect()
    }
}

pub(crate) struct Turns<'a> {
    /// By leader, then by number.
    pub all: Vec<Turn<'a>>,
    /// The steps that belong to no turn.
    pub unnamed: Vec<&'a Step>,
}

pub(crate) fn process(inputs: &[EngineEvents], (input, id): Owner) -> Option<&Process> {
    inputs[input].definitions.processes.get(&id)
}

/// Its rank in one kind of parallelism.
pub(crate) fn place(inputs: &[EngineEvents], owner: Owner, kind: &str) -> Option<u32> {
    process(inputs, owner)?.parallel.get(kind).copied()
}

/// `None` if some of its kernels were not timed.
pub(crate) fn kernel_time(step: &Step) -> Option<u64> {
    (step.split.total() > 0).then_some(step.kernel_time)
}

impl<'a> Turns<'a> {
    pub fn of(inputs: &'a [EngineEvents]) -> Self {
        let mut leaders = BTreeMap::<Owner, HashMap<u32, Turn>>::new();
        let mut steps = BTreeMap::<Owner, Vec<&Step>>::new();
        for (input, events) in inputs.iter().enumerate() {
            for (&(process, number), Roster { time, served }) in &events.rosters {
                let turn = Turn {
                    owner: (input, process),
                    number,
                    time: *time,
                    served,
                    prefill_tokens: served.iter().map(|row| u64::from(row.prefill_tokens)).sum(),
                    decode_tokens: served.iter().map(|row| u64::from(row.decode_tokens)).sum(),
                    ranks: Vec::new(),
                };
                leaders.entry(turn.owner).or_default().insert(number, turn);
            }
            events.steps.iter().for_each(|step| steps.entry((input, step.process)).or_default().push(step));
        }
        let mut unnamed = Vec::new();
        let (own, followers): (Vec<_>, Vec<_>) = steps.into_iter().partition(|(owner, _)| leaders.contains_key(owner));
        for (owner, steps) in own.into_iter().chain(followers) {
            let leader =
                if leaders.contains_key(&owner) { Some(owner) } else { leader(inputs, owner, &steps, &leaders) };
            for step in steps {
                match leader.and_then(|leader| leaders.get_mut(&leader)?.get_mut(&step.number)) {
                    Some(turn) => turn.ranks.push((owner.0, step)),
                    None => unnamed.push(step),
                }
            }
        }
        let mut all: Vec<_> = leaders.into_values().flat_map(HashMap::into_values).collect();
        all.sort_unstable_by_key(|turn| (turn.owner, turn.number));
        Self { all, unnamed }
    }
}

/// The leader of the same replica and stage that ran most of the same steps, and the nearest in time among equals. An
/// input may hold several engines, or one that was restarted.
fn leader(
    inputs: &[EngineEvents],
    owner: Owner,
    steps: &[&Step],
    leaders: &BTreeMap<Owner, HashMap<u32, Turn>>,
) -> Option<Owner> {
    process(inputs, owner).filter(|process| process.rank.is_some() || !process.parallel.is_empty())?;
    let group = |owner| ["dp", "pp"].map(|kind| place(inputs, owner, kind).unwrap_or(0));
    let agreement = |(&leader, turns): (&Owner, &HashMap<u32, Turn>)| {
        let (mut common, mut alike, mut distance) = (0, 0, 0u64);
        for (step, turn) in steps.iter().filter_map(|step| Some((step, turns.get(&step.number)?))) {
            let apart = step.time.abs_diff(turn.time);
            let has_same_load = step.load.tokens() == turn.prefill_tokens + turn.decode_tokens
                || step.load.requests == turn.served.len() as u64 && turn.prefill_tokens + turn.decode_tokens == 0;
            common += 1;
            if has_same_load && apart < FURTHEST_APART_NS {
                (alike, distance) = (alike + 1, distance.saturating_add(apart));
            }
        }
        (alike * 2 > common).then_some((alike, std::cmp::Reverse(distance), leader))
    };
    let candidates = leaders.iter().filter(|(leader, _)| group(**leader) == group(owner));
    candidates.filter_map(agreement).max().map(|(.., leader)| leader)
}
