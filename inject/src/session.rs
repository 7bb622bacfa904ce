//! All that a profiled process has with or without CUDA: its settings, its shared memory and its link.
//!
//! It is made by the first entry point that needs it. A child forked before `cuInit` forgets its parent's and makes its
//! own, so nothing that is used before `cuInit` may be a lock outside it.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr};

use wire::{Definition, SharedMemory};

use crate::file_worker::FileWorker;
use crate::host_sampling::HostSampler;
use crate::identity::{self, Title};
use crate::link::Link;
use crate::ranges::Ranges;
use crate::sender::RecordSender;
use crate::settings::{self, Settings};
use crate::steps::Steps;
use crate::worker::Worker;
use crate::{host, thread};

static CURRENT: AtomicPtr<Session> = AtomicPtr::new(std::ptr::null_mut());
static IS_INJECTED: AtomicBool = AtomicBool::new(false);
/// Spares the entry points from asking again. Only the driver's call overrules it.
static IS_OFF: AtomicBool = AtomicBool::new(false);

pub struct Session {
    pub settings: Settings,
    pub sender: RecordSender,
    pub link: Link,
    pub worker: Worker,
    pub file_worker: FileWorker,
    pub host_sampler: HostSampler,
    pub steps: Steps,
    pub ranges: Ranges,
    pub title: Title,
    pub thread_exit: thread::ExitKey,
}

/// The driver has called us. True the first time: a nested or concurrent call must return, not wait.
pub fn note_injection() -> bool {
    !IS_INJECTED.swap(true, Relaxed)
}

/// Whether this process is to be profiled.
pub fn is_wanted() -> bool {
    let is_named = || host::variable("CUDA_INJECTION64_PATH").is_some_and(host::is_this_library);
    !settings::is_disabled() && (IS_INJECTED.load(Relaxed) || is_named())
}

#[inline]
pub fn current() -> Option<&'static Session> {
    // SAFETY: a published session is never freed.
    unsafe { CURRENT.load(Acquire).as_ref() }
}

/// For the entry points that programs call. `None` if profiling is off.
#[inline]
pub fn on_demand() -> Option<&'static Session> {
    current().or_else(|| {
        let started = if IS_OFF.load(Relaxed) { return None } else { start() };
        if started.is_none() {
            IS_OFF.store(true, Relaxed);
        }
        started
    })
}

/// Threads that race here each make a session, and all but one drop theirs: none has to wait.
#[cold]
pub fn start() -> Option<&'static Session> {
    if current().is_some() || !is_wanted() {
        return current();
    }
    let made = SharedMemory::create();
    let (memory, descriptor) =
        made.map_err(|error| host::say(&format!("not profiling: shared memory cannot be created: {error}"))).ok()?;
    let session = Box::new(Session {
        settings: Settings::from_environment(),
        sender: RecordSender::new(memory),
        link: Link::new(descriptor),
        worker: Worker::default(),
        file_worker: FileWorker::default(),
        host_sampler: HostSampler::default(),
        steps: Steps::default(),
        ranges: Ranges::default(),
        title: Title::default(),
        thread_exit: thread::ExitKey::new(),
    });
    session.sender.define(&Definition::Identity(identity::describe_process()));
    install_hooks();
    let session = Box::into_raw(session);
    if CURRENT.compare_exchange(std::ptr::null_mut(), session, AcqRel, Acquire).is_err() {
        // SAFETY: it came from the box above and was never shared.
        unsafe { Box::from_raw(session) }.link.close();
        return current();
    }
    current().inspect(|session| session.introduce())
}

impl Session {
    fn introduce(&self) {
        let Self { sender, settings, .. } = self;
        settings.complaints.iter().for_each(|complaint| sender.warn(complaint));
        sender.fact("library_version", env!("CARGO_PKG_VERSION"));
        sender.fact("record", settings.recorded);
        sender.define(&identity::package_roots());
        self.state_role();
        self.link.connect_first(&settings.sockets);
    }

    /// Reads the environment, so it is not for our own thread, which would race with the program's `setenv`.
    pub fn state_role(&self) {
        self.title.publish(&self.sender);
        if let Some((rank, world_size)) = identity::job_rank() {
            self.sender.define(&Definition::JobRank { rank, world_size });
        }
    }
}

/// Exit handlers run newest first, and ours must precede CUPTI's. Each part of CUPTI registers its own when it is first
/// used, so this is called again after each.
pub fn finish_at_exit() {
    extern "C" fn at_exit() {
        host::guarded(|| current().map_or((), |session| session.worker.finish()));
    }
    // SAFETY: the function lives as long as the process, because the library is never unloaded.
    unsafe { libc::atexit(at_exit) };
}

/// A forked child inherits the hooks, and with them this flag.
fn install_hooks() {
    static ARE_INSTALLED: AtomicBool = AtomicBool::new(false);
    extern "C" fn in_forked_child() {
        // Its copies of our descriptors would hide the parent's death from the collector.
        if let Some(session) = current() {
            session.link.close();
            session.host_sampler.close_files();
        }
        CURRENT.store(std::ptr::null_mut(), Relaxed);
        if IS_INJECTED.load(Relaxed) {
            host::become_inert();
        }
    }
    if !ARE_INSTALLED.swap(true, Relaxed) {
        host::report_panics();
        finish_at_exit();
        // SAFETY: as in `finish_at_exit`.
        unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) };
    }
}
