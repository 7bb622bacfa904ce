//! Idle time added up.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use sorting::SortRows;

use super::places::{PlaceId, Places};
use super::waits::WaitSite;
use crate::report::{GapCause, HostCode, Idle, IdleCause, Synchronization};

pub fn add(total: &mut u64, amount: u64) {
    *total = total.saturating_add(amount);
}

/// With the number of the last gap that each was counted for.
#[derive(Default)]
pub struct Causes(BTreeMap<GapCause, (IdleCause, u64)>);

impl Causes {
    /// Gaps are numbered from 1, and may come in several parts.
    pub fn add(&mut self, cause: GapCause, time: u64, gap: u64) {
        let (row, last) = self.0.entry(cause).or_insert((IdleCause { cause, time_ns: 0, gaps: 0 }, 0));
        add(&mut row.time_ns, time);
        row.gaps += u64::from(std::mem::replace(last, gap) != gap);
    }

    pub fn rows(&self) -> Vec<IdleCause> {
        let mut rows: Vec<_> = self.0.values().map(|(row, _)| *row).collect();
        rows.sort_rows_by_key(|row| Reverse(row.time_ns));
        rows
    }
}

#[derive(Default)]
pub struct WaitTally {
    pub count: u64,
    pub held: u64,
    pub idle: u64,
    pub avoidable: u64,
}

#[derive(Default)]
pub struct IdleTally {
    pub causes: Causes,
    pub code: HashMap<PlaceId, u64>,
    pub waits: HashMap<WaitSite, WaitTally>,
    /// Of the gaps between single launches.
    pub launch_gaps: Causes,
    /// These two only for a phase.
    pub steps: u64,
    pub wall: u64,
}

impl IdleTally {
    pub fn row(&self, places: &Places) -> Idle {
        let row = |(site, tally): (&WaitSite, &WaitTally)| Synchronization {
            call: places.get(site.call).name,
            site: site.site.map(|id| places.get(id)),
            count: tally.count,
            wait_ns: tally.held,
            idle_ns: tally.idle,
            avoidable_ns: tally.avoidable,
        };
        let mut synchronizations: Vec<_> = self.waits.iter().map(row).collect();
        synchronizations
            .sort_rows_by_key(|row| (Reverse((row.idle_ns, row.wait_ns)), row.site.clone(), row.call.clone()));
        let launch_gaps = self.launch_gaps.rows().first().copied();
        Idle {
            causes: self.causes.rows(),
            host_code: host_code(self.code.iter().map(|(id, time)| (*id, *time)), places),
            synchronizations,
            launch_gaps: launch_gaps.map_or(0, |row| row.gaps),
            launch_gaps_ns: launch_gaps.map_or(0, |row| row.time_ns),
        }
    }
}

pub fn host_code(times: impl Iterator<Item = (PlaceId, u64)>, places: &Places) -> Vec<HostCode> {
    let mut totals = HashMap::default();
    capture::add_up(&mut totals, times);
    let mut rows: Vec<_> =
        totals.into_iter().map(|(id, time_ns)| HostCode { place: places.get(id), time_ns }).collect();
    rows.sort_rows_by(|a, b| b.time_ns.cmp(&a.time_ns).then_with(|| a.place.cmp(&b.place)));
    rows
}
