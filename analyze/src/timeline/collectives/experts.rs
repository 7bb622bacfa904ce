//! Compares the ranks' time in expert kernels, layer by layer.
//!
//! A layer ends in a collective, which no rank leaves before the slowest has come. If the work were even, each rank
//! would take the mean time. So a layer costs the step what its slowest rank takes beyond that mean.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use capture::{Phase, ProcessId};
use foldhash::{HashMap, HashSet};
use names::Rules;
use sorting::SortRows;

use super::matching::Group;
use super::{Instance, Matched};
use crate::report::{CollectiveKind, ExpertBalance, ExpertRank};
use crate::timeline::tally::add;
use crate::{Input, KernelNames};

/// For each process and device ordinal, the start and the own time of each expert kernel; the latest first.
pub struct ExpertTimes(HashMap<(ProcessId, u32), Vec<(u64, u64)>>);

impl ExpertTimes {
    pub fn of(Input { events, definitions, .. }: &Input, rules: &Rules) -> Self {
        let (mut names, mut lanes) = (KernelNames::default(), HashMap::<_, Vec<_>>::default());
        let is_expert: Vec<_> =
            events.keys.iter().map(|key| names.describe(key.name, definitions, rules).class == "moe").collect();
        for kernel in events.kernels.iter().filter(|kernel| kernel.start != 0 && is_expert[kernel.key as usize]) {
            let key = &events.keys[kernel.key as usize];
            lanes.entry((key.process, key.device)).or_default().push((kernel.start, kernel.own_time()));
        }
        lanes.values_mut().for_each(|lane| lane.sort_unstable_by_key(|&kernel| Reverse(kernel)));
        Self(lanes)
    }

    /// The time of those that started before `time`, and have not been taken yet.
    pub fn take_until(&mut self, process: ProcessId, device: u32, time: u64) -> u64 {
        let Some(lane) = self.0.get_mut(&(process, device)) else { return 0 };
        std::iter::from_fn(|| lane.pop_if(|(start, _)| *start < time)).map(|(_, own)| own).fold(0, u64::saturating_add)
    }
}

struct PhaseTally {
    /// By input and number, on the group's first member.
    steps: HashSet<(usize, (ProcessId, u32))>,
    layers: u64,
    slowest: u64,
    ranks: Vec<ExpertRank>,
}

impl Matched<'_> {
    /// The costliest first.
    pub(in crate::timeline) fn expert_balance(&self) -> Vec<ExpertBalance> {
        let phases = self.groups.iter().flat_map(|group| self.expert_layers(group));
        let mut rows: Vec<_> = phases.map(|(phase, tally)| row(phase, tally)).collect();
        rows.sort_rows_by_key(|row| Reverse(row.imbalance_ns));
        rows
    }

    fn expert_layers(&self, group: &Group) -> BTreeMap<Phase, PhaseTally> {
        let rank = |&member: &usize| ExpertRank { owner: self.members[member].owner, time_ns: 0, slowest_in: 0 };
        let (mut phases, mut next) = (BTreeMap::new(), vec![None; group.members.len()]);
        for kernels in group.collectives.iter().filter(|kernels| kernels.len() == group.members.len()) {
            // Where a collective was not found on all ranks, the layers on both sides of it count as one.
            let since_last = |(&(member, own), next): (&(usize, usize), &mut Option<usize>)| {
                let passed = self.members[member].instances.get(next.replace(own + 1).unwrap_or(own)..=own);
                passed.into_iter().flatten().map(|instance| instance.experts_before).fold(0, u64::saturating_add)
            };
            let times: Vec<_> = kernels.iter().zip(&mut next).map(since_last).collect();
            let instances = || kernels.iter().map(|&at| self.instance(at));
            let Instance { collective, input, step, phase, .. } = *self.instance(kernels[0]);
            // The stages of a pipeline run different layers.
            let is_layer = collective.kind != CollectiveKind::SendReceive && !times.contains(&0);
            if !is_layer || !instances().any(|own| own.is_selected) {
                continue;
            }
            // A replica without requests runs steps that have no phase, because the others need its experts.
            let phase = instances().map(|own| own.phase).find(|&own| own != Phase::OTHER).unwrap_or(phase);
            let tally = phases.entry(phase).or_insert_with(|| PhaseTally {
                steps: HashSet::default(),
                layers: 0,
                slowest: 0,
                ranks: group.members.iter().map(rank).collect(),
            });
            let slowest = times.iter().copied().max().unwrap_or(0);
            let is_tie = times.iter().filter(|&&time| time == slowest).count() > 1;
            for (rank, time) in tally.ranks.iter_mut().zip(times) {
                add(&mut rank.time_ns, time);
                rank.slowest_in += u64::from(time == slowest && !is_tie);
            }
            tally.steps.insert((input, step));
            tally.layers += 1;
            add(&mut tally.slowest, slowest);
        }
        phases
    }
}

fn row(phase: Phase, PhaseTally { steps, layers, slowest, mut ranks }: PhaseTally) -> ExpertBalance {
    let mean_ns = ranks.iter().map(|rank| rank.time_ns).fold(0, u64::saturating_add) / ranks.len() as u64;
    let (steps, imbalance_ns) = (phase.is_step().then_some(steps.len() as u64), slowest.saturating_sub(mean_ns));
    ranks.sort_rows_by_key(|rank| (Reverse(rank.time_ns), rank.owner));
    ExpertBalance {
        phase: phase.is_step().then(|| phase.name()),
        steps,
        layers,
        mean_ns,
        imbalance_ns,
        imbalance_per_step_ns: steps.map(|steps| imbalance_ns / steps),
        ranks,
    }
}
