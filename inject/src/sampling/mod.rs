//! Continuous PC sampling of one context on each GPU, and the rules for when it may be drained or disabled.
//!
//! Draining from another thread while a module is loaded or unloaded has crashed CUPTI. So our thread holds off during
//! and shortly after such events, and the module callbacks themselves drain when that is needed. Disabling with kernels
//! in flight has deadlocked, so it needs proof that there are none.

mod buffer;
mod decoder;
mod pause;
mod publisher;
mod sampler;
mod schedule;
mod session;
mod workload;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cupti_sys::bindings::CUcontext;
use wire::{Counter, Definition, Pause};

use self::pause::LatestDrain;
use self::sampler::{Sampler, Thread};
use self::schedule::DECODE_DELAY;
use self::workload::{Launches, Workload};
use crate::host::{self, lock, lock_within};
use crate::profiler::Profiler;

const HOLD_OFF: Duration = Duration::from_millis(300);
/// How often the decoder is looked at, from `WATCH` before a drain is due.
const POLL: Duration = Duration::from_millis(2);
const WATCH: Duration = Duration::from_millis(120);
/// A drain that is this late is made in the next module callback,
const OVERDUE: Duration = Duration::from_secs(1);
/// and one that is this late is worth a note.
const STARVED: Duration = Duration::from_secs(3);
/// The longest that an engine's thread waits for a drain that is running on ours, and then for the decoder.
const ENGINE_TIMEOUT: Duration = Duration::from_millis(500);
/// The longest that the last drain waits for a safe moment.
const LAST_DRAIN_TIMEOUT: Duration = Duration::from_millis(1200);

struct Slot {
    context: usize,
    device: u32,
    /// Cleared when the context goes, even if the sampler's lock could not be had.
    is_alive: AtomicBool,
    /// A module callback has made the last drain at exit, which our thread could not.
    had_last_drain: AtomicBool,
    /// The launches up to this epoch were over when the program last synchronized the context.
    synchronized_epoch: AtomicU64,
    sampler: Mutex<Option<Sampler>>,
}

#[derive(Default)]
pub struct Samplers {
    pub workload: Workload,
    pub latest_drain: LatestDrain,
    slots: Mutex<Vec<Arc<Slot>>>,
    has_started: AtomicBool,
    has_unsampled_context: AtomicBool,
    launches_at_exit: Mutex<Option<Launches>>,
    running_module_calls: AtomicU32,
    last_module_event: Mutex<Option<Instant>>,
}

impl Slot {
    /// True only with proof: from a synchronization, or from the trace.
    fn has_no_work_in_flight(&self, profiler: &Profiler) -> bool {
        let Profiler { samplers, tracer, .. } = profiler;
        let launches = samplers.workload.look();
        self.synchronized_epoch.load(Relaxed) == launches.epoch
            || (!tracer.awaits_records() && samplers.workload.has_traced_to_the_end(launches))
    }
}

impl Samplers {
    pub fn has_started(&self) -> bool {
        self.has_started.load(Relaxed)
    }

    pub fn start(&self, profiler: &Profiler, context: CUcontext, device: u32) {
        // SeqCst: of two threads that make contexts at once, one sees both flags.
        let outcome =
            if self.try_start(profiler, context, device) { &self.has_started } else { &self.has_unsampled_context };
        outcome.store(true, SeqCst);
        if self.has_started.load(SeqCst) && self.has_unsampled_context.load(SeqCst) {
            profiler.sender.note_uncounted_loss("not every context is sampled, so kernels may have too few samples");
        }
    }

    fn try_start(&self, profiler: &Profiler, context: CUcontext, device: u32) -> bool {
        let slot = Arc::new(Slot {
            context: context as usize,
            device,
            is_alive: true.into(),
            had_last_drain: false.into(),
            synchronized_epoch: self.workload.look().epoch.into(),
            sampler: Mutex::default(),
        });
        {
            let mut slots = lock(&self.slots);
            if slots.iter().any(|taken| taken.device == device) {
                profiler
                    .sender
                    .note(&format!("only the first context on GPU {device} is sampled: CUPTI allows one per GPU"));
                return false;
            }
            slots.push(slot.clone());
        }
        match Sampler::start(profiler, context, device) {
            Ok(sampler) => {
                *lock(&slot.sampler) = Some(sampler);
                profiler.sender.define(&Definition::Started { sampling: true });
                true
            }
            Err(cause) => {
                lock(&self.slots).retain(|other| !Arc::ptr_eq(other, &slot));
                profiler.sender.warn(&format!("sampling is off, so there are no stalls or source lines: {cause}"));
                false
            }
        }
    }

    /// On our own thread: drains each sampler that is due. Returns when to be called again, if that is urgent.
    pub fn drain_due(&self, profiler: &Profiler) -> Option<Instant> {
        let (launches, slots) = (self.workload.look(), self.all());
        let (mut wake_at, mut is_handed_over) = (None, launches.active_at.elapsed() >= DECODE_DELAY);
        for slot in slots.iter().filter(|slot| slot.is_alive.load(SeqCst)) {
            let Some(mut held) = lock_within(&slot.sampler, Duration::ZERO) else {
                is_handed_over = false;
                continue;
            };
            let Some(sampler) = held.as_mut() else { continue };
            wake_at = wake_at.into_iter().chain(self.drain_if_due(profiler, sampler, launches)).min();
            is_handed_over &= !sampler.may_hold_samples(profiler, launches);
            // CUPTI would try to start it again at every launch.
            if sampler.is_silent(profiler, slots.len() == 1)
                && !sampler.may_hold_samples(profiler, launches)
                && self.is_calm()
                && slot.has_no_work_in_flight(profiler)
            {
                sampler.disable(profiler, Thread::Ours);
            }
        }
        if is_handed_over {
            self.workload.handed_over(&profiler.sender.memory, launches.epoch);
        }
        wake_at
    }

    fn drain_if_due(&self, profiler: &Profiler, sampler: &mut Sampler, launches: Launches) -> Option<Instant> {
        let (due, now) = (sampler.due(profiler, launches)?, Instant::now());
        if now >= due.max(sampler.schedule.retry_at()) {
            // Checked under the lock, which a module event takes after it has made itself known.
            if self.is_calm() && sampler.may_drain(launches, true) {
                sampler.drain(profiler, Thread::Ours);
                return None;
            }
            sampler.schedule.postpone(now);
            if now - due >= STARVED && sampler.may_hold_samples(profiler, launches) {
                let cause = if self.is_calm() { "CUPTI kept decoding" } else { "the program kept loading code" };
                profiler.sender.note(&format!(
                    "{cause} for over {} s, during which the samples of GPU {} could not be read. These samples \
                     have the timestamp of the later read, and any overflow is reported",
                    STARVED.as_secs(),
                    sampler.device
                ));
            }
        }
        let due = due.max(sampler.schedule.retry_at());
        Some(if sampler.decoder.is_watched() { due.checked_sub(WATCH)?.max(now + POLL).min(due) } else { due })
    }

    /// On our own thread, because the process may be killed next. Sampling goes on.
    pub fn drain_all(&self, profiler: &Profiler) {
        let launches = self.workload.look();
        if self.drain_last(profiler, launches, false) {
            self.workload.handed_over(&profiler.sender.memory, launches.epoch);
        }
    }

    /// At exit, on our own thread. If another thread goes on loading modules, its next callback makes the last drain.
    pub fn stop_all(&self, profiler: &Profiler) {
        let launches = self.workload.look();
        *lock(&self.launches_at_exit) = Some(launches);
        if !self.drain_last(profiler, launches, true) {
            profiler.sender.note_uncounted_loss(
                "the last samples are missing: another thread was loading code or launching kernels when the program exited",
            );
        }
    }

    pub fn is_any_enabled(&self) -> bool {
        let is_enabled = |slot: &Arc<Slot>| {
            lock_within(&slot.sampler, Duration::ZERO).is_none_or(|held| held.as_ref().is_some_and(Sampler::is_enabled))
        };
        self.all().iter().any(is_enabled)
    }

    /// Takes the samples of `launches` from every sampler. Returns false if one had no safe moment in time.
    fn drain_last(&self, profiler: &Profiler, launches: Launches, stops: bool) -> bool {
        let (deadline, mut waiting, mut tried) = (Instant::now() + LAST_DRAIN_TIMEOUT, self.all(), Vec::new());
        loop {
            waiting.retain(|slot| !slot.had_last_drain.load(SeqCst));
            waiting.retain(|slot| {
                let Some(mut held) = lock_within(&slot.sampler, ENGINE_TIMEOUT) else { return true };
                let Some(sampler) = held.as_mut().filter(|sampler| sampler.is_enabled() && profiler.cupti_is_usable())
                else {
                    return false;
                };
                let latest = self.workload.look();
                let disables = stops && !tried.contains(&slot.context) && slot.has_no_work_in_flight(profiler);
                // Disabling hands over what is not decoded yet. Without it, the decoder needs its time.
                let is_decoded = launches.active_at.elapsed() >= DECODE_DELAY;
                let is_safe = sampler.may_drain(latest, true) && self.is_calm() && slot.is_alive.load(SeqCst);
                if !is_safe || !(disables || is_decoded) {
                    return true;
                }
                sampler.drain(profiler, Thread::Ours);
                tried.push(slot.context);
                if disables && slot.has_no_work_in_flight(profiler) {
                    sampler.disable(profiler, Thread::Ours);
                }
                // A launch or the driver may have kept it from being disabled after all.
                sampler.is_enabled() && !is_decoded
            });
            if waiting.is_empty() || Instant::now() > deadline {
                return waiting.is_empty();
            }
            std::thread::sleep(POLL);
        }
    }

    /// The program's call to synchronize `context`, which was entered at `entered`, has succeeded.
    pub fn context_synchronized(&self, context: CUcontext, entered: u64) {
        let launches = self.workload.look();
        if let Some(slot) = self.slot_of(context).filter(|_| launches.all_came_before(entered)) {
            slot.synchronized_epoch.store(launches.epoch, Relaxed);
        }
    }

    fn all(&self) -> Vec<Arc<Slot>> {
        lock(&self.slots).clone()
    }

    fn slot_of(&self, context: CUcontext) -> Option<Arc<Slot>> {
        lock(&self.slots).iter().find(|slot| slot.context == context as usize).cloned()
    }

    fn is_calm(&self) -> bool {
        self.running_module_calls.load(SeqCst) == 0
            && lock(&self.last_module_event).is_none_or(|at| at.elapsed() >= HOLD_OFF)
    }

    fn mark_module_event(&self) {
        *lock(&self.last_module_event) = Some(Instant::now());
    }

    /// A driver call that loads or unloads code is about to run: lets a running drain finish, and keeps off new ones.
    pub fn code_will_move(&self, profiler: &Profiler) -> Option<Pause> {
        self.running_module_calls.fetch_add(1, SeqCst);
        on_engine_thread(profiler, &self.all(), |_, _| {})
    }

    pub fn code_has_moved(&self) {
        self.mark_module_event();
        let _ = self.running_module_calls.fetch_update(SeqCst, SeqCst, |calls| calls.checked_sub(1));
    }

    /// Drains only where CUPTI requires it or our thread is starved: start-up loads thousands of modules.
    pub fn module_loaded(&self, profiler: &Profiler, context: CUcontext) -> Option<Pause> {
        self.at_module_event(profiler, context, |sampler| {
            let is_overdue = sampler.due(profiler, self.workload.look()).is_some_and(|due| due.elapsed() >= OVERDUE);
            if (std::mem::take(&mut sampler.has_unloaded) || is_overdue) && !sampler.is_quiet(profiler) {
                sampler.drain_in_callback(profiler);
            }
            sampler.decoder.expect_new_pcs(Instant::now());
        })
    }

    pub fn module_unloading(&self, profiler: &Profiler, context: CUcontext) -> Option<Pause> {
        self.at_module_event(profiler, context, |sampler| {
            if !sampler.is_quiet(profiler) {
                sampler.drain_in_callback(profiler);
            }
            sampler.has_unloaded = true;
        })
    }

    fn at_module_event(&self, profiler: &Profiler, context: CUcontext, act: impl Fn(&mut Sampler)) -> Option<Pause> {
        self.mark_module_event();
        let pause = on_engine_thread(profiler, self.slot_of(context).as_slice(), |slot, held| {
            let Some(sampler) = held.as_mut() else { return };
            let Some(launches) = *lock(&self.launches_at_exit) else { return act(sampler) };
            let is_decoded = launches.active_at.elapsed() >= DECODE_DELAY;
            sampler.drain_in_callback(profiler);
            if slot.has_no_work_in_flight(profiler) {
                sampler.disable(profiler, Thread::Engine);
            }
            slot.had_last_drain.store(is_decoded, SeqCst);
        });
        self.mark_module_event();
        pause
    }

    /// Disables without proof, as NVIDIA's own sample does here: the sampler must not outlive its context.
    pub fn context_ending(&self, profiler: &Profiler, context: CUcontext) -> Option<Pause> {
        let slot = self.slot_of(context)?;
        slot.is_alive.store(false, SeqCst);
        let pause = on_engine_thread(profiler, std::slice::from_ref(&slot), |_, held| {
            if let Some(mut sampler) = held.take() {
                sampler.drain_in_callback(profiler);
                sampler.disable(profiler, Thread::Engine);
                sampler.close(profiler);
            }
        });
        lock(&self.slots).retain(|other| !Arc::ptr_eq(other, &slot));
        pause
    }
}

/// The one wait that we put an engine's thread through. It has a deadline, and its cost is reported.
fn on_engine_thread(
    profiler: &Profiler,
    slots: &[Arc<Slot>],
    act: impl Fn(&Slot, &mut Option<Sampler>),
) -> Option<Pause> {
    let (began, start) = (Instant::now(), host::now());
    for slot in slots {
        match lock_within(&slot.sampler, ENGINE_TIMEOUT) {
            Some(mut sampler) => act(slot, &mut sampler),
            None => profiler.sender.note_uncounted_loss(
                "reading the samples took too long when code or a context changed, so some samples may be missing",
            ),
        }
    }
    let waited = if slots.is_empty() { 0 } else { began.elapsed().as_nanos() as u64 };
    profiler.sender.memory.count(Counter::EngineWaitNs, waited);
    (waited >= pause::SHORTEST_NS).then_some(Pause { start, end: start + waited })
}
