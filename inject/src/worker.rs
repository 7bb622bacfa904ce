//! The library's main thread: it flushes, drains, and asks the driver what callbacks may not.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use cupti_sys::Driver;
use wire::{Counter, Definition, Priority};

use crate::cost::{CostMeter, Costs};
use crate::host::{self, lock};
use crate::profiler::Profiler;
use crate::sender::BulkLane;
use crate::session::Session;
use crate::thread;
use crate::tracing::Reason;

const TICK: Duration = Duration::from_millis(100);
/// The longest that the program's exit is held up, should CUPTI hang.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Worker {
    was_started: AtomicBool,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    is_running: bool,
    has_work: bool,
    must_finish: bool,
    has_finished: bool,
    /// How many flushes the program has asked for, and how many of them are done.
    flushes_asked: u64,
    flushes_done: u64,
    new_devices: Vec<(&'static Profiler, u32)>,
}

impl Worker {
    /// Called for the first context, step, range or annotation, so that a process with none of them pays nothing.
    #[inline]
    pub fn start(&self, session: &'static Session) {
        if self.was_started.load(Ordering::Relaxed) || self.was_started.swap(true, Ordering::Relaxed) {
            return;
        }
        let mut state = lock(&self.state);
        match host::spawn("pping", move || session.worker.run(session)) {
            Ok(()) => state.is_running = true,
            Err(error) => {
                session.sender.warn(&format!("only launches are counted: a thread cannot be started: {error}"))
            }
        }
    }

    pub fn add_device(&self, profiler: &'static Profiler, device: u32) {
        lock(&self.state).new_devices.push((profiler, device));
        self.start(profiler.session);
        self.wake();
    }

    pub fn wake(&self) {
        lock(&self.state).has_work = true;
        self.changed.notify_all();
    }

    /// Waits until our thread has taken what CUPTI holds.
    pub fn flush(&self) {
        let mut state = lock(&self.state);
        (state.flushes_asked, state.has_work) = (state.flushes_asked + 1, true);
        let asked = state.flushes_asked;
        self.changed.notify_all();
        let is_pending = |state: &mut State| state.is_running && !state.has_finished && state.flushes_done < asked;
        drop(self.changed.wait_timeout_while(state, FLUSH_TIMEOUT, is_pending));
    }

    /// From the exit handler. The last work is done on our thread, so that the wait for it can have a deadline.
    pub fn finish(&self) {
        let mut state = lock(&self.state);
        if std::mem::replace(&mut state.must_finish, true) {
            return;
        }
        self.changed.notify_all();
        drop(self.changed.wait_timeout_while(state, EXIT_TIMEOUT, |state| state.is_running && !state.has_finished));
    }

    fn run(&self, session: &'static Session) {
        session.file_worker.start(session);
        let mut chores = Chores::new(session);
        loop {
            let (new_devices, must_finish) = self.wait_for_work(chores.time_to_next());
            new_devices.into_iter().for_each(|(profiler, device)| chores.add_device(profiler, device));
            if must_finish {
                break;
            }
            host::say_for_other_threads();
            self.flush_if_asked(&mut chores);
            chores.do_what_is_due();
            while chores.publish_next() {
                chores.do_what_is_due();
                let state = lock(&self.state);
                if state.must_finish || state.flushes_done < state.flushes_asked {
                    break;
                }
            }
        }
        chores.finish();
        lock(&self.state).has_finished = true;
        self.changed.notify_all();
    }

    fn flush_if_asked(&self, chores: &mut Chores) {
        let state = lock(&self.state);
        let (asked, is_pending) = (state.flushes_asked, state.flushes_done < state.flushes_asked);
        drop(state);
        if is_pending {
            chores.hand_over();
            lock(&self.state).flushes_done = asked;
            self.changed.notify_all();
        }
    }

    fn wait_for_work(&self, timeout: Duration) -> (Vec<(&'static Profiler, u32)>, bool) {
        let waited =
            self.changed.wait_timeout_while(lock(&self.state), timeout, |state| !state.has_work && !state.must_finish);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        state.has_work = false;
        (std::mem::take(&mut state.new_devices), state.must_finish)
    }
}

struct Chores {
    session: &'static Session,
    /// From the first context on.
    profiler: Option<&'static Profiler>,
    cost: CostMeter,
    cost_measured_at: Instant,
    lane: BulkLane,
    /// When the samplers next need attention, if they cannot wait for a tick.
    drain_at: Option<Instant>,
    ticked_at: Instant,
}

impl Chores {
    fn new(session: &'static Session) -> Self {
        let now = Instant::now();
        Self {
            session,
            profiler: None,
            cost: CostMeter::new(session.settings.overhead_budget / 100.0),
            cost_measured_at: now,
            lane: BulkLane::new(Priority::Trace),
            drain_at: None,
            ticked_at: now,
        }
    }

    fn time_to_next(&self) -> Duration {
        self.drain_at.into_iter().fold(self.ticked_at + TICK, Instant::min).saturating_duration_since(Instant::now())
    }

    fn do_what_is_due(&mut self) {
        if self.time_to_next().is_zero() {
            // Before the tick, whose flush would make this rank's drain later than the others'.
            self.drain_at = self.profiler.and_then(|profiler| profiler.samplers.drain_due(profiler));
            self.tick_if_due();
        }
    }

    fn tick_if_due(&mut self) {
        let sender = &self.session.sender;
        if self.ticked_at.elapsed() < TICK {
            return;
        }
        self.ticked_at = Instant::now();
        sender.check_wall_clock();
        sender.memory.beat();
        self.measure_cost();
        if let Some(profiler) = self.profiler {
            profiler.tracer.flush(profiler, false);
        }
    }

    fn hand_over(&mut self) {
        let Some(profiler) = self.profiler else { return };
        self.take_records(profiler, false);
        profiler.samplers.drain_all(profiler);
        self.take_records(profiler, false);
        self.measure_cost();
    }

    fn take_records(&mut self, profiler: &Profiler, is_forced: bool) {
        while self.publish_next() {}
        profiler.tracer.flush(profiler, is_forced);
        while self.publish_next() {}
    }

    fn measure_cost(&mut self) {
        let elapsed = std::mem::replace(&mut self.cost_measured_at, Instant::now()).elapsed();
        let Some(profiler @ Profiler { sender, tracer, .. }) = self.profiler else { return };
        let reading = self.cost.tick(elapsed, Costs::read(&sender.memory));
        sender.memory.count(Counter::WorkingNs, reading.working.as_nanos() as u64);
        if let Some(share) = reading.excess {
            tracer.graphs.ask_for_whole(Reason::Cost(share));
        }
        tracer.graphs.tick(profiler);
    }

    fn publish_next(&mut self) -> bool {
        self.profiler.is_some_and(|profiler| profiler.tracer.publish_next(profiler, &mut self.lane))
    }

    fn add_device(&mut self, profiler: &'static Profiler, ordinal: u32) {
        self.profiler = Some(profiler);
        // While the thread's state is in use, our own driver calls are not recorded as the program's.
        thread::with(self.session, |_| self.describe_device(ordinal));
    }

    fn describe_device(&self, ordinal: u32) {
        let sender = &self.session.sender;
        let Some(driver) = Driver::already_loaded() else { return };
        if let Some(version) = driver.version() {
            sender.fact("cuda_driver_version", format!("{}.{}", version / 1000, version % 1000 / 10));
        }
        if let Some(device) = driver.device(ordinal) {
            let attributes = device.attributes.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
            sender.define(&Definition::Device { ordinal, name: device.name, uuid: device.uuid, attributes });
        }
    }

    fn finish(mut self) {
        self.measure_cost();
        self.session.file_worker.finish();
        host::say_for_other_threads();
        if let Some(profiler) = self.profiler {
            profiler.last_flush_begins();
            // The records come first: they are safe should a drain hang, and they show whether work is in flight.
            self.take_records(profiler, false);
            profiler.samplers.stop_all(profiler);
            self.take_records(profiler, false);
            // A forced flush beside sampling has ended CUPTI's callbacks, so then it is only for records that need it.
            if !profiler.samplers.is_any_enabled() || profiler.tracer.awaits_records() {
                self.take_records(profiler, true);
            }
        }
        self.session.sender.memory.finish();
    }
}
