//! The batch that is being filled.

use std::time::{Duration, Instant};

use capture::{Batch, Count, CountKey, Counter, Key, ProcessId};
use foldhash::HashMap;

/// A killed collector loses its open batch, so one is never held for longer.
const MAX_AGE: Duration = Duration::from_secs(1);
const MAX_EVENTS: usize = 200_000;

pub struct Batcher {
    pub batch: Batch,
    keys: HashMap<Key, u32>,
    begun: Instant,
}

impl Batcher {
    pub fn new() -> Self {
        Self { batch: Batch::default(), keys: HashMap::default(), begun: Instant::now() }
    }

    #[inline]
    pub fn key(&mut self, key: Key) -> u32 {
        *self.keys.entry(key).or_insert_with(|| {
            self.batch.keys.push(key);
            self.batch.keys.len() as u32 - 1
        })
    }

    pub fn count(&mut self, process: ProcessId, counter: Counter, amount: u64) {
        let key = CountKey { process, counter };
        match self.batch.counts.iter_mut().find(|count| count.key == key) {
            Some(count) => count.amount = count.amount.saturating_add(amount),
            None if amount > 0 => self.batch.counts.push(Count { key, time: crate::now(), amount }),
            None => {}
        }
    }

    pub fn is_due(&self) -> bool {
        self.batch.len() >= MAX_EVENTS || self.begun.elapsed() >= MAX_AGE
    }

    pub fn take(&mut self) -> Batch {
        self.keys.clear();
        self.begun = Instant::now();
        // The next batch is likely to be like this one, and growing its lists would copy them several times.
        let next = Batch {
            launches: Vec::with_capacity(self.batch.launches.len()),
            kernels: Vec::with_capacity(self.batch.kernels.len()),
            ..Batch::default()
        };
        std::mem::replace(&mut self.batch, next)
    }
}
