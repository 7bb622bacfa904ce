//! Which processes run the same steps. The ranks of one replica do, so their steps count once.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use capture::{Phase, Process, Step, add_up};
use foldhash::{HashMap, HashSet};
use sorting::SortRows;

use super::{Devices, User};
use crate::Input;

/// Processes without ranks are one replica if this share of their steps run side by side.
const MIN_IN_STEP: f64 = 0.8;
/// A process is compared with this many of the latest replicas, so that many restarts cost no quadratic time.
const MAX_REPLICAS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Replica {
    /// Its data-parallel rank.
    Stated(u32),
    /// Worked out from the steps, and named by its first process.
    Found(User),
}

/// A place in a replica. A process that is started again takes the same one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Seat<'a> {
    Rank(u32),
    Parallel(&'a BTreeMap<String, u32>),
    Process(User),
}

struct Member<'a> {
    process: &'a Process,
    gpu: Option<u32>,
    /// The selected steps.
    count: u64,
    /// All those among the single events, in order.
    steps: Vec<&'a Step>,
    /// It ran collectives, or graphs whose kernels are unknown.
    may_communicate: bool,
}

/// Of each replica, the processes in the seat that has the most steps.
pub(crate) fn step_leaders(inputs: &[Input], devices: &Devices) -> HashSet<User> {
    let members = members(inputs, devices);
    let (mut founders, mut seats) = (Vec::<User>::new(), BTreeMap::<Replica, BTreeMap<Seat, Vec<User>>>::new());
    for (&user, member) in &members {
        let Process { rank, parallel, .. } = member.process;
        let replica = if parallel.is_empty() {
            let founder =
                founders.iter().rev().take(MAX_REPLICAS).find(|founder| member.runs_with(&members[founder])).copied();
            founders.extend(founder.is_none().then_some(user));
            Replica::Found(founder.unwrap_or(user))
        } else {
            Replica::Stated(parallel.get("dp").copied().unwrap_or(0))
        };
        let seat =
            rank.map_or(if parallel.is_empty() { Seat::Process(user) } else { Seat::Parallel(parallel) }, Seat::Rank);
        seats.entry(replica).or_default().entry(seat).or_default().push(user);
    }
    let steps = |users: &Vec<User>| users.iter().map(|user| members[user].count).fold(0, u64::saturating_add);
    let leaders = seats.into_values().filter_map(|seats| seats.into_values().min_by_key(|users| Reverse(steps(users))));
    leaders.flatten().collect()
}

fn members<'a>(inputs: &'a [Input], devices: &Devices) -> BTreeMap<User, Member<'a>> {
    let mut members = BTreeMap::new();
    for (index, Input { definitions, selected, .. }) in inputs.iter().enumerate() {
        for (key, tally) in &selected.summary.steps {
            let Some(process) = definitions.processes.get(&key.process) else { continue };
            let gpu = process.devices.keys().find_map(|&ordinal| devices.index(index, key.process, ordinal));
            let new = Member { process, gpu, count: 0, steps: Vec::new(), may_communicate: false };
            let member = members.entry(devices.user(index, key.process)).or_insert(new);
            member.count = member.count.saturating_add(tally.count());
        }
    }
    for (index, Input { events, .. }) in inputs.iter().enumerate() {
        for step in &events.steps {
            members.entry(devices.user(index, step.process)).and_modify(|member| {
                member.steps.push(step);
                member.may_communicate |= step.split.communication > 0;
            });
        }
        for run in &events.graph_runs {
            members.entry(devices.user(index, run.process)).and_modify(|member| member.may_communicate = true);
        }
    }
    members.values_mut().for_each(|member| member.steps.sort_rows_by_key(|step| step.time));
    members
}

/// The ranks of a replica agree in this.
fn batch(step: &Step) -> (Phase, u64, u64) {
    (step.phase, step.load.tokens(), step.load.requests)
}

impl<'a> Member<'a> {
    fn runs_with(&self, other: &Self) -> bool {
        let own = self.steps_during(other);
        match (self.process.rank, other.process.rank) {
            // Ranks may be on hosts whose clocks differ, so only different batches set them apart.
            (Some(_), Some(_)) => {
                let mut batches = HashMap::default();
                add_up(&mut batches, other.steps.iter().map(|step| (batch(step), 1)));
                let takes = |step: &&&Step| {
                    batches.get_mut(&batch(step)).filter(|left| **left > 0).map(|left| *left -= 1).is_some()
                };
                2 * own.iter().filter(takes).count() >= own.len()
            }
            (None, None) if self.may_communicate && other.may_communicate && self.gpu != other.gpu => {
                let in_step = own.iter().filter(|step| other.has_twin_of(step)).count();
                in_step > 0 && in_step as f64 >= MIN_IN_STEP * own.len() as f64
            }
            _ => false,
        }
    }

    /// Its steps that lie mostly within the time of the other's.
    fn steps_during(&self, other: &Self) -> &[&'a Step] {
        let Some((first, last)) = other.steps.first().zip(other.steps.last()) else { return &[] };
        let middle = |step: &Step| step.time.midpoint(step.end);
        let from = &self.steps[self.steps.partition_point(|step| middle(step) < first.time)..];
        &from[..from.partition_point(|step| middle(step) <= last.end.max(last.from.saturating_add(last.wall)))]
    }

    /// A step with the same batch that began on the host, or ended on the GPU, at nearly the same time.
    fn has_twin_of(&self, step: &Step) -> bool {
        let at = self.steps.partition_point(|own| own.time < step.time);
        let end = |step: &Step| step.from.saturating_add(step.wall);
        self.steps[at.saturating_sub(2)..self.steps.len().min(at + 2)].iter().any(|own| {
            batch(own) == batch(step) && own.time.abs_diff(step.time).min(end(own).abs_diff(end(step))) <= step.wall / 8
        })
    }
}
