//! What is known of the GPU's work: when it was last launched, and whether any of it may still be running.
//!
//! The library never asks the driver, because a query or a synchronization can spoil a stream capture. It goes by the
//! launches, the trace records and the program's own synchronizations.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use wire::SharedMemory;

use crate::host::{self, lock};

/// Launches after a pause of this length begin a new burst.
const PAUSE: Duration = Duration::from_millis(250);
/// Between the GPU's times and the host's.
const CLOCK_ERROR_NS: u64 = 10_000_000;
const DEVICES: usize = 64;
const STRIPES: usize = 16;

/// A counter with a cache line to itself.
#[derive(Default)]
#[repr(align(64))]
struct Stripe(AtomicU64);

/// The launches as they were at one look. A launch is noticed up to a tick of our thread late.
#[derive(Clone, Copy)]
pub struct Launches {
    /// Differs from an earlier value if something may have been launched since. Zero before the first launch.
    pub epoch: u64,
    /// When something was last launched, or was seen to run.
    pub active_at: Instant,
    pub burst_began: Instant,
    /// For how long the program has been launching, without its pauses.
    pub active_for: Duration,
    /// The last launch lies between these two times of the records' clock.
    between: (u64, u64),
    looked_at: u64,
}

pub struct Workload {
    has_new_launch: AtomicBool,
    misses_launches: AtomicBool,
    launches: Mutex<Launches>,
    /// The trace records that the launches so far will give, counted apart for different threads.
    expected_records: [Stripe; STRIPES],
    /// Only our own thread writes these three.
    records: AtomicU64,
    latest_end: AtomicU64,
    traced_ns: [AtomicU64; DEVICES],
}

impl Default for Workload {
    fn default() -> Self {
        let (now, active_for) = (Instant::now(), Duration::ZERO);
        let launches = Launches {
            epoch: 0,
            active_at: now,
            burst_began: now,
            active_for,
            between: (0, 0),
            looked_at: host::now(),
        };
        Self {
            has_new_launch: false.into(),
            misses_launches: false.into(),
            launches: launches.into(),
            expected_records: Default::default(),
            records: 0.into(),
            latest_end: 0.into(),
            traced_ns: [const { AtomicU64::new(0) }; DEVICES],
        }
    }
}

impl Workload {
    /// Writes only once between looks, so that launching threads do not fight over the cache line.
    #[inline]
    pub fn launched(&self, memory: &SharedMemory) {
        // SeqCst, here and for `expected_records`: a look that clears the flag after this counts the launch's records.
        if !self.has_new_launch.load(SeqCst) {
            // SeqCst: either `handed_over` sees this launch, or the store below comes after its own.
            self.has_new_launch.store(true, SeqCst);
            memory.set_cupti_holds_work(true);
        }
    }

    /// A launch by `thread` will give this many records of kernels or of whole graphs, if they are traced.
    #[inline]
    pub fn expect_records(&self, thread: u32, records: u32) {
        self.expected_records[thread as usize % STRIPES].0.fetch_add(records.into(), SeqCst);
    }

    /// CUPTI holds nothing of the launches up to `epoch`, so the process could be killed now without a loss.
    pub fn handed_over(&self, memory: &SharedMemory, epoch: u64) {
        let launches = lock(&self.launches);
        if launches.epoch == epoch {
            memory.set_cupti_holds_work(false);
            if self.has_new_launch.load(SeqCst) {
                memory.set_cupti_holds_work(true);
            }
        }
    }

    pub fn launches_may_go_unseen(&self) {
        self.misses_launches.store(true, Relaxed);
    }

    /// Takes the times of a kernel's or a whole graph's record.
    #[inline]
    pub fn ran(&self, device: u8, start: u64, end: u64) {
        self.records.store(self.records.load(Relaxed) + 1, Relaxed);
        if start != 0 && start <= end {
            let total = &self.traced_ns[usize::from(device) % DEVICES];
            total.store(total.load(Relaxed).saturating_add(end - start), Relaxed);
            self.copied(end);
        }
    }

    /// Takes the end of work that yields no samples.
    #[inline]
    pub fn copied(&self, end: u64) {
        self.latest_end.store(end.max(self.latest_end.load(Relaxed)), Relaxed);
    }

    pub fn traced_ns(&self, device: u32) -> u64 {
        self.traced_ns[device as usize % DEVICES].load(Relaxed)
    }

    pub fn look(&self) -> Launches {
        let mut launches = lock(&self.launches);
        let (now, time) = (Instant::now(), host::now());
        if self.has_new_launch.swap(false, SeqCst) || self.misses_launches.load(Relaxed) {
            match now - launches.active_at {
                pause if pause < PAUSE && launches.epoch > 0 => launches.active_for += pause,
                _ => launches.burst_began = now,
            }
            (launches.epoch, launches.active_at) = (launches.epoch + 1, now);
            launches.between = (launches.looked_at, host::now());
        }
        let since_end = time.checked_sub(self.latest_end.load(Relaxed)).map(Duration::from_nanos);
        let ended_at = since_end.and_then(|since| now.checked_sub(since + Duration::from_millis(1)));
        launches.active_at = ended_at.map_or(launches.active_at, |at| at.max(launches.active_at));
        launches.looked_at = time;
        *launches
    }

    /// Whether each launch has its records, and they reach from the last launch to an end that has passed. After a
    /// record was lost that never holds again.
    pub fn has_traced_to_the_end(&self, launches: Launches) -> bool {
        let expected: u64 = self.expected_records.iter().map(|stripe| stripe.0.load(SeqCst)).sum();
        let ends = launches.between.0.saturating_sub(CLOCK_ERROR_NS)..=host::now();
        expected == self.records.load(Relaxed) && ends.contains(&self.latest_end.load(Relaxed))
    }
}

impl Launches {
    pub fn all_came_before(&self, time: u64) -> bool {
        self.between.1 <= time
    }
}
