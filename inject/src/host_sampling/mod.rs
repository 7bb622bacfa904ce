//! A thread that samples the program's threads: their Python stacks, and what they wait for.
//!
//! It uses no signal and stops nobody. It reads memory only through the kernel, so it cannot fault, and it never takes
//! the GIL or the loader's lock. `docs/reference/stalls.md` has the rules.

mod cgroup;
mod files;
mod memory;
mod round;
mod schedule;
mod stacks;
mod state;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, fence};
use std::time::Duration;

use callstack::CLibrary;

use self::round::Sampler;
use self::schedule::Schedule;
use crate::descriptor::{self, Descriptor};
use crate::host;
use crate::session::Session;
use crate::thread::Thread;

const MAX_THREADS: usize = 32;
/// A pool of other threads must not crowd out the one whose steps are to be explained.
const KEPT_FOR_STEPS: usize = 4;
/// In place of a thread's id while its slot is being filled.
const CLAIMED: u32 = u32::MAX;

/// What the sampler shares with the program's threads. Its files are here so that a forked child can close them.
#[derive(Default)]
pub struct HostSampler {
    was_started: AtomicBool,
    own_thread: AtomicU32,
    has_own_table: AtomicBool,
    slots: [Slot; MAX_THREADS],
    memory_file: Descriptor,
    cgroup_file: Descriptor,
    own_schedstat_file: Descriptor,
}

#[derive(Default)]
struct Slot {
    /// Zero while the slot is free. Storing an id releases the next two fields.
    thread: AtomicU32,
    /// Its `pthread_t`, by which Python knows it.
    handle: AtomicUsize,
    /// The address of its [`crate::callbacks::Activity`].
    activity: AtomicUsize,
    state_file: Descriptor,
    schedstat_file: Descriptor,
}

impl Slot {
    fn thread(&self) -> Option<u32> {
        Some(self.thread.load(Acquire)).filter(|&thread| thread != 0 && thread != CLAIMED)
    }

    /// Whether `thread` has kept the slot during all the reads before this call.
    fn still_has(&self, thread: u32) -> bool {
        // Pairs with the fence in `add_this_thread`.
        fence(Acquire);
        self.thread() == Some(thread)
    }

    fn close_files(&self) {
        self.state_file.close();
        self.schedstat_file.close();
    }
}

impl HostSampler {
    /// Called on the program's thread for the first context or step, so that a process with neither pays nothing.
    #[cold]
    pub fn start(&self, session: &'static Session) {
        if !session.settings.recorded.host || self.was_started.swap(true, Relaxed) {
            return;
        }
        let c_library = session.settings.stacks.then(|| callstack::prepare_sampling(&session.sender)).flatten();
        if let Err(error) = host::spawn("pping-host", move || run(session, c_library)) {
            session.sender.note(&format!("host threads are not sampled: a thread cannot be started: {error}"));
        }
    }

    /// Called when a thread first calls the driver or this library, and again for its first step.
    #[cold]
    pub fn add_this_thread(&self, thread: &Thread) {
        if self.slots.iter().any(|slot| slot.thread() == Some(thread.id)) {
            return;
        }
        let room = if thread.has_stepped { MAX_THREADS } else { MAX_THREADS - KEPT_FOR_STEPS };
        let is_free = |slot: &&Slot| slot.thread.compare_exchange(0, CLAIMED, Acquire, Relaxed).is_ok();
        if let Some(slot) = self.slots[..room].iter().find(is_free) {
            // Whoever sees the next two fields change also sees that the slot's earlier thread has left.
            fence(Release);
            // SAFETY: the function has no preconditions.
            slot.handle.store(unsafe { libc::pthread_self() } as usize, Relaxed);
            slot.activity.store((&raw const thread.call.activity).expose_provenance(), Relaxed);
            slot.thread.store(thread.id, Release);
        } else if thread.session.settings.recorded.host {
            thread.session.sender.note(&format!(
                "some host threads are not sampled: the limit per process is {MAX_THREADS} threads, of which \
                 {KEPT_FOR_STEPS} are reserved for threads that begin steps"
            ));
        }
    }

    pub fn remove_thread(&self, thread: u32) {
        if let Some(slot) = self.slots.iter().find(|slot| slot.thread() == Some(thread)) {
            slot.thread.store(0, Release);
        }
    }

    /// The id of the sampler's thread, or zero.
    pub fn own_thread(&self) -> u32 {
        self.own_thread.load(Relaxed)
    }

    /// For a forked child, which inherits none of them if the sampler has its own table. Async-signal-safe.
    pub fn close_files(&self) {
        if self.has_own_table.load(Relaxed) {
            return;
        }
        self.slots.iter().for_each(Slot::close_files);
        self.memory_file.close();
        self.cgroup_file.close();
        self.own_schedstat_file.close();
    }
}

fn run(session: &'static Session, c_library: Option<CLibrary>) {
    let own_thread = host::thread_id();
    session.host_sampler.own_thread.store(own_thread, Relaxed);
    session.host_sampler.has_own_table.store(descriptor::leave_shared_table(&[]), Relaxed);
    let mut sampler = Sampler::new(session, c_library);
    let mut schedule = Schedule::new(host::now(), session.settings.host_rate);
    while !session.sender.memory.is_finished() && !host::is_inert() {
        let (now, stamp) = (host::now(), session.steps.stamp(0));
        if let Some(round) = schedule.look(now, stamp.step) {
            sampler.sample_all(round, stamp);
        }
        let sleep = schedule.sleep(host::now(), state::cpu_time(own_thread).unwrap_or(0));
        std::thread::sleep(Duration::from_nanos(sleep));
    }
}
