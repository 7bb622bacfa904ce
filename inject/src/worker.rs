//! The library's one thread: it flushes, drains, reconnects, and asks the driver what callbacks may not.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use cupti_sys::Driver;
use wire::{Definition, Priority};

use crate::host::{self, lock};
use crate::link;
use crate::outlet::BulkLane;
use crate::profiler::Profiler;

const TICK: Duration = Duration::from_millis(100);
const RECONNECT_INTERVAL: Duration = Duration::from_millis(300);
/// The longest that the program's exit is held up, should CUPTI hang.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);
const CLOCK_STEP_NS: u64 = 1_000_000_000;

#[derive(Default)]
pub struct Worker {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    is_running: bool,
    has_work: bool,
    must_finish: bool,
    has_finished: bool,
    new_devices: Vec<u32>,
}

impl Worker {
    /// Starts the thread with the first context, so that a process which makes none pays nothing.
    pub fn add_device(&self, profiler: &'static Profiler, device: u32) {
        let mut state = lock(&self.state);
        state.new_devices.push(device);
        if !state.is_running {
            match host::spawn("pping", || profiler.worker.run(profiler)) {
                Ok(()) => state.is_running = true,
                Err(error) => {
                    profiler.outlet.warn(&format!("only launches are counted: a thread cannot be started: {error}"))
                }
            }
        }
        drop(state);
        self.wake();
    }

    pub fn wake(&self) {
        lock(&self.state).has_work = true;
        self.changed.notify_all();
    }

    /// From the exit handler. The last work is done on our thread, so that the wait for it can have a deadline.
    pub fn finish(&self) {
        let mut state = lock(&self.state);
        state.must_finish = true;
        self.changed.notify_all();
        drop(self.changed.wait_timeout_while(state, EXIT_PATIENCE, |state| state.is_running && !state.has_finished));
    }

    fn run(&self, profiler: &Profiler) {
        let mut chores = Chores::new(profiler);
        loop {
            let (new_devices, must_finish) = self.wait_for_work();
            new_devices.into_iter().for_each(|device| chores.describe_device(device));
            if must_finish {
                break;
            }
            chores.tick_if_due();
            while profiler.tracer.publish_next(profiler, &mut chores.lane) {
                chores.tick_if_due();
                if lock(&self.state).must_finish {
                    break;
                }
            }
        }
        chores.finish();
        lock(&self.state).has_finished = true;
        self.changed.notify_all();
    }

    fn wait_for_work(&self) -> (Vec<u32>, bool) {
        let waited =
            self.changed.wait_timeout_while(lock(&self.state), TICK, |state| !state.has_work && !state.must_finish);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.has_work = false;
        (std::mem::take(&mut state.new_devices), state.must_finish)
    }
}

struct Chores<'a> {
    profiler: &'a Profiler,
    lane: BulkLane,
    /// The last tick, on the monotonic clock and on the wall clock.
    ticked: (Instant, u64),
    linked_at: Instant,
    has_said_unlinked: bool,
}

impl<'a> Chores<'a> {
    fn new(profiler: &'a Profiler) -> Self {
        let now = Instant::now();
        let mut chores = Self {
            profiler,
            lane: BulkLane::new(Priority::Trace),
            ticked: (now, host::now()),
            linked_at: now,
            has_said_unlinked: false,
        };
        chores.maintain_link();
        chores
    }

    fn tick_if_due(&mut self) {
        let profiler = self.profiler;
        let elapsed = self.ticked.0.elapsed();
        if elapsed < TICK {
            return;
        }
        let expected = self.ticked.1 + elapsed.as_nanos() as u64;
        self.ticked = (Instant::now(), host::now());
        if self.ticked.1.abs_diff(expected) > CLOCK_STEP_NS {
            let seconds = (self.ticked.1 as f64 - expected as f64) / 1e9;
            profiler.outlet.note(&format!(
                "the system clock was stepped by {seconds:+.0} s, which shifts later times but not durations"
            ));
        }
        profiler.outlet.memory.beat();
        if self.linked_at.elapsed() >= RECONNECT_INTERVAL {
            self.maintain_link();
        }
        profiler.tracer.flush(profiler, false);
        profiler.samplers.drain_due(profiler);
    }

    fn maintain_link(&mut self) {
        self.linked_at = Instant::now();
        if let Err(cause) = link::maintain(&self.profiler.settings.sockets)
            && !std::mem::replace(&mut self.has_said_unlinked, true)
        {
            host::say(&cause);
        }
    }

    fn describe_device(&self, ordinal: u32) {
        let outlet = &self.profiler.outlet;
        let Some(driver) = Driver::already_loaded() else { return };
        if let Some(version) = driver.version() {
            outlet.fact("cuda_driver_version", format!("{}.{}", version / 1000, version % 1000 / 10));
        }
        if let Some(device) = driver.device(ordinal) {
            let attributes = device.attributes.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
            outlet.define(&Definition::Device { ordinal, name: device.name, uuid: device.uuid, attributes });
        }
    }

    fn finish(mut self) {
        let profiler = self.profiler;
        self.maintain_link();
        while profiler.tracer.publish_next(profiler, &mut self.lane) {}
        profiler.tracer.flush(profiler, true);
        while profiler.tracer.publish_next(profiler, &mut self.lane) {}
        profiler.samplers.stop_all(profiler);
        profiler.outlet.memory.finish();
    }
}
