//! Whether CUPTI's decoder thread is asleep, judged from outside.
//!
//! A PC that the decoder adds during a drain has no name yet, and CUPTI then probably crashes. The decoder counts its
//! PCs in the configuration buffer, and sleeps for a fixed time between passes. So it is asleep for a while after that
//! count has stopped growing, and harmless while the count does not grow at all.
//!
//! On a host so busy that the decoder waits over 12 ms for a core, it looks asleep although it is not.

use std::time::{Duration, Instant};

/// A count that has stood still for this long marks the end of a pass.
const SETTLING: Duration = Duration::from_millis(12);
/// The least that must be left of the sleep when a drain begins, beyond the time that drains take.
const MARGIN: Duration = Duration::from_millis(8);
/// After this many drains that waited for the count in vain, CUPTI is taken not to keep it.
const TRIALS: u8 = 3;

pub struct Decoder {
    sleep: Duration,
    count: usize,
    polled_at: Instant,
    /// The count last changed between these two times.
    change: Option<(Instant, Instant)>,
    /// Since then the decoder has added no PC, and nothing has happened that makes known PCs new again.
    steady_since: Instant,
    trials_left: u8,
}

impl Decoder {
    pub fn new(sleep: Duration, now: Instant) -> Self {
        Self { sleep, count: 0, polled_at: now, change: None, steady_since: now, trials_left: TRIALS }
    }

    /// Whether there is anything to wait for. A CUPTI that is seen to count later is watched from then on.
    pub fn is_watched(&self) -> bool {
        self.shows_its_passes() || self.trials_left > 0
    }

    pub fn shows_its_passes(&self) -> bool {
        self.change.is_some()
    }

    /// Takes a count that was read between `before` and `now`.
    pub fn observe(&mut self, count: usize, before: Instant, now: Instant) {
        if count > self.count {
            (self.change, self.steady_since) = (Some((self.polled_at, now)), now);
        }
        (self.count, self.polled_at) = (count, before);
    }

    /// Work has begun after a pause, or code was loaded.
    pub fn expect_new_pcs(&mut self, from: Instant) {
        self.steady_since = self.steady_since.max(from);
    }

    /// A fetch has taken PCs, which are new again from now on, and has left `count`.
    pub fn fetched(&mut self, count: usize, now: Instant) {
        (self.count, self.steady_since) = (count, now);
    }

    /// After a drain of work. Samples that came without having been counted prove that CUPTI keeps no count.
    pub fn tried(&mut self, had_samples: bool) {
        self.trials_left = if had_samples { 0 } else { self.trials_left.saturating_sub(1) };
    }

    /// Whether the last pass is known to have ended, and the next not to begin within `needed`.
    pub fn is_asleep(&self, needed: Duration, now: Instant) -> bool {
        self.change.is_some_and(|(after, before)| {
            now - before >= SETTLING && now + needed.min(self.sleep * 2 / 5) + MARGIN <= after + self.sleep
        })
    }

    /// Whether a whole pass has found nothing new since the GPU was last active.
    pub fn has_caught_up(&self, active_at: Instant, now: Instant) -> bool {
        now.saturating_duration_since(self.steady_since.max(active_at)) >= self.sleep * 3 / 2
    }

    /// Whether several passes have found nothing new, as when a program repeats itself. The next one still could.
    pub fn knows_all_pcs(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.steady_since) >= self.sleep * 3
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// A decoder that is polled each `step` ms, and whose pass adds PCs from 100 to 120 ms.
    fn asleep_at(step: usize) -> Vec<u32> {
        let start = Instant::now();
        let mut decoder = Decoder::new(100 * MS, start);
        let mut is_asleep = |&time: &u32| {
            decoder.observe(time.clamp(100, 120) as usize - 100, start + time * MS, start + time * MS);
            decoder.is_asleep(20 * MS, start + time * MS)
        };
        (0..400).step_by(step).filter(|time| is_asleep(time)).collect()
    }

    #[test]
    fn a_drain_fits_between_the_end_of_a_pass_and_the_next() {
        let times = asleep_at(2);
        assert!(times.len() > 20 && times.iter().all(|&time| 120 < time && time + 20 < 220), "{times:?}");
    }

    #[test]
    fn rare_polls_never_prove_that_it_sleeps() {
        assert_eq!(asleep_at(60), []);
    }
}
