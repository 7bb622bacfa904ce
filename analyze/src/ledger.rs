//! Who holds device memory.

use capture::{Allocation, Batch, Holding, MemoryKey, ProcessId, StackId};
use foldhash::HashMap;
use sorting::SortRows;

/// The live allocations that are remembered, in about 70 MB. Beyond that, the process that has been quiet for longest
/// is forgotten; and if there is only one, its further allocations are not counted as held.
const MAX_LIVE: usize = 900_000;
/// The holders of a peak that are named. The rest make one row without a stack.
const MAX_HOLDERS: usize = 64;

#[derive(Default)]
pub struct Ledger {
    accounts: HashMap<ProcessId, Account>,
    live: usize,
}

#[derive(Default)]
struct Account {
    /// By address, which is unique across a process's devices.
    live: HashMap<u64, (MemoryKey, u64)>,
    devices: HashMap<u32, Held>,
    heard_at: u64,
}

#[derive(Default)]
struct Held {
    total: u64,
    by_stack: HashMap<StackId, u64>,
    /// The highest total of this batch and its time, and how each stack's holding has changed since.
    peak: Option<(u64, u64)>,
    since_peak: HashMap<StackId, i128>,
}

impl Ledger {
    /// Completes the batch's allocations, and adds who held what at the highest point of each process's memory in it.
    pub fn balance(&mut self, batch: &mut Batch) {
        if batch.allocations.is_empty() {
            return;
        }
        batch.allocations.sort_rows_by_key(|row| row.time);
        for row in &mut batch.allocations {
            let has_room = row.is_free || self.make_room(row.key.process);
            let account = self.accounts.entry(row.key.process).or_default();
            self.live -= account.live.len();
            account.enter(row, has_room);
            self.live += account.live.len();
        }
        let first = batch.holdings.len();
        for (&process, account) in &mut self.accounts {
            account
                .devices
                .iter_mut()
                .for_each(|(&device, held)| batch.holdings.extend(held.take_peak(process, device)));
        }
        batch.holdings[first..].sort_rows_by_key(|row| row.key);
    }

    pub fn forget(&mut self, process: ProcessId) {
        self.live -= self.accounts.remove(&process).map_or(0, |account| account.live.len());
    }

    fn make_room(&mut self, process: ProcessId) -> bool {
        if self.live >= MAX_LIVE {
            let others = self.accounts.iter().filter(|(id, _)| **id != process);
            let quietest = others.min_by_key(|(_, account)| account.heard_at).map(|(id, _)| *id);
            quietest.into_iter().for_each(|id| self.forget(id));
        }
        self.live < MAX_LIVE
    }
}

impl Account {
    fn enter(&mut self, row: &mut Allocation, has_room: bool) {
        self.heard_at = row.time;
        // An address that is handed out again was freed unseen, as when its context was destroyed.
        let earlier = self.live.remove(&row.address);
        if let Some((key, bytes)) = earlier {
            self.devices.entry(key.device).or_default().change(key.stack, -i128::from(bytes));
        }
        if row.is_free {
            (row.key, row.bytes) = earlier.unwrap_or((row.key, 0));
        }
        let held = self.devices.entry(row.key.device).or_default();
        if !row.is_free && has_room {
            self.live.insert(row.address, (row.key, row.bytes));
            held.change(row.key.stack, row.bytes.into());
        }
        row.held = held.total;
        if held.peak.is_none_or(|(total, _)| held.total > total) {
            held.peak = Some((held.total, row.time));
            held.since_peak = HashMap::default();
        }
    }
}

fn changed(amount: u64, by: i128) -> u64 {
    (i128::from(amount) + by).clamp(0, u64::MAX.into()) as u64
}

impl Held {
    fn change(&mut self, stack: StackId, by: i128) {
        self.total = changed(self.total, by);
        let own = self.by_stack.entry(stack).or_default();
        *own = changed(*own, by);
        *self.since_peak.entry(stack).or_default() += by;
    }

    fn take_peak(&mut self, process: ProcessId, device: u32) -> Vec<Holding> {
        let Some((total, time)) = self.peak.take() else { return Vec::new() };
        let then = |(&stack, &now): (&StackId, &u64)| (changed(now, -self.since_peak.get(&stack).unwrap_or(&0)), stack);
        let mut holders: Vec<_> =
            self.by_stack.iter().map(then).filter(|&(bytes, stack)| bytes > 0 && stack != StackId::NONE).collect();
        holders.sort_rows_by(|a, b| b.cmp(a));
        holders.truncate(MAX_HOLDERS);
        let rest = holders.iter().fold(total, |rest, (bytes, _)| rest.saturating_sub(*bytes));
        holders.extend((rest > 0).then_some((rest, StackId::NONE)));
        self.by_stack.retain(|_, bytes| *bytes > 0);
        let row = |(bytes, stack)| Holding { key: MemoryKey { process, device, stack }, time, bytes, total };
        holders.into_iter().map(row).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row is an address, and the stack and size of an allocation or zeros for a free.
    fn balanced(ledger: &mut Ledger, rows: &[(u64, u32, u64)]) -> Batch {
        let row = |(time, &(address, stack, bytes)): (u64, &(u64, u32, u64))| {
            let key = MemoryKey { stack: StackId(stack), ..MemoryKey::default() };
            Allocation { key, time, address, bytes, is_free: bytes == 0, ..Allocation::default() }
        };
        let mut batch = Batch { allocations: (1..).zip(rows).map(row).collect(), ..Batch::default() };
        ledger.balance(&mut batch);
        batch
    }

    #[test]
    fn frees_find_their_allocations_across_batches_and_the_peak_keeps_its_holders() {
        let mut ledger = Ledger::default();
        balanced(&mut ledger, &[(16, 1, 100)]);
        let batch = balanced(&mut ledger, &[(32, 2, 50), (16, 0, 0), (99, 0, 0), (48, 3, 20), (48, 3, 30)]);
        let rows: Vec<_> = batch.allocations.iter().map(|row| (row.key.stack.0, row.bytes, row.held)).collect();
        assert_eq!(rows, [(2, 50, 150), (1, 100, 50), (0, 0, 50), (3, 20, 70), (3, 30, 80)]);
        let holders: Vec<_> = batch.holdings.iter().map(|row| (row.key.stack.0, row.bytes, row.total)).collect();
        assert_eq!(holders, [(1, 100, 150), (2, 50, 150)]);
    }
}
