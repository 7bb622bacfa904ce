//! One device's sampler: draining it at a safe moment, and giving up on it when it keeps failing or stays silent.

use std::time::{Duration, Instant};

use cupti_sys::bindings::{
    CUPTI_ERROR_HARDWARE_BUSY, CUPTI_ERROR_INSUFFICIENT_PRIVILEGES, CUPTI_ERROR_OUT_OF_MEMORY, CUcontext,
};
use cupti_sys::{CuptiError, Driver};
use wire::Counter;
use wire::settings::Period;

use super::decoder::Decoder;
use super::publisher::Publisher;
use super::schedule::{DECODE_DELAY, INTERVALS, Schedule};
use super::session::Session;
use super::workload::Launches;
use super::{ENGINE_TIMEOUT, POLL};
use crate::profiler::Profiler;
use crate::{host, thread};

/// An overflow can be permanent, and the only known fix, disabling under load, is not known to be safe.
const MAX_FAILED_DRAINS: u32 = 6;
/// Bounds the drain of a backlog that never ends.
const MAX_FETCHES: usize = 1024;

const OVERFLOW: &str = "the hardware buffer overflowed. Raise --period or --hardware-buffer";

/// A sampler is silent if it has given nothing for this long a time of launches, in which kernels ran for this many
/// sampling periods at 1 GHz. Where kernels are not timed, the launches must go on for longer.
const SILENCE: Duration = Duration::from_secs(3);
const SILENT_PERIODS: u64 = 256;
const UNTIMED_SILENCE: Duration = Duration::from_secs(10);

/// On whose time a drain runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Thread {
    Ours,
    Engine,
}

/// The latest drain.
struct Drained {
    at: Instant,
    epoch: u64,
    /// It came after all work was decoded, and left nothing behind.
    is_complete: bool,
}

pub struct Sampler {
    pub device: u32,
    context: usize,
    /// The exponent; zero if unknown.
    period: u32,
    /// None once it is disabled.
    session: Option<Session>,
    publisher: Publisher,
    pub schedule: Schedule,
    pub decoder: Decoder,
    failed_drains: u32,
    drained: Drained,
    /// The last drain that had samples, or before which something was launched.
    busy_at: Instant,
    /// Until the first sample: for how long the program had been launching, and the GPU running, at the start and at the
    /// latest drain.
    without_samples: Option<[(Duration, u64); 2]>,
    /// A module has been unloaded since the last one was loaded, so the next may take over its addresses.
    pub has_unloaded: bool,
}

impl Sampler {
    pub fn start(profiler: &Profiler, context: CUcontext, device: u32) -> Result<Self, String> {
        let Profiler { cupti, settings, sender, samplers, .. } = profiler;
        cupti_sys::permission::check(host::variable)?;
        let session = Session::open(cupti, context, settings)?;
        let asked = if let Period::PowerOfTwo(exponent) = settings.period { Some(exponent) } else { None };
        let period = session.period(cupti).or(asked);
        period.into_iter().for_each(|period| sender.fact("period", period));
        session.hardware_buffer_bytes(cupti).into_iter().for_each(|bytes| sender.fact("hardware_buffer_bytes", bytes));
        let [shorter, longer] = INTERVALS.map(|interval| interval.as_secs());
        sender.fact("drain_interval", format_args!("{shorter} or {longer} s"));
        let (now, launches, period) = (Instant::now(), samplers.workload.look(), period.unwrap_or(0));
        Ok(Self {
            device,
            context: context as usize,
            period,
            publisher: Publisher::new(profiler, device, period, &session.reasons),
            schedule: Schedule::new(now),
            decoder: Decoder::new(session.decoder_sleep(cupti), now),
            session: Some(session),
            failed_drains: 0,
            drained: Drained { at: now, epoch: launches.epoch, is_complete: true },
            busy_at: now,
            without_samples: Some([(launches.active_for, samplers.workload.traced_ns(device)); 2]),
            has_unloaded: false,
        })
    }

    pub fn is_enabled(&self) -> bool {
        self.session.is_some()
    }

    fn is_working(&self, profiler: &Profiler) -> bool {
        self.is_enabled() && self.failed_drains < MAX_FAILED_DRAINS && profiler.cupti_is_usable()
    }

    pub fn may_hold_samples(&self, profiler: &Profiler, launches: Launches) -> bool {
        let Drained { at, epoch, is_complete } = self.drained;
        self.is_working(profiler) && !(is_complete && epoch == launches.epoch && launches.active_at <= at)
    }

    /// When it is next to be drained. Never, until the next launch, once a drain of an idle GPU has come back empty.
    pub fn due(&mut self, profiler: &Profiler, launches: Launches) -> Option<Instant> {
        let (has_work, now) = (self.may_hold_samples(profiler, launches), self.watch_decoder());
        if !has_work {
            self.publisher.nothing_ran();
        }
        self.schedule.note_edge(profiler.sender.memory.latest_edge(), now);
        if !has_work && self.is_quiet(profiler) {
            self.schedule.rest(now);
            return None;
        }
        self.is_working(profiler).then(|| self.schedule.due(launches, has_work, now))
    }

    fn watch_decoder(&mut self) -> Instant {
        // The time is taken on both sides, since our thread may lose its core in between.
        let (before, count) = (Instant::now(), self.session.as_ref().and_then(Session::decoded_pcs));
        let now = Instant::now();
        count.into_iter().for_each(|count| self.decoder.observe(count, before, now));
        now
    }

    /// Whether the decoder is unlikely to add a PC during a drain that begins now. `may_be_busy` is for a caller that
    /// cannot count on the launches to pause.
    pub fn may_drain(&mut self, launches: Launches, may_be_busy: bool) -> bool {
        // First, because it may take milliseconds.
        self.session.iter_mut().for_each(Session::make_room);
        let now = self.watch_decoder();
        self.decoder.expect_new_pcs(launches.burst_began);
        !self.decoder.is_watched()
            || launches.epoch == 0
            || self.decoder.is_asleep(self.schedule.cost(), now)
            || self.decoder.has_caught_up(launches.active_at, now)
            || (may_be_busy && self.decoder.knows_all_pcs(now))
    }

    /// For samples that would otherwise be lost. Losing them is better than a drain that may crash.
    pub fn drain_in_callback(&mut self, profiler: &Profiler) {
        let began = Instant::now();
        while self.is_working(profiler) {
            if self.may_drain(profiler.samplers.workload.look(), began.elapsed() > ENGINE_TIMEOUT / 2) {
                return self.drain(profiler, Thread::Engine);
            } else if began.elapsed() > ENGINE_TIMEOUT {
                return profiler.sender.note_uncounted_loss(
                    "CUPTI kept decoding when code or a context changed, so some samples may be missing",
                );
            }
            std::thread::sleep(POLL);
        }
    }

    /// Only right after [`Self::may_drain`].
    pub fn drain(&mut self, profiler: &Profiler, thread: Thread) {
        if !self.is_working(profiler) {
            return;
        }
        let (began, launches) = (Instant::now(), profiler.samplers.workload.look());
        let has_work = self.may_hold_samples(profiler, launches);
        let (cost, is_whole) = self.in_context(profiler, thread, |sampler, _| sampler.fetch_all(profiler, thread));
        profiler.sender.memory.count(Counter::Drains, 1);
        let had_samples = self.publisher.end_drain(profiler, self.drained.epoch != launches.epoch);
        if had_samples || self.drained.epoch != launches.epoch {
            self.busy_at = began;
        }
        let is_idle = began.saturating_duration_since(launches.active_at) >= DECODE_DELAY;
        self.schedule.drained(began, is_idle, has_work.then_some(cost));
        if has_work {
            self.decoder.tried(had_samples);
        }
        self.drained = Drained { at: began, epoch: launches.epoch, is_complete: is_whole && (is_idle || !has_work) };
        let so_far = (launches.active_for, profiler.samplers.workload.traced_ns(self.device));
        self.without_samples =
            self.without_samples.filter(|_| is_whole && !had_samples).map(|[start, _]| [start, so_far]);
    }

    /// Returns the time spent in CUPTI, and whether all that was decoded has come. One call is the rule.
    fn fetch_all(&mut self, profiler: &Profiler, thread: Thread) -> (Duration, bool) {
        let Profiler { cupti, sender, samplers, .. } = profiler;
        let deadline = Instant::now() + Duration::from_millis(if thread == Thread::Ours { 2000 } else { 250 });
        let (mut cost, mut empty_fetches) = (Duration::ZERO, 0);
        for fetches in 1.. {
            let Some(session) = &mut self.session else { break };
            let began = Instant::now();
            if thread == Thread::Ours {
                samplers.latest_drain.begin(host::now());
            }
            let (outcome, buffer) = session.fetch(cupti);
            if thread == Thread::Ours {
                samplers.latest_drain.end(host::now());
            }
            let (took, header) = (began.elapsed(), buffer.header());
            if fetches == 1 {
                // Now, so that each sample is of a launch from before the drain's time.
                self.publisher.begin_drain();
            }
            cost += took;
            sender.memory.count(Counter::DrainNs, took.as_nanos() as u64);
            if header.hardwareBufferFull != 0 {
                self.schedule.hurry();
            }
            if let Err(error) = outcome {
                self.report_failure(profiler, error, header.hardwareBufferFull != 0);
                return (cost, false);
            }
            self.failed_drains = 0;
            self.publisher.publish(profiler, buffer, thread == Thread::Ours);
            if header.hardwareBufferFull != 0 {
                let device = self.device;
                sender
                    .note_uncounted_loss(&format!("an unknown number of samples was lost on GPU {device}: {OVERFLOW}"));
            }
            if header.totalNumPcs > 0 {
                self.decoder.fetched(session.decoded_pcs().unwrap_or(0), began);
            }
            empty_fetches = if header.totalNumPcs == 0 { empty_fetches + 1 } else { 0 };
            if !session.has_backlog() || empty_fetches == 2 {
                break;
            } else if fetches == MAX_FETCHES || Instant::now() > deadline {
                self.schedule.hurry();
                sender.note_uncounted_loss(
                    "samples arrived faster than they were read, so some may be late or missing. Raise --period",
                );
                return (cost, false);
            }
            while !self.may_drain(samplers.workload.look(), false) && self.decoder.shows_its_passes() {
                if Instant::now() > deadline {
                    return (cost, false);
                }
                std::thread::sleep(POLL);
            }
        }
        (cost, true)
    }

    /// Runs `act` with the sampler's context current, and tells it whether that is so. A callback may not call the
    /// driver, and has the context already.
    fn in_context<T>(&mut self, profiler: &Profiler, thread: Thread, act: impl FnOnce(&mut Self, bool) -> T) -> T {
        if thread == Thread::Engine {
            return act(self, true);
        }
        // While the thread's state is in use, our own driver calls are not recorded as the program's.
        let make_current = |context: usize| {
            // SAFETY: the context is null, or has not been destroyed: its callback waits for this sampler's lock.
            let set = |_: &mut _| Driver::already_loaded().is_some_and(|it| unsafe { it.make_current(context as _) });
            thread::with(profiler.session, set) == Some(true)
        };
        let is_current = make_current(self.context);
        let result = act(self, is_current);
        make_current(0);
        result
    }

    /// Whether a drain could only come back empty, as it does while a program unloads its modules one by one.
    pub fn is_quiet(&self, profiler: &Profiler) -> bool {
        self.drained.at - self.busy_at >= DECODE_DELAY
            && self.session.as_ref().is_none_or(|session| !session.has_backlog() && session.decoded_pcs() == Some(0))
            && self.drained.epoch == profiler.samplers.workload.look().epoch
    }

    /// Says so, once, if it is. Launches do not tell of their GPU, so they count only for a process's only sampler.
    pub fn is_silent(&self, profiler: &Profiler, is_only: bool) -> bool {
        let Some([start, latest]) = self.without_samples.filter(|_| self.is_working(profiler)) else { return false };
        let (active_for, traced_ns) = (latest.0 - start.0, latest.1 - start.1);
        let is_silent = match traced_ns {
            0 => is_only && active_for >= UNTIMED_SILENCE && (1..=20).contains(&self.period),
            _ => active_for >= SILENCE && self.period > 0 && traced_ns >> self.period.min(63) >= SILENT_PERIODS,
        };
        if is_silent {
            profiler.sender.warn(&format!(
                "sampling was on but gave no samples on GPU {} after seconds of launches, so sampling stops when \
                 that GPU is idle. Another process may be using the GPU's PC sampler (another profiler or \
                 engine, or DCGM), permission may be missing, or sampling may not work with these settings (try \
                 --mode sample, then --period cupti). `pping doctor` checks them",
                self.device
            ));
        }
        is_silent
    }

    fn report_failure(&mut self, profiler: &Profiler, error: CuptiError, overflowed: bool) {
        self.failed_drains += 1;
        let cause = match error.code {
            CUPTI_ERROR_OUT_OF_MEMORY if overflowed => format!("{OVERFLOW} ({error})"),
            CUPTI_ERROR_OUT_OF_MEMORY if profiler.settings.hardware_buffer.is_some() => {
                format!("some GPUs fail whenever --hardware-buffer is set. Omit that option ({error})")
            }
            _ => error.explain(),
        };
        let (sender, device) = (profiler.sender, self.device);
        let lost = format!("an unknown number of samples was lost on GPU {device}: {cause}");
        let stopped = format!("sampling has stopped on GPU {device} after repeated failures");
        sender.memory.count(Counter::UncountedLosses, 1);
        // A refusal is the operator's to fix, so its one line comes at once.
        let is_refusal = matches!(error.code, CUPTI_ERROR_INSUFFICIENT_PRIVILEGES | CUPTI_ERROR_HARDWARE_BUSY);
        match (self.failed_drains == MAX_FAILED_DRAINS, is_refusal) {
            (false, false) => _ = sender.note(&lost),
            (false, true) => sender.warn(&lost),
            (true, false) => sender.warn(&format!("{stopped}: {cause}")),
            (true, true) => _ = sender.note(&stopped),
        }
    }

    /// Only with no work in flight, and after a drain: CUPTI hands over the rest only as far as it fits.
    pub fn disable(&mut self, profiler: &Profiler, thread: Thread) {
        if !self.is_enabled() || !profiler.cupti_is_usable() {
            return;
        }
        let closed = self.in_context(profiler, thread, |sampler, is_current| {
            Some(sampler.session.take_if(|_| is_current)?.close(&profiler.cupti))
        });
        match closed {
            Some(Ok(rest)) if rest.header().totalNumPcs > 0 => {
                self.publisher.begin_drain();
                self.publisher.publish(profiler, &rest, thread == Thread::Ours);
                self.publisher.end_drain(profiler, false);
                if rest.header().remainingNumPcs > 0 {
                    profiler.sender.note_uncounted_loss(
                        "an unknown number of the last samples was lost: CUPTI held more than it could return",
                    );
                }
            }
            Some(Err(error)) => profiler.sender.note_uncounted_loss(&format!(
                "the last samples on GPU {} may be missing: {}",
                self.device,
                error.explain()
            )),
            Some(Ok(_)) | None => {}
        }
    }

    pub fn close(self, profiler: &Profiler) {
        self.publisher.close(profiler);
    }
}
