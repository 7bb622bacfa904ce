//! Takes one sample of each thread.

use std::sync::atomic::Ordering::Relaxed;

use callstack::{CLibrary, Frame, KnownLines, PythonStack, PythonThread, Reader, Runtime, Sink};
use foldhash::HashMap;
use rustix::process::{Resource, getrlimit};
use wire::{Counter, HostSample, Lane, Priority, Stamp};

use super::cgroup::Throttling;
use super::memory::OwnMemory;
use super::schedule::Round;
use super::stacks::SampledStacks;
use super::state::{KernelState, Progress, cpu_time};
use super::{MAX_THREADS, Slot, files};
use crate::callbacks::Activity;
use crate::descriptor::Descriptor;
use crate::session::Session;

/// Each thread has rows in the summaries for good, and some programs start threads without end. After this many, a thread
/// is sampled only once it has lived for a while.
const MAX_SHORT_LIVED: usize = 1024;
const LONG_LIVED_NS: u64 = 10_000_000_000;
/// A thread's two files stay open only if the program may open this many for each such thread, so that it does not run out.
const LIMIT_PER_THREAD: u64 = 64;
/// No name of a driver call is longer.
const MAX_NAME_BYTES: usize = 128;

pub struct Sampler {
    session: &'static Session,
    c_library: Option<CLibrary>,
    /// Where the scheduler keeps no counts, as under gVisor, the clocks of threads are too coarse to be compared.
    has_exact_clocks: bool,
    lane: Lane,
    watched: [Watched; MAX_THREADS],
    threads_seen: usize,
    /// Our own thread's waits for a core: in all, and since the round before.
    own_run_queue: (u64, u64),
    throttling: Throttling<'static>,
    known_lines: KnownLines,
    /// These two are by address.
    native_frames: HashMap<usize, Option<Frame>>,
    cuda_calls: HashMap<usize, u32>,
}

/// What is remembered of a thread from one sample to the next.
#[derive(Default)]
struct Watched {
    thread: Option<u32>,
    sampled_from: u64,
    lacks_syscall_file: bool,
    python: Option<PythonThread>,
    /// The GIL's count of switches when the thread was last seen to wait for it.
    gil_awaited_at: Option<usize>,
    totals: Option<Totals>,
    /// It holds for as long as the thread's CPU time is the one beside it.
    stack: Option<(u64, PythonStack)>,
}

#[derive(Clone, Copy)]
struct Totals {
    time: u64,
    on_cpu: u64,
    run_queue: u64,
}

/// The thread's stack changed too much while it was read.
struct Torn;

impl Sampler {
    pub fn new(session: &'static Session, c_library: Option<CLibrary>) -> Self {
        Self {
            session,
            c_library,
            has_exact_clocks: crate::thread_times::are_kept(),
            lane: Lane::new(Priority::Trace),
            watched: Default::default(),
            threads_seen: 0,
            own_run_queue: (0, 0),
            throttling: Throttling::new(&session.host_sampler.cgroup_file),
            known_lines: KnownLines::default(),
            native_frames: HashMap::default(),
            cuda_calls: HashMap::default(),
        }
    }

    pub fn sample_all(&mut self, round: Round, stamp: Stamp) {
        let Session { host_sampler, sender, .. } = self.session;
        let memory = OwnMemory::choose(host_sampler.own_thread(), &host_sampler.memory_file);
        if let Err(cause) = &memory {
            sender.note(&format!("samples of host threads have no stacks: {cause}"));
        }
        self.throttling.is_recent(round.time, false);
        let (before, own_file) = (self.own_run_queue.0, &host_sampler.own_schedstat_file);
        let total = self.has_exact_clocks.then(|| run_queue(host_sampler.own_thread(), own_file)).flatten();
        self.own_run_queue = total.map_or((before, 0), |total| (total, total.saturating_sub(before)));
        let threads_with_open_files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / LIMIT_PER_THREAD;
        for (index, slot) in host_sampler.slots.iter().enumerate() {
            let mut watched = std::mem::take(&mut self.watched[index]);
            if watched.thread != slot.thread() {
                slot.close_files();
                self.threads_seen += usize::from(slot.thread().is_some());
                let wait = if self.threads_seen > MAX_SHORT_LIVED { LONG_LIVED_NS } else { 0 };
                watched = Watched { thread: slot.thread(), sampled_from: round.time + wait, ..Watched::default() };
            }
            if let Some(thread) = watched.thread.filter(|_| round.time >= watched.sampled_from) {
                let mut sample =
                    HostSample { time: round.time, interval: round.interval, thread, stamp, ..HostSample::default() };
                match self.fill(&mut sample, slot, &mut watched, round, memory.as_ref().ok()) {
                    // It has ended meanwhile, and its memory may be another thread's by now.
                    _ if !slot.still_has(thread) => {}
                    Ok(()) if self.lane.push(&sender.memory, &sample) => {}
                    Ok(()) => sender.memory.count(Counter::LostHostSamples, 1),
                    Err(Torn) => sender.memory.count(Counter::TornHostSamples, 1),
                }
            }
            if index as u64 >= threads_with_open_files {
                slot.close_files();
            }
            self.watched[index] = watched;
        }
    }

    fn fill(
        &mut self,
        sample: &mut HostSample,
        slot: &Slot,
        watched: &mut Watched,
        round: Round,
        memory: Option<&OwnMemory>,
    ) -> Result<(), Torn> {
        let (sender, thread) = (&self.session.sender, sample.thread);
        let on_cpu = self.has_exact_clocks.then(|| cpu_time(thread)).flatten();
        let state = self.kernel_state(thread, slot, watched);
        let call = if let Some(KernelState::Blocked(call)) = state { call } else { None };
        let progress = on_cpu.and_then(|on_cpu| progress(thread, on_cpu, slot, watched, round, self.own_run_queue.1));
        let is_throttled = || self.throttling.is_recent(round.time, true);
        let hindrance = progress.and_then(|own| own.hindrance(state == Some(KernelState::Runnable), is_throttled));
        sample.state = hindrance.unwrap_or(match state {
            Some(KernelState::Runnable) => HostSample::RUNNING,
            Some(KernelState::Blocked(_)) => HostSample::SYSTEM_CALL,
            Some(KernelState::PageFault) => HostSample::PAGE_FAULT,
            Some(KernelState::Stopped) => HostSample::STOPPED,
            None => HostSample::UNKNOWN,
        });
        let call = call.filter(|_| hindrance.is_none());
        sample.system_call = call.map_or(0, |call| sender.text(call.name().as_bytes()));
        let Some(memory) = memory else { return Ok(()) };

        if let Some((name, is_capturing)) = Activity::copied(slot.activity.load(Relaxed), memory) {
            (sample.cuda_call, sample.is_capturing) = (self.cuda_call(name, memory), is_capturing.into());
        }
        if !self.session.settings.stacks {
            return Ok(());
        }
        let sink = SampledStacks { sender, is_late: round.is_late };
        let mut stack = PythonStack::default();
        if let Some(runtime) = Runtime::find(memory) {
            stack = self.python_stack(&runtime, slot, watched, on_cpu, &sink)?;
            self.add_gil_and_collection(sample, &runtime, watched, call.and_then(|call| call.futex_address()), &sink);
        }
        if let Some((call, library)) = call.zip(self.c_library.as_ref()) {
            let native = self.native_frames.entry(call.address).or_insert_with(|| library.frame(call.address, &sink));
            stack.frames.splice(..0, *native);
        }
        sample.stack = stack_id(&stack, &sink);
        Ok(())
    }

    fn kernel_state(&self, thread: u32, slot: &Slot, watched: &mut Watched) -> Option<KernelState> {
        let read = |name| files::read(&slot.state_file, || format!("/proc/self/task/{thread}/{name}"));
        if watched.lacks_syscall_file {
            return KernelState::of_stat_file(&read("stat").ok()?);
        }
        let error = match read("syscall") {
            Ok(text) => return KernelState::of_syscall_file(&text),
            Err(error) => error,
        };
        slot.state_file.close();
        // A thread that has ended has lost its files too, and a program can be out of descriptors for a moment.
        let is_refused = matches!(error.raw_os_error(), Some(libc::EACCES | libc::EPERM | libc::ENOENT));
        watched.lacks_syscall_file = is_refused && slot.thread() == Some(thread);
        if watched.lacks_syscall_file {
            self.session.sender.note(
                "samples of host threads do not show system calls or waits for the GIL, because \
                 /proc/self/task/TID/syscall cannot be read. This happens under gVisor, and in a process that is \
                 not dumpable",
            );
        }
        None
    }

    fn python_stack(
        &mut self,
        runtime: &Runtime,
        slot: &Slot,
        watched: &mut Watched,
        on_cpu: Option<u64>,
        sink: &SampledStacks,
    ) -> Result<PythonStack, Torn> {
        if let Some((_, stack)) = watched.stack.as_ref().filter(|(read_at, _)| Some(*read_at) == on_cpu) {
            return Ok(stack.clone());
        }
        watched.python = runtime.thread(slot.handle.load(Relaxed), watched.python);
        let stack = match watched.python {
            Some(python) => runtime.stack(python, &mut self.known_lines, sink).ok_or(Torn)?,
            None => PythonStack::default(),
        };
        watched.stack = on_cpu.map(|on_cpu| (on_cpu, stack.clone()));
        Ok(stack)
    }

    fn add_gil_and_collection(
        &mut self,
        sample: &mut HostSample,
        runtime: &Runtime,
        watched: &mut Watched,
        futex: Option<usize>,
        sink: &SampledStacks,
    ) {
        let gil = runtime.gil();
        // A waiting thread wakes every few milliseconds to ask again, and on a busy machine it then waits for a core too.
        let is_awake = matches!(sample.state, HostSample::RUNNING | HostSample::WAITING_FOR_CORE);
        let still_waits = is_awake && gil.holder.is_some() && watched.gil_awaited_at == Some(gil.switches);
        let holds = gil.holder == watched.python;
        let waits = (still_waits && !holds) || futex.is_some_and(|address| gil.addresses.contains(&address));
        if waits {
            (sample.state, watched.gil_awaited_at) = (HostSample::WAITING_FOR_GIL, Some(gil.switches));
        }
        let Some(holder) = gil.holder.filter(|_| waits != holds) else { return };
        if let Some(collection) = runtime.collection() {
            (sample.is_collecting, sample.generation) = (1, collection.generation.unwrap_or(HostSample::NO_GENERATION));
        }
        if waits {
            let slots = self.session.host_sampler.slots.iter();
            let sampled =
                slots.filter(|slot| slot.handle.load(Relaxed) == runtime.handle(holder)).find_map(Slot::thread);
            sample.gil_holder = sampled.or_else(|| runtime.thread_id(holder)).unwrap_or(0);
            let stack = runtime.stack(holder, &mut self.known_lines, sink);
            sample.gil_holder_stack = stack.map_or(0, |stack| stack_id(&stack, sink));
        }
    }

    /// The id of the name that CUPTI keeps at `address`.
    fn cuda_call(&mut self, address: usize, memory: &OwnMemory) -> u32 {
        let byte = |offset| {
            let mut byte = [0];
            (address != 0 && memory.read(address + offset, &mut byte) && byte[0] != 0).then_some(byte[0])
        };
        let name = || self.session.sender.text(&Vec::from_iter((0..MAX_NAME_BYTES).map_while(byte)));
        *self.cuda_calls.entry(address).or_insert_with(name)
    }
}

fn stack_id(stack: &PythonStack, sink: &SampledStacks) -> u32 {
    if stack.frames.is_empty() { 0 } else { sink.stack(&stack.frames, stack.truncated).unwrap_or(0) }
}

/// `None` for a thread's first sample.
fn progress(
    thread: u32,
    on_cpu: u64,
    slot: &Slot,
    watched: &mut Watched,
    round: Round,
    own_run_queue: u64,
) -> Option<Progress> {
    let run_queue = match watched.totals {
        // It has not run, so it has not ended a wait for a core either.
        Some(before) if before.on_cpu == on_cpu => before.run_queue,
        _ => run_queue(thread, &slot.schedstat_file)?,
    };
    let before = watched.totals.replace(Totals { time: round.time, on_cpu, run_queue })?;
    Some(Progress {
        elapsed: round.time - before.time,
        on_cpu: on_cpu.saturating_sub(before.on_cpu),
        run_queue: run_queue.saturating_sub(before.run_queue),
        is_on_cpu: cpu_time(thread)? > on_cpu,
        own_delay: round.delay,
        own_run_queue,
    })
}

/// For how long the thread has waited for a core, in all.
fn run_queue(thread: u32, file: &Descriptor) -> Option<u64> {
    let text = files::read(file, || format!("/proc/self/task/{thread}/schedstat")).ok()?;
    text.split_ascii_whitespace().nth(1)?.parse().ok()
}
