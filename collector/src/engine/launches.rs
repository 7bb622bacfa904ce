//! Launches that are waiting for their kernels' records, in bounded memory.

use std::time::{Duration, Instant};

use capture::{ModuleId, StackId};
use foldhash::HashMap;

/// Entries are kept in two generations, and the older is dropped when the newer reaches either bound. That is long
/// before correlation ids wrap, which takes hours.
const GENERATION_ENTRIES: usize = 400_000;
const GENERATION_AGE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy)]
pub struct Waiting {
    pub time: u64,
    pub stack: StackId,
    pub module: ModuleId,
    /// For a replay, the engine's id of the graph's definition.
    pub graph: Option<u32>,
    /// Kernel records still to come. Zero if unknown, and then the entry stays until it is old.
    pub expected: u32,
}

pub struct Launches {
    newer: HashMap<u32, Waiting>,
    older: HashMap<u32, Waiting>,
    turned_at: Instant,
    latest_correlation: Option<u64>,
}

impl Launches {
    pub fn new() -> Self {
        Self {
            newer: HashMap::default(),
            older: HashMap::default(),
            turned_at: Instant::now(),
            latest_correlation: None,
        }
    }

    #[inline]
    pub fn insert(&mut self, correlation: u32, launch: Waiting) {
        if self.newer.len() >= GENERATION_ENTRIES {
            self.turn();
        }
        self.newer.insert(correlation, launch);
    }

    /// The launch of a kernel's record, which is forgotten with the last of its kernels.
    #[inline]
    pub fn claim(&mut self, correlation: u32) -> Option<Waiting> {
        [&mut self.newer, &mut self.older].into_iter().find_map(|generation| {
            let launch = generation.get_mut(&correlation)?;
            if launch.expected == 1 {
                return generation.remove(&correlation);
            }
            launch.expected = launch.expected.saturating_sub(1);
            Some(*launch)
        })
    }

    pub fn expire(&mut self) {
        if self.turned_at.elapsed() >= GENERATION_AGE {
            self.turn();
        }
    }

    fn turn(&mut self) {
        self.older = std::mem::take(&mut self.newer);
        self.turned_at = Instant::now();
    }

    /// The 64-bit id that is nearest to the last one and ends in these 32 bits.
    #[inline]
    pub fn widen(&mut self, correlation: u32) -> u64 {
        let latest = self.latest_correlation.unwrap_or(correlation.into());
        let widened = latest
            .checked_add_signed((correlation.wrapping_sub(latest as u32) as i32).into())
            .unwrap_or(correlation.into());
        self.latest_correlation = Some(latest.max(widened));
        widened
    }
}
