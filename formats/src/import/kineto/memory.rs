//! The `[memory]` events of `profile_memory=True`: the tensors that PyTorch's allocator hands out and takes back.

use std::collections::BTreeMap;

use capture::{Allocation, MemoryKey, ProcessId};
use foldhash::HashSet;
use sorting::SortRows;

use super::event::Args;
use crate::import::builder::{Builder, MAX_DURATION};

/// Less the device's number, where the bytes lie that were held before the trace and are not freed in it.
const UNKNOWN_ADDRESS: u64 = u64::MAX;

#[derive(Default)]
pub struct Memory {
    /// By process and device: the earliest event's time, and what was held before it.
    held_at_first: BTreeMap<(ProcessId, u32), (u64, u64)>,
    without_address: u64,
}

impl Memory {
    pub fn add(&mut self, builder: &mut Builder, args: &Args, (process, thread): (ProcessId, u32), time: u64) {
        // c10's numbers for CUDA and HIP.
        let (Some(1 | 6), Some(device)) = (args.device_type.integer::<u8>(), args.device.integer()) else { return };
        let change = args.bytes.integer::<i64>().filter(|change| (1..MAX_DURATION).contains(&change.unsigned_abs()));
        let Some(change) = change else { return };
        let Some(address) = args.address.integer().filter(|&address| address != 0) else {
            self.without_address += 1;
            return;
        };
        let key = MemoryKey { process, device, ..MemoryKey::default() };
        let total = args.total_allocated.integer::<u64>().filter(|&total| total < MAX_DURATION);
        let before = total.map_or(0, |total| total.saturating_add_signed(-change));
        let first = self.held_at_first.entry((key.process, device)).or_insert((time, before));
        if time < first.0 {
            *first = (time, before);
        }
        let (bytes, is_free) = (change.unsigned_abs(), change < 0);
        builder.events.allocations.push(Allocation {
            key,
            thread,
            time,
            address,
            bytes,
            is_free,
            ..Default::default()
        });
    }

    /// Adds what was held before the trace, without a call site, so that totals are the allocator's own.
    pub fn settle(mut self, builder: &mut Builder, file_name: &str) {
        let rows = &mut builder.events.allocations;
        rows.sort_rows_by_key(|row| row.time);
        let (mut seen, mut earlier) = (HashSet::default(), Vec::new());
        let held_before =
            |key: MemoryKey, time, address, bytes| Allocation { key, time, address, bytes, ..Default::default() };
        for row in rows.iter() {
            // Only an address's first event can be the free of an earlier block.
            if seen.insert((row.key, row.address))
                && row.is_free
                && let Some((time, rest)) = self.held_at_first.get_mut(&(row.key.process, row.key.device))
            {
                *rest = rest.saturating_sub(row.bytes);
                earlier.push(held_before(row.key, *time, row.address, row.bytes));
            }
        }
        for (&(process, device), &(time, rest)) in self.held_at_first.iter().filter(|(_, (_, rest))| *rest > 0) {
            let key = MemoryKey { process, device, ..Default::default() };
            earlier.push(held_before(key, time, UNKNOWN_ADDRESS - u64::from(device), rest));
        }
        rows.splice(..0, earlier);
        rows.sort_rows_by_key(|row| row.time);
        if !rows.is_empty() {
            builder.note(
                "memory figures cover PyTorch's tensors, and exclude the caching allocator's unused memory. \
                 Memory that was allocated before the trace has no call site"
                    .into(),
            );
        }
        if self.without_address > 0 {
            let count = self.without_address;
            builder.note(format!("{count} memory events of {file_name} have no address, and are skipped"));
        }
    }
}
