//! Launches that are waiting for the records of their kernels or copies, in bounded memory.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasherDefault, Hasher};
use std::time::{Duration, Instant};

use capture::{ModuleId, StackId, TextId};

use super::scopes::StepScope;

/// After a loss, a launch stops waiting for its records once launches that are this much later have come.
const WAIT_AFTER_LOSS_NS: u64 = 2_000_000_000;
const SWEEP_INTERVAL_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
pub struct WaitingLaunch {
    pub time: u64,
    pub origin: StepScope,
    pub device: u32,
    pub stack: StackId,
    pub name: TextId,
    pub module: ModuleId,
    /// For a replay, the engine's id of the graph's definition.
    pub graph: Option<u32>,
    /// Kernel records still to come. Zero if unknown, and then the entry stays until it is old.
    pub expected: u32,
}

impl WaitingLaunch {
    fn may_get_kernels(&self) -> bool {
        self.expected > 0 || self.graph == Some(0)
    }

    /// A batch, a staged copy or a graph gives any number of records.
    pub fn for_transfers(time: u64, origin: StepScope) -> Self {
        Self {
            time,
            origin,
            device: 0,
            stack: StackId::NONE,
            name: TextId::NONE,
            module: ModuleId::NONE,
            graph: None,
            expected: 0,
        }
    }
}

type ByCorrelation = HashMap<u32, WaitingLaunch, BuildHasherDefault<CorrelationHasher>>;

/// Launches come and go in the order of their ids. This puts ids that are near each other into slots that are near each
/// other, so the table is walked like an array and not at random, which would miss the cache for each launch.
#[derive(Default)]
struct CorrelationHasher(u64);

impl Hasher for CorrelationHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u32(self.0 as u32 ^ u32::from(byte)));
    }

    #[inline]
    fn write_u32(&mut self, id: u32) {
        let scatter = |number: u32| u64::from(number).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        // The low bits choose the slot, with a free one between neighbours. The top seven tell entries apart.
        self.0 = ((scatter(id >> 8) >> 32) + 2 * u64::from(id & 0xff)) | scatter(id) >> 57 << 57;
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

/// Entries are kept in two generations, and the older is dropped when the newer is full or old. That is long before
/// correlation ids wrap, which takes hours.
pub struct Launches {
    newer: ByCorrelation,
    older: ByCorrelation,
    generation_entries: usize,
    generation_age: Duration,
    turned_at: Instant,
    forgotten: u64,
    /// The time of the latest launch, of the latest loss, and before which no launch is kept.
    latest: u64,
    lost_at: u64,
    swept_to: u64,
}

impl Launches {
    pub fn new((generation_entries, generation_age): (usize, Duration)) -> Self {
        Self {
            generation_entries,
            generation_age,
            newer: HashMap::default(),
            older: HashMap::default(),
            turned_at: Instant::now(),
            forgotten: 0,
            latest: 0,
            lost_at: 0,
            swept_to: 0,
        }
    }

    #[inline]
    pub fn insert(&mut self, correlation: u32, launch: WaitingLaunch) {
        if self.newer.len() >= self.generation_entries {
            self.turn();
        }
        self.latest = launch.time;
        self.newer.insert(correlation, launch);
    }

    pub fn awaits_kernels(&self) -> bool {
        self.unfinished().next().is_some()
    }

    pub fn unfinished(&self) -> impl Iterator<Item = &WaitingLaunch> {
        self.newer.values().chain(self.older.values()).filter(|launch| launch.expected > 0)
    }

    /// The launch of a kernel's record, which is forgotten with the last of its kernels.
    #[inline(always)]
    pub fn claim(&mut self, correlation: u32) -> Option<WaitingLaunch> {
        let Entry::Occupied(mut entry) = self.newer.entry(correlation) else { return self.claim_older(correlation) };
        let launch = *entry.get();
        match launch.expected {
            1 => _ = entry.remove(),
            left => entry.get_mut().expected = left.saturating_sub(1),
        }
        Some(launch)
    }

    #[cold]
    fn claim_older(&mut self, correlation: u32) -> Option<WaitingLaunch> {
        let launch = self.older.remove(&correlation)?;
        if launch.expected != 1 {
            self.older.insert(correlation, WaitingLaunch { expected: launch.expected.saturating_sub(1), ..launch });
        }
        Some(launch)
    }

    /// The launch of a replay that was timed as a whole, for which no other record will come.
    pub fn claim_all(&mut self, correlation: u32) -> Option<WaitingLaunch> {
        self.newer.remove(&correlation).or_else(|| self.older.remove(&correlation))
    }

    /// The records of launches before `time` may have been lost.
    pub fn note_loss(&mut self, time: u64) {
        self.lost_at = time;
    }

    pub fn expire(&mut self) {
        // A collector that is short of CPU time loses records all the time, and would fill both generations.
        // A GPU's queues hold far fewer launches than this, and those may wait for long. Among so many, one that is
        // only slow cannot be told from the lost ones: its kernel then has no call site, and counts as unmatched.
        let are_many = self.newer.len() + self.older.len() > self.generation_entries / 16;
        let horizon = self.latest.saturating_sub(WAIT_AFTER_LOSS_NS);
        if are_many && self.swept_to < self.lost_at && horizon >= self.swept_to.saturating_add(SWEEP_INTERVAL_NS) {
            self.swept_to = horizon.min(self.lost_at);
            for generation in [&mut self.newer, &mut self.older] {
                let dropped = generation.extract_if(|_, launch| launch.time < self.swept_to);
                self.forgotten += dropped.filter(|(_, launch)| launch.may_get_kernels()).count() as u64;
            }
        }
        if self.turned_at.elapsed() >= self.generation_age {
            self.turn();
        }
    }

    /// How many launches were dropped since the last call although kernels of theirs might still have come.
    pub fn take_forgotten(&mut self) -> u64 {
        std::mem::take(&mut self.forgotten)
    }

    fn turn(&mut self) {
        self.forgotten += self.older.values().filter(|launch| launch.may_get_kernels()).count() as u64;
        self.older = std::mem::take(&mut self.newer);
        self.turned_at = Instant::now();
    }
}

/// Widens CUPTI's correlation ids, which wrap.
#[derive(Default)]
pub struct Correlations {
    latest: Option<u64>,
}

impl Correlations {
    /// The 64-bit id that is nearest to the last one and ends in these 32 bits.
    #[inline]
    pub fn widen(&mut self, correlation: u32) -> u64 {
        let latest = self.latest.unwrap_or(correlation.into());
        let widened = latest
            .checked_add_signed((correlation.wrapping_sub(latest as u32) as i32).into())
            .unwrap_or(correlation.into());
        self.latest = Some(latest.max(widened));
        widened
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn launches_from_before_a_loss_stop_waiting_early_if_they_are_many() {
        for (room, oldest_seconds) in [(32, [1, 18, 20, 20]), (1000, [1; 4])] {
            let waiting = oldest_waiting_with_a_loss_at_20_seconds(Launches::new((room, Duration::MAX)));
            assert_eq!([19, 20, 23, 30].map(|second| waiting[second - 1]), oldest_seconds);
        }
    }

    /// With a launch each second, and no record of any kernel.
    fn oldest_waiting_with_a_loss_at_20_seconds(mut launches: Launches) -> Vec<u64> {
        let origin = StepScope { scope: Default::default(), step: 0 };
        let mut waiting_seconds = Vec::new();
        for second in 1..=30 {
            let launch = WaitingLaunch { expected: 1, ..WaitingLaunch::for_transfers(second * SECOND, origin) };
            launches.insert(second as u32, launch);
            if second == 20 {
                launches.note_loss(launch.time);
            }
            launches.expire();
            waiting_seconds.push(launches.unfinished().map(|launch| launch.time / SECOND).min().unwrap());
        }
        assert_eq!(launches.take_forgotten() + launches.unfinished().count() as u64, 30);
        waiting_seconds
    }
}
