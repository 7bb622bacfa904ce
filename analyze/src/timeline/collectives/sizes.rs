//! The collectives by kind and size, with their bandwidth.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use capture::{Extremes, Key};
use sorting::SortRows;

use super::Matched;
use crate::report::{Collective, CollectiveSize};
use crate::timeline::tally::add;
use crate::{Filter, Input};

/// Selected launches in graphs that were timed as wholes. They have no single events, and so match no other rank's.
pub struct InWholeGraphs<'a> {
    name: &'a str,
    collective: Collective,
    own: Extremes,
}

impl<'a> InWholeGraphs<'a> {
    /// `described` has the collective of each key of each input.
    pub fn of(inputs: &[Input<'a>], filters: &[Filter], described: &[Vec<Option<Collective>>]) -> Vec<Self> {
        let mut all = Vec::new();
        for ((Input { events, definitions, .. }, filter), described) in inputs.iter().zip(filters).zip(described) {
            if described.iter().all(Option::is_none) {
                continue;
            }
            all.extend(events.estimated_kernels(&events.graph_runs).into_iter().filter_map(|kernel| {
                let Key { process, device, name, scope, .. } = events.keys[kernel.key as usize];
                let collective = described[kernel.key as usize].filter(|_| filter.keeps(process, device, scope))?;
                Some(Self { name: definitions.text(name)?, collective, own: kernel.own })
            }));
        }
        all
    }
}

#[derive(Default)]
struct SizeTally {
    /// The own times of the launches that were timed singly, and of the others.
    timed: Extremes,
    estimated: Extremes,
    /// Of those that match a kernel of another rank.
    transfers: Extremes,
    waiting: u64,
    /// The most ranks that one of them was found on.
    most_ranks: u64,
}

impl Matched<'_> {
    /// Those with the most time come first.
    pub(in crate::timeline) fn sizes(&self) -> Vec<CollectiveSize> {
        let mut tallies = BTreeMap::<_, SizeTally>::new();
        for own in self.members.iter().flat_map(|member| &member.instances).filter(|own| own.is_selected) {
            tallies.entry((own.collective, own.name)).or_default().timed.merge(Extremes::of(own.duration));
        }
        for kernels in self.groups.iter().flat_map(|group| &group.collectives) {
            for own in kernels.iter().map(|&at| self.instance(at)).filter(|own| own.is_selected) {
                let (tally, waited) = (tallies.entry((own.collective, own.name)).or_default(), own.waited.unwrap_or(0));
                tally.transfers.merge(Extremes::of(own.duration - waited));
                add(&mut tally.waiting, waited);
                tally.most_ranks = tally.most_ranks.max(kernels.len() as u64);
            }
        }
        for own in &self.in_whole_graphs {
            tallies.entry((own.collective, own.name)).or_default().estimated.merge(own.own);
        }
        let mut rows: Vec<_> =
            tallies.into_iter().map(|((collective, name), tally)| self.size_row(collective, name, &tally)).collect();
        rows.sort_rows_by_key(|row| Reverse(row.time_ns));
        rows
    }

    fn size_row(&self, collective: Collective, kernel: &str, tally: &SizeTally) -> CollectiveSize {
        let SizeTally { timed, estimated, transfers, waiting, most_ranks } = *tally;
        let best = [transfers, timed].into_iter().find(|times| times.count > 0).unwrap_or(estimated);
        let seconds = best.total as f64 / best.count as f64 / 1e9;
        let bandwidth = collective.bytes.filter(|_| seconds > 0.0).map(|bytes| bytes as f64 / seconds);
        CollectiveSize {
            collective,
            kernel: kernel.into(),
            launches: timed.count.saturating_add(estimated.count),
            time_ns: timed.total.saturating_add(estimated.total),
            waiting_ns: (transfers.count > 0).then_some(waiting),
            mean_transfer_ns: (seconds * 1e9).round() as u64,
            may_include_waiting: most_ranks < collective.ranks.or(self.world_size).unwrap_or(0).max(2),
            time_estimated: estimated.count > 0,
            algorithm_bytes_per_second: bandwidth,
            bus_bytes_per_second: bandwidth.zip(collective.kind.bus_factor(collective.ranks)).map(|(a, b)| a * b),
        }
    }
}
