//! Each thread's time on a core and in the run queue, from the scheduler's own counts.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use rustix::fs::{Dir, DirEntry, Mode, OFlags};
use wire::{Counter, Definition, ThreadTime};

use crate::host;
use crate::sender::{BulkLane, RecordSender};

const INTERVAL: Duration = Duration::from_secs(1);
/// Each has a row in every summary for good, and some programs start threads without end: vLLM for each micro-batch.
const MAX_FOLLOWED: usize = 2048;

/// Nanoseconds on a core, and waiting for one.
type Totals = [u64; 2];
/// The ids of the library's threads, which are left out. Zero stands for one that does not run.
type OwnThreads = [u32; 3];

pub struct ThreadTimes {
    read_at: Instant,
    totals: HashMap<u32, Totals>,
    followed: HashSet<u32>,
}

/// Kernels built without `CONFIG_SCHED_INFO`, and some sandboxes, keep no such counts.
pub fn are_kept() -> bool {
    std::fs::exists("/proc/self/schedstat").unwrap_or(false)
}

impl ThreadTimes {
    pub fn start(own: OwnThreads) -> Self {
        Self { read_at: Instant::now(), totals: read_all(own), followed: HashSet::default() }
    }

    pub fn is_due(&self) -> bool {
        self.read_at.elapsed() >= INTERVAL
    }

    pub fn publish(&mut self, sender: &RecordSender, lane: &mut BulkLane, own: OwnThreads) {
        let before = std::mem::replace(self, Self::start(own));
        self.followed = before.followed;
        let (time, interval) = (host::now(), (self.read_at - before.read_at).as_nanos() as u64);
        for (&thread, totals) in &self.totals {
            // A thread that is new, or that took an ended one's id, counts from zero.
            let earlier = before.totals.get(&thread).filter(|earlier| earlier[0] <= totals[0]).unwrap_or(&[0; 2]);
            let [on_cpu, run_queue] = [0, 1].map(|index| totals[index].saturating_sub(earlier[index]));
            if on_cpu + run_queue == 0 {
                continue;
            }
            if self.followed.len() < MAX_FOLLOWED {
                self.followed.insert(thread);
            } else if !self.followed.contains(&thread) {
                sender
                    .note(&format!("only the first {MAX_FOLLOWED} threads of a process have their CPU time recorded"));
                continue;
            }
            if let Ok(name) = std::fs::read(format!("/proc/self/task/{thread}/comm")) {
                let name = String::from_utf8_lossy(name.trim_ascii_end()).into_owned();
                sender.define(&Definition::ThreadName { thread, name, is_chosen: false });
            }
            if !lane.push(&sender.memory, &ThreadTime { time, interval, on_cpu, run_queue, thread }, false) {
                sender.memory.count(Counter::LostRecords, 1);
            }
        }
    }
}

fn read_all(own: OwnThreads) -> HashMap<u32, Totals> {
    let read = |entry: DirEntry| {
        let thread = entry.file_name().to_str().ok()?.parse().ok().filter(|thread| !own.contains(thread))?;
        let text = std::fs::read_to_string(format!("/proc/self/task/{thread}/schedstat")).ok()?;
        let mut numbers = text.split_whitespace().map(|word| word.parse().ok());
        Some((thread, [numbers.next()??, numbers.next()??]))
    };
    // Not `std::fs::read_dir`, which panics if the program closes all descriptors meanwhile.
    let folder = rustix::fs::open("/proc/self/task", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
    folder.and_then(Dir::new).into_iter().flatten().map_while(Result::ok).filter_map(read).collect()
}
