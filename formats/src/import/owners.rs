//! Whose a GPU's work is, and which GPU memory is on, where a file leaves that open.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use capture::{Batch, CallKind, ProcessId};
use foldhash::{HashMap, HashSet};
use sorting::SortRows;

/// torch.profiler does not name a kernel's process, and correlation ids repeat between processes. So in traces that
/// were joined into one, each GPU goes to the process whose calls explain most of its work; among equals, in order.
pub fn give_gpus_to_processes(events: &mut Batch) {
    let mut callers = HashMap::<u64, Vec<ProcessId>>::default();
    let calls = || events.calls.iter().filter(|call| matches!(call.kind, CallKind::LAUNCH) && call.correlation != 0);
    let processes: HashSet<_> = calls().map(|call| call.process).collect();
    let devices: HashSet<_> =
        events.keys.iter().filter(|key| key.process == ProcessId::NONE).map(|key| key.device).collect();
    if processes.len() < 2 || processes.len() != devices.len() {
        return;
    }
    calls().for_each(|call| callers.entry(call.correlation).or_default().push(call.process));
    let launches: HashSet<_> =
        events.kernels.iter().map(|row| (events.keys[row.key as usize].device, row.correlation)).collect();
    let mut votes = HashMap::<(u32, ProcessId), u64>::default();
    for (device, correlation) in launches {
        let candidates = callers.get(&correlation).into_iter().flatten().take(2 * processes.len());
        candidates.for_each(|&process| *votes.entry((device, process)).or_default() += 1);
    }
    let mut votes: Vec<_> = votes.into_iter().collect();
    votes.sort_rows_by_key(|&(pair, count)| (Reverse(count), pair));
    let (mut owners, mut taken) = (HashMap::default(), HashSet::default());
    for ((device, process), _) in votes {
        if !owners.contains_key(&device) && taken.insert(process) {
            owners.insert(device, process);
        }
    }
    if owners.len() < devices.len() {
        return;
    }
    let work = events.keys.iter_mut().map(|key| (&mut key.process, key.device));
    let work = work.chain(events.transfers.iter_mut().map(|row| (&mut row.key.process, row.key.device)));
    for (process, device) in work.filter(|(process, _)| **process == ProcessId::NONE) {
        *process = owners.get(&device).copied().unwrap_or_default();
    }
}

/// ROCm numbers a kernel's GPU among all agents of the machine, the CPUs included, while memory events have PyTorch's
/// ordinal. Both lists are in the same order. `working` has each process with the GPUs on which it ran something.
pub fn move_memory_to_working_gpus(events: &mut Batch, working: &HashSet<(ProcessId, u32)>) {
    let mut holding = BTreeMap::<ProcessId, BTreeMap<u32, u64>>::new();
    for row in &events.allocations {
        *holding.entry(row.key.process).or_default().entry(row.key.device).or_default() += 1;
    }
    let mut moves = HashMap::default();
    for (process, counts) in holding {
        let gpus: BTreeSet<_> = working.iter().filter(|(owner, _)| *owner == process).map(|(_, gpu)| *gpu).collect();
        let mut ordinals: Vec<_> = counts.keys().copied().collect();
        let is_other_numbering = match gpus.len() == ordinals.len() {
            true => true,
            false => gpus.len() < ordinals.len() && ordinals.iter().all(|ordinal| !gpus.contains(ordinal)),
        };
        if is_other_numbering {
            // A GPU that ran nothing has the fewest memory events.
            ordinals.sort_rows_by_key(|ordinal| Reverse(counts[ordinal]));
            ordinals.truncate(gpus.len());
            ordinals.sort_unstable();
            moves.extend(ordinals.into_iter().map(|ordinal| (process, ordinal)).zip(gpus));
        }
    }
    for row in &mut events.allocations {
        row.key.device = moves.get(&(row.key.process, row.key.device)).copied().unwrap_or(row.key.device);
    }
}
