//! Notices steps of the wall clock, from which CUPTI and the engines' plugins take their times.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU64};

use wire::Definition;
use wire::clock::{self, ClockStep, LEAST_STEP_NS};

use crate::sender::RecordSender;

/// A smaller step is corrected without a note.
const NOTABLE_STEP_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub struct WallClock {
    /// As the collector was last told.
    lead: AtomicI64,
    checked_at: AtomicU64,
}

impl WallClock {
    /// To be called before times of the wall clock are sent. Returns by how much it is ahead of ours.
    pub fn check(&self, sender: &RecordSender) -> i64 {
        // Acquire, with the release below: records that follow come after the step's definition.
        let (known, from, began) = (self.lead.load(Acquire), self.checked_at.load(Relaxed), clock::now());
        let wall_lead = clock::wall_lead();
        let has_stepped = wall_lead.abs_diff(known) >= LEAST_STEP_NS;
        if has_stepped {
            // Two threads may both send it, which the collector allows for.
            sender.append(&Definition::ClockStepped(ClockStep { from, to: clock::now(), wall_lead }), &[]);
            self.lead.store(wall_lead, Release);
        }
        if wall_lead.abs_diff(known) > NOTABLE_STEP_NS {
            let seconds = (wall_lead as f64 - known as f64) / 1e9;
            sender.note(&format!(
                "the system clock was stepped by {seconds:+.0} s. The capture's clock ignored that step, so \
                 durations are correct, and later timestamps differ from the system clock"
            ));
        }
        self.checked_at.store(began, Relaxed);
        if has_stepped { wall_lead } else { known }
    }
}
