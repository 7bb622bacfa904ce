//! Start-up, and the choice between sampling and tracing.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::sync::{Mutex, OnceLock};

use cupti_sys::Cupti;
use cupti_sys::bindings::CUcontext;
use wire::settings::{GraphMode, Mode};

use crate::code::Code;
use crate::devices::Devices;
use crate::graphs::Graphs;
use crate::recapture::Recaptures;
use crate::sampling::Samplers;
use crate::sender::RecordSender;
use crate::session::{self, Session};
use crate::settings::Settings;
use crate::tracing::Tracer;
use crate::worker::Worker;
use crate::{callbacks, host, identity, tracing};

static PROFILER: OnceLock<Profiler> = OnceLock::new();

pub struct Profiler {
    pub session: &'static Session,
    /// These three are the session's.
    pub settings: &'static Settings,
    pub sender: &'static RecordSender,
    pub worker: &'static Worker,
    pub cupti: Cupti,
    pub code: Code,
    pub devices: Devices,
    pub graphs: Mutex<Graphs>,
    pub recaptures: Mutex<Recaptures>,
    pub samplers: Samplers,
    pub tracer: Tracer,
    /// CUPTI has shut itself down after a fatal error, and must not be called again.
    cupti_is_gone: AtomicBool,
    has_had_context: AtomicBool,
    next_launch: AtomicU8,
}

/// What is special about the next launch.
const USUAL: u8 = 0;
const FIRST: u8 = 1;
const AFTER_LAST_FLUSH: u8 = 2;

/// Runs the body of a callback, unless the library is off.
#[inline]
pub fn with_profiler(body: impl FnOnce(&'static Profiler)) {
    host::guarded(|| {
        if let Some(profiler) = PROFILER.get() {
            body(profiler);
        }
    });
}

pub fn start() {
    let Some(session) = session::start() else { return };
    let Session { settings, sender, worker, .. } = session;
    let mapped_before = cupti_sys::mapped_cupti_copies();
    let cupti = Cupti::load(settings.cupti.as_deref());
    let cupti = match cupti {
        Ok(cupti) => cupti,
        Err(error) => return sender.warn(&format!("not profiling: {error}")),
    };
    let is_other_copy = |copy: &&std::path::PathBuf| copy.canonicalize().ok() != cupti.path.canonicalize().ok();
    if let Some(other) = mapped_before.iter().find(is_other_copy) {
        sender.note(&format!(
            "{} is used, but {} is also loaded. Two copies of CUPTI can leave sampling empty; set PPING_CUPTI to the one that the program loads",
            cupti.path.display(),
            other.display()
        ));
    }

    let profiler = PROFILER.get_or_init(|| Profiler {
        session,
        settings,
        sender,
        worker,
        cupti,
        code: Code::default(),
        devices: Devices::default(),
        graphs: Mutex::default(),
        recaptures: Mutex::default(),
        samplers: Samplers::default(),
        tracer: Tracer::default(),
        cupti_is_gone: AtomicBool::new(false),
        has_had_context: AtomicBool::new(false),
        next_launch: AtomicU8::new(FIRST),
    });
    profiler.state_facts();
    let subscribed = callbacks::subscribe(profiler);
    if subscribed.is_ok() && settings.graphs == GraphMode::Hardware {
        tracing::enable_hardware_trace(profiler);
    }
    match subscribed {
        Ok(()) if profiler.settings.mode == Mode::Trace => profiler.tracer.start(profiler),
        Ok(()) => {}
        Err(cause) => {
            let Cupti { path, release, .. } = &profiler.cupti;
            profiler.sender.warn(&format!(
                "not profiling: {cause}; CUPTI {release} (version {}) at {}",
                release.0,
                path.display()
            ));
        }
    }
    session::finish_at_exit();
}

impl Profiler {
    fn state_facts(&self) {
        let Self { sender, settings, cupti, .. } = self;
        // A session that began with an annotation may have begun before the packages were imported.
        sender.define(&identity::package_roots());
        sender.fact("cupti_version", cupti.release.0);
        sender.fact("cupti_release", cupti.release);
        sender.fact("cupti_path", cupti.path.display());
        sender.fact("mode", settings.mode);
        sender.fact("graphs", settings.graphs);
        sender.fact("overhead_budget_percent", settings.overhead_budget);
        sender.fact("stacks", if settings.stacks { "on" } else { "off" });
        if let Some(version) = identity::kernel_driver_version() {
            sender.fact("driver_version", version);
        }
        if let Some(path) = cupti_sys::mapped_driver() {
            sender.fact("driver_path", path.display());
        }
        if let Some(visible) = host::variable("CUDA_VISIBLE_DEVICES") {
            sender.fact("cuda_visible_devices", visible.to_string_lossy());
        }
    }

    /// Sampling is tried first: an activity kind cannot safely be switched off again if the two turn out to clash.
    pub fn context_created(&'static self, context: CUcontext) {
        self.code.invalidate();
        let device = self.devices.context_created(self, context);
        let (mode, sides) = (self.settings.mode, || (self.samplers.has_started(), self.tracer.is_on()));
        let sides_before = sides();
        let may_do_both = mode == Mode::Both || self.cupti.release.samples_while_tracing(&self.cupti.path);
        if mode != Mode::Trace && (may_do_both || !self.tracer.is_on()) {
            self.samplers.start(self, context, device);
        }
        if !self.samplers.has_started() || (mode != Mode::Sample && may_do_both) {
            self.tracer.start(self);
        } else if mode == Mode::Auto {
            self.sender.note(&format!(
                "tracing is off, so kernels have no times: CUPTI {} is not known to sample and trace together. \
                 Use CUPTI 12.8 Update 1 or later, or --mode trace",
                self.cupti.release
            ));
        }
        if !self.has_had_context.swap(true, Ordering::Relaxed) || sides() != sides_before {
            session::finish_at_exit();
        }
        self.session.state_role();
        self.worker.add_device(self, device);
        self.session.host_sampler.start(self.session);
    }

    #[inline]
    pub fn work_was_launched(&self) {
        self.samplers.workload.launched(&self.sender.memory);
        let launch = self.next_launch.load(Ordering::Acquire);
        if launch != USUAL {
            self.special_launch(launch);
        }
    }

    #[cold]
    fn special_launch(&self, launch: u8) {
        // Before the state is cleared, so that no other thread's launch gets ahead of the note.
        if launch == AFTER_LAST_FLUSH {
            self.sender.note_uncounted_loss(
                "kernels were launched while the program exited, so an unknown number of samples and times is missing",
            );
        }
        let cleared = self.next_launch.compare_exchange(launch, USUAL, Ordering::Release, Ordering::Relaxed);
        // By now a worker knows its rank, and it may be killed before our thread looks again.
        if cleared == Ok(FIRST) {
            self.session.state_role();
        }
    }

    /// Other threads and later exit handlers may go on launching, and CUPTI will never hand that over.
    pub fn last_flush_begins(&self) {
        self.next_launch.store(AFTER_LAST_FLUSH, Ordering::SeqCst);
    }

    pub fn cupti_is_usable(&self) -> bool {
        !self.cupti_is_gone.load(Ordering::Relaxed)
    }

    pub fn stop_using_cupti(&self) {
        self.cupti_is_gone.store(true, Ordering::Relaxed);
    }
}
