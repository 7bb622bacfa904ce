//! Finds the kernels that several ranks run for one collective.
//!
//! A collective ends on all ranks at about the same moment, so its instances are matched by their ends, up to an offset
//! between clocks.

use sorting::SortRows;

use super::{Instance, Member};
use crate::report::Owner;

/// Ends may be this far apart, or a quarter of the shorter kernel.
const TOLERANCE_NS: u64 = 20_000;
/// Ranks belong together if this share of the collectives of the one with fewer is matched.
const MIN_MATCHED: f64 = 0.4;
/// An offset between clocks is looked for among this many collectives, and judged by that many.
const SEARCHED: usize = 128;
const JUDGED: usize = 64;
/// Of the first few collectives, one is taken to be on both ranks.
const ANCHORS: usize = 3;

/// Ranks that run collectives together.
pub struct Group {
    pub matched_by: &'static str,
    /// Indices of the members.
    pub members: Vec<usize>,
    /// For each collective that at least two of them have, the index of each one's member and instance.
    pub collectives: Vec<Vec<(usize, usize)>>,
}

/// Indices of a leader's instance and of another member's.
type Pairs = Vec<(usize, usize)>;

/// The members with the most instances must come first.
pub fn groups(members: &[Member]) -> Vec<Group> {
    let groups = grouped(members, by_end_times, "end times");
    if groups.is_empty() { grouped(members, by_order, "order") } else { groups }
}

fn grouped(members: &[Member], pair: fn(&Member, &Member) -> Pairs, matched_by: &'static str) -> Vec<Group> {
    let (mut groups, mut left) = (Vec::new(), Vec::from_iter(0..members.len()));
    while !left.is_empty() {
        let leader = left.remove(0);
        let collectives = (0..members[leader].instances.len()).map(|index| vec![(leader, index)]).collect();
        let mut group = Group { matched_by, members: vec![leader], collectives };
        let paired = left.iter().map(|&member| (member, pair(&members[leader], &members[member])));
        let mut fitting: Vec<_> = paired
            .filter(|(member, pairs)| pairs.len() as f64 >= MIN_MATCHED * members[*member].instances.len() as f64)
            .collect();
        // Replicas that run at one pace fit each other too, but each rank is taken once: the one that ends nearest in time.
        let end = |member: usize, instance: usize| members[member].instances[instance].end;
        fitting.sort_rows_by_key(|(member, pairs)| {
            pairs.first().map(|&(twin, own)| end(leader, twin).abs_diff(end(*member, own)))
        });
        for (member, pairs) in fitting {
            let Owner { rank, pid, .. } = members[member].owner;
            let is_rival = |other: &usize| {
                rank.is_some() && members[*other].owner.rank == rank && members[*other].owner.pid != pid
            };
            if !group.members.iter().any(is_rival) {
                group.members.push(member);
                pairs.into_iter().for_each(|(twin, own)| group.collectives[twin].push((member, own)));
            }
        }
        group.members.sort_unstable();
        group.collectives.iter_mut().for_each(|kernels| kernels.sort_unstable());
        left.retain(|member| !group.members.contains(member));
        group.collectives.retain(|kernels| kernels.len() > 1);
        groups.extend((group.members.len() > 1).then_some(group));
    }
    groups
}

fn by_order(leader: &Member, member: &Member) -> Pairs {
    let is_alike = leader.instances.iter().map(|own| own.name).eq(member.instances.iter().map(|own| own.name));
    (0..member.instances.len()).filter(|_| is_alike).map(|index| (index, index)).collect()
}

fn by_end_times(leader: &Member, member: &Member) -> Pairs {
    let (own, others) = (&member.instances, &leader.instances);
    let mut offset = if leader.input == member.input { 0 } else { clock_offset(own, others) };
    let mut pairs = Pairs::new();
    for (index, instance) in own.iter().enumerate() {
        let Some((twin, error, _)) = twin(instance, offset, others) else { continue };
        if pairs.last().is_none_or(|last| last.0 < twin) {
            pairs.push((twin, index));
            // Clocks drift.
            offset += error.clamp(-(TOLERANCE_NS as i128), TOLERANCE_NS as i128) / 8;
        }
    }
    pairs
}

/// The instance of `others` that ends with this one, how much later, and that as a share of what is tolerated.
fn twin(instance: &Instance, offset: i128, others: &[Instance]) -> Option<(usize, i128, f64)> {
    let end = i128::from(instance.end) + offset;
    let at = others.partition_point(|other| i128::from(other.end) < end);
    let near = (at.saturating_sub(2)..others.len().min(at + 2)).filter(|&index| others[index].name == instance.name);
    let (index, error) =
        near.map(|index| (index, i128::from(others[index].end) - end)).min_by_key(|near| near.1.abs())?;
    let tolerance = TOLERANCE_NS.max(instance.duration.min(others[index].duration) / 4);
    let misfit = error.abs() as f64 / tolerance as f64;
    (misfit <= 1.0).then_some((index, error, misfit))
}

/// What to add to the times of `own` to get those of `others`.
fn clock_offset(own: &[Instance], others: &[Instance]) -> i128 {
    // Either recording may have begun first.
    let backwards = offsets(others, own).map(|(fit, offset)| (fit, -offset));
    let best = offsets(own, others).chain(backwards).max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.abs().cmp(&a.1.abs())));
    best.map_or(0, |(_, offset)| offset)
}

/// The offsets that would give one of the first of `own` a twin, each with how many others it matches, and how well.
fn offsets(own: &[Instance], others: &[Instance]) -> impl Iterator<Item = (f64, i128)> {
    let judged = &own[..own.len().min(JUDGED)];
    let fit = move |offset| judged.iter().filter_map(|own| Some(1.0 - twin(own, offset, others)?.2)).sum::<f64>();
    let same_time = others.partition_point(|other| other.end < own[0].end);
    let near = move |at: usize| &others[at.saturating_sub(SEARCHED)..others.len().min(at + SEARCHED)];
    let offsets = own.iter().take(ANCHORS).flat_map(move |anchor| {
        let alike = near(same_time).iter().chain(near(0)).filter(|other| other.name == anchor.name);
        alike.map(|other| i128::from(other.end) - i128::from(anchor.end))
    });
    // The pair that an offset was taken from fits by construction, and is no evidence for it.
    offsets.map(move |offset| (fit(offset) - 1.0, offset)).chain([(fit(0), 0)])
}
