//! The capture's clock. It never jumps while an engine is recorded, and never returns to a time that has been recorded.
//! In between it follows the wall clock.

use wire::clock::{self, LEAST_STEP_NS};

use crate::catalog::SharedCatalog;

pub struct CaptureClock {
    recorded_until: u64,
    /// As the capture states it.
    wall_lead: i64,
}

impl CaptureClock {
    /// `recorded_until` is the time of the capture's last event.
    pub fn start(recorded_until: u64) -> Self {
        clock::shift(clock::wall_lead());
        clock::shift(recorded_until.checked_signed_diff(clock::now()).unwrap_or(0).max(0));
        Self { recorded_until, wall_lead: 0 }
    }

    pub fn warn_if_ahead(&self, catalog: &SharedCatalog) {
        if let ahead @ 1_000_000_000.. = clock::wall_lead().saturating_neg() {
            catalog.warn(format!(
                "the capture ends {} later than the current system time. The capture's clock continues from its \
                 end, so later timestamps differ from the system clock",
                analyze::units::duration(ahead.unsigned_abs())
            ));
        }
    }

    pub fn keep(&mut self, is_recording: bool, catalog: &SharedCatalog) {
        let (now, mut wall_lead) = (clock::now(), clock::wall_lead());
        if is_recording {
            self.recorded_until = now;
        }
        if wall_lead.unsigned_abs() < LEAST_STEP_NS {
            wall_lead = 0;
        } else if !is_recording && now.saturating_add_signed(wall_lead) > self.recorded_until {
            clock::shift(std::mem::take(&mut wall_lead));
        }
        if wall_lead.abs_diff(self.wall_lead) >= LEAST_STEP_NS {
            self.wall_lead = wall_lead;
            catalog.lock().update_session(|session| session.wall_lead = wall_lead);
        }
    }
}

/// What is to be added to the times of an engine whose clock has this origin. `earlier` is what an earlier collector
/// added: that stays, and if the engine is alone, our clock is set by it.
pub fn shift_for(origin: Option<u64>, earlier: Option<i64>, catalog: &SharedCatalog) -> i64 {
    let shift = origin.map_or(0, |origin| clock::origin().wrapping_sub(origin) as i64);
    let kept = earlier.unwrap_or(if shift.unsigned_abs() < LEAST_STEP_NS { 0 } else { shift });
    let (mut catalog, correction) = (catalog.lock(), kept.saturating_sub(shift));
    if correction.unsigned_abs() >= LEAST_STEP_NS && !catalog.has_engines() {
        clock::shift(correction);
        catalog.update_session(|session| session.started = session.started.saturating_add_signed(correction));
    }
    kept
}
