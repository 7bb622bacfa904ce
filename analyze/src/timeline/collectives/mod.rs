//! Splits the time in collectives into waiting for late ranks and the transfer itself.
//!
//! No rank can finish a collective before the last one has joined it. So the rank whose kernel was shortest arrived
//! last, that kernel is the transfer, and the rest of every other rank's kernel is waiting. Only durations are compared,
//! which needs no common clock.

mod experts;
mod matching;
mod sizes;
mod start;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use capture::{Batch, Key, Part, Phase, ProcessId, SiteKey};
use foldhash::{HashMap, HashSet};
use names::Rules;
use sorting::SortRows;

use self::experts::ExpertTimes;
use self::matching::Group;
use self::sizes::InWholeGraphs;
use super::spans::{Spans, TimeRange, length};
use super::tally::add;
use crate::operators::CollectiveCalls;
use crate::report::{Collective, CollectiveRank, CollectiveTime, Collectives, Owner};
use crate::{Devices, Filter, Input};

/// One rank's kernel for one collective.
#[derive(Clone, Copy)]
struct Instance<'a> {
    name: &'a str,
    collective: Collective,
    phase: Phase,
    input: usize,
    /// The process, and the step that launched it.
    step: (ProcessId, u32),
    end: u64,
    /// Its own time, without `set_apart`.
    duration: u64,
    is_selected: bool,
    /// It is the first since its rank's recording began.
    is_first: bool,
    /// What it waited for a rank whose recording began later.
    set_apart: u64,
    /// The first part of `duration`, in which it waited. `None` if no other rank's kernel matches it.
    waited: Option<u64>,
    /// How long its GPU had been idle since the collective before it.
    idle_before: u64,
    /// The own time of the expert kernels that its GPU had run since then.
    experts_before: u64,
}

impl Instance<'_> {
    fn start(&self) -> u64 {
        self.end - self.duration
    }
}

struct Member<'a> {
    owner: Owner,
    /// Members of one input share a clock.
    input: usize,
    /// In order of their ends, and not empty.
    instances: Vec<Instance<'a>>,
}

/// The collectives of all ranks, selected or not: a rank that is left out of a report can still be the late one.
pub(crate) struct Matched<'a> {
    members: Vec<Member<'a>>,
    groups: Vec<Group>,
    in_whole_graphs: Vec<InWholeGraphs<'a>>,
    world_size: Option<u64>,
}

impl<'a> Matched<'a> {
    pub fn of(inputs: &[Input<'a>], filters: &[Filter], devices: &Devices, rules: &Rules) -> Self {
        let describe = |input| {
            let calls = CollectiveCalls::of(input, rules);
            let describe = |key: &Key| calls.describe(&SiteKey::of(key), key.shape.block[0]);
            input.events.keys.iter().map(describe).collect()
        };
        let described: Vec<Vec<_>> = inputs.iter().map(describe).collect();
        let mut members = members(inputs, filters, &described, devices, rules);
        members.sort_rows_by_key(|member| (Reverse(member.instances.len()), member.owner));
        let in_whole_graphs = InWholeGraphs::of(inputs, filters, &described);
        let processes = inputs.iter().flat_map(|input| input.definitions.processes.values());
        let world_size = processes.filter_map(|process| process.world_size).max().map(u64::from);
        let mut matched = Self { groups: matching::groups(&members), members, in_whole_graphs, world_size };
        matched.set_apart_start_waits(inputs);
        for kernels in matched.groups.iter().flat_map(|group| &group.collectives) {
            let durations = kernels.iter().map(|&(member, own)| matched.members[member].instances[own].duration);
            let transfer = durations.min().unwrap_or(0);
            for &(member, own) in kernels {
                let instance = &mut matched.members[member].instances[own];
                instance.waited = Some(instance.duration - transfer);
            }
        }
        matched
    }

    fn instance(&self, (member, own): (usize, usize)) -> &Instance<'a> {
        &self.members[member].instances[own]
    }

    fn periods(&self, input: usize, owner: Owner, of: impl Fn(&Instance) -> TimeRange) -> Spans {
        let instances = self.members.iter().filter(|member| member.owner == owner).flat_map(|own| &own.instances);
        instances.filter(|instance| instance.input == input).map(of).collect()
    }

    /// When a rank waited for others.
    pub(super) fn waits(&self, input: usize, owner: Owner) -> Spans {
        self.periods(input, owner, |own| own.start()..own.start() + own.waited.unwrap_or(0))
    }

    /// When it waited for others to begin recording.
    pub(super) fn start_waits(&self, input: usize, owner: Owner) -> Spans {
        self.periods(input, owner, |own| own.start() - own.set_apart..own.start())
    }

    /// Of the selected kernels. `None` if there are none.
    pub(super) fn time(&self) -> Option<CollectiveTime> {
        let mut selected = self.members.iter().flat_map(|own| &own.instances).filter(|own| own.is_selected).peekable();
        selected.peek()?;
        let lacks_ranks = self.world_size.is_some_and(|size| self.members.len() < size as usize);
        let mut time = CollectiveTime { lacks_ranks, ..CollectiveTime::default() };
        for &Instance { duration, waited, set_apart, .. } in selected {
            add(&mut time.total_ns, duration);
            add(&mut time.start_wait_ns, set_apart);
            add(&mut time.waiting_ns, waited.unwrap_or(0));
            add(
                if waited.is_some() { &mut time.transfer_ns } else { &mut time.unmatched_ns },
                duration - waited.unwrap_or(0),
            );
        }
        for kernels in self.groups.iter().flat_map(|group| &group.collectives) {
            let instances = || kernels.iter().map(|&at| self.instance(at));
            let Some(last) = instances().min_by_key(|own| own.duration) else { continue };
            // As much of a rank's wait as the last rank had idled longer.
            let for_idle =
                |own: &Instance| last.idle_before.saturating_sub(own.idle_before).min(own.waited.unwrap_or(0));
            instances()
                .filter(|own| own.is_selected)
                .for_each(|own| add(&mut time.waiting_for_idle_ranks_ns, for_idle(own)));
            add(
                &mut time.idle_of_late_ranks_ns,
                instances().map(for_idle).max().filter(|_| last.is_selected).unwrap_or(0),
            );
        }
        Some(time)
    }

    /// Of the collectives that any rank has in the selection.
    pub(super) fn rows(&self) -> Vec<Collectives> {
        let mut rows: Vec<_> =
            self.groups.iter().map(|group| self.row(group)).filter(|row| row.instances > 0).collect();
        rows.sort_rows_by_key(|row| Reverse(row.ranks[0].kept_waiting_ns));
        rows
    }

    fn row(&self, group: &Group) -> Collectives {
        let mut ranks = BTreeMap::from_iter(group.members.iter().map(|&member| {
            let owner = self.members[member].owner;
            (member, CollectiveRank { owner, instances: 0, arrived_last: 0, waited_ns: 0, kept_waiting_ns: 0 })
        }));
        let (mut instances, mut waiting_ns, mut transfer_ns) = (0, 0, 0);
        let is_selected = |kernels: &&Vec<_>| kernels.iter().any(|&at| self.instance(at).is_selected);
        for kernels in group.collectives.iter().filter(is_selected) {
            let mut waited = 0;
            for &at in kernels {
                let Instance { duration, waited: own, .. } = *self.instance(at);
                let own = own.unwrap_or(0);
                ranks.entry(at.0).and_modify(|rank| {
                    rank.instances += 1;
                    add(&mut rank.waited_ns, own);
                });
                add(&mut waited, own);
                add(&mut transfer_ns, duration - own);
            }
            let mut latest = kernels.iter().filter(|&&at| self.instance(at).waited == Some(0));
            // In a tie, no one rank is to blame.
            if let (Some(&(last, _)), None) = (latest.next(), latest.next()) {
                ranks.entry(last).and_modify(|rank| {
                    rank.arrived_last += 1;
                    add(&mut rank.kept_waiting_ns, waited);
                });
            }
            instances += 1;
            add(&mut waiting_ns, waited);
        }
        let mut ranks: Vec<_> = ranks.into_values().collect();
        ranks.sort_rows_by_key(|rank| (Reverse(rank.kept_waiting_ns), rank.owner));
        Collectives { instances, matched_by: group.matched_by, waiting_ns, transfer_ns, ranks }
    }
}

/// By process and device ordinal.
fn busy_times(events: &Batch) -> HashMap<(ProcessId, u32), Spans> {
    let kernels = events.kernels.iter().map(|row| {
        let key = &events.keys[row.key as usize];
        (key.process, key.device, row.start, row.duration)
    });
    let transfers = events.transfers.iter().map(|row| (row.key.process, row.key.device, row.start, row.duration));
    let graphs = events.graph_runs.iter().map(|row| (row.process, row.device, row.start, row.duration));
    let mut lanes = HashMap::<_, Vec<_>>::default();
    for (process, device, start, duration) in kernels.chain(transfers).chain(graphs) {
        lanes.entry((process, device)).or_default().push(start..start.saturating_add(duration));
    }
    lanes.into_iter().map(|(lane, periods)| (lane, periods.into_iter().collect())).collect()
}

/// `described` has the collective of each key of each input.
fn members<'a>(
    inputs: &[Input<'a>],
    filters: &[Filter],
    described: &[Vec<Option<Collective>>],
    devices: &Devices,
    rules: &Rules,
) -> Vec<Member<'a>> {
    let mut members = BTreeMap::<Owner, Member>::new();
    for (index, (input, filter)) in inputs.iter().zip(filters).enumerate() {
        let (events, definitions) = (&input.events, input.definitions);
        let timed = events.kernels.iter().filter(|kernel| kernel.start != 0);
        let mut kernels: Vec<_> = timed.filter_map(|own| Some((own, described[index][own.key as usize]?))).collect();
        kernels.sort_by_key(|(kernel, _)| kernel.start);
        if kernels.is_empty() {
            continue;
        }
        let (busy, mut experts) = (busy_times(events), ExpertTimes::of(input, rules));
        let edges = input.selected.summary.span.zip(input.span);
        let has_beginning = input.has_all_events && edges.is_some_and(|(window, all)| window.from <= all.from);
        let (mut begun, mut owners) = (HashSet::<(Owner, Part)>::default(), HashMap::default());
        for (kernel, collective) in kernels {
            let Key { process, device, name, scope, .. } = events.keys[kernel.key as usize];
            let owner = *owners
                .entry((process, device))
                .or_insert_with(|| super::owner(input, index, process, device, devices));
            let member = members.entry(owner).or_insert(Member { owner, input: index, instances: Vec::new() });
            let end = kernel.start.saturating_add(kernel.duration);
            let previous_end = member.instances.last().filter(|last| last.input == index).map(|last| last.end);
            member.instances.push(Instance {
                name: definitions.text(name).unwrap_or_default(),
                collective,
                phase: scope.phase,
                input: index,
                step: (process, kernel.step),
                end,
                duration: end.saturating_sub(kernel.own_start()),
                is_selected: filter.keeps(process, device, scope),
                is_first: has_beginning && begun.insert((owner, scope.part)),
                set_apart: 0,
                waited: None,
                experts_before: experts.take_until(process, device, kernel.start),
                idle_before: previous_end.map_or(0, |from| {
                    busy[&(process, device)].outside(from..kernel.own_start()).map(|part| length(&part)).sum()
                }),
            });
        }
    }
    members.values_mut().for_each(|member| member.instances.sort_by_key(|instance| instance.end));
    members.into_values().collect()
}
