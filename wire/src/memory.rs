//! The sealed memfd and its layout. All access to shared bytes goes through this module.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering};

use memmap2::{Advice, MmapOptions, MmapRaw, RemapOptions};
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{MprotectFlags, mprotect};
use rustix::process::{Resource, getrlimit};

use crate::presence::{self, Presence};
use crate::{Annotation, StepState};

pub(crate) const BLOCK_BYTES: usize = 16 << 10;
pub(crate) const BLOCKS: usize = 1536;
pub(crate) const BLOCKS_PER_WORD: usize = 32;
pub(crate) const LOG_BYTES: usize = 674 << 20;
const RING_START: usize = size_of::<Header>().next_multiple_of(1 << 16);
pub(crate) const LOG_START: usize = RING_START + BLOCKS * BLOCK_BYTES;
/// Pages are only backed once they are written.
const TOTAL_BYTES: usize = LOG_START + LOG_BYTES;
/// The engine opens the log in steps of this, which is a whole number of pages on every system.
const OPENING_BYTES: usize = 1 << 20;
const SEALS: SealFlags = SealFlags::SHRINK.union(SealFlags::GROW);
const _: () = assert!(size_of::<u32>() + size_of::<Annotation>() + Annotation::MAX_BYTES <= BLOCK_BYTES);

/// Running totals that the engine keeps where the collector can read them even when the ring is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    LostRecords,
    LostSamples,
    LostStacks,
    LostCubins,
    /// Time for which callbacks held an engine's thread in order to drain samples.
    EngineWaitNs,
    /// Occasions on which something was lost without CUPTI saying how much.
    UncountedLosses,
    /// Drains of a sampler, and their time inside CUPTI, in which it probably holds up launches.
    Drains,
    DrainNs,
    /// Steps whose beginning found no room in the ring.
    LostSteps,
    /// Launch calls that began and were never seen to return.
    UnreturnedLaunches,
    /// Time that the engine's threads spent in our callbacks of driver calls.
    CallbackNs,
    /// Time that they spent launching graphs whose nodes were traced.
    GraphLaunchNs,
    /// The wall time in which they called the driver at least once a second.
    WorkingNs,
    /// Samples of host threads whose stack changed while it was read, and those that found no room in the ring.
    TornHostSamples,
    LostHostSamples,
}

/// What `pping ctl graphs` asks of an engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GraphOrder {
    Nodes = 1,
    Whole = 2,
}

impl Counter {
    pub const ALL: [Self; 15] = [
        Self::LostRecords,
        Self::LostSamples,
        Self::LostStacks,
        Self::LostCubins,
        Self::EngineWaitNs,
        Self::UncountedLosses,
        Self::Drains,
        Self::DrainNs,
        Self::LostSteps,
        Self::UnreturnedLaunches,
        Self::CallbackNs,
        Self::GraphLaunchNs,
        Self::WorkingNs,
        Self::TornHostSamples,
        Self::LostHostSamples,
    ];
}

/// Each block's state has a cache line to itself, so that writers do not slow each other.
#[repr(C, align(64))]
pub(crate) struct BlockState {
    /// Bytes written, and the ring's `CLOSED` bit.
    pub written: AtomicU32,
    pub read: AtomicU32,
    pub sequence: AtomicU64,
}

/// Launch calls that are under way. Threads are spread over several, so that they seldom share a cache line.
#[repr(C, align(64))]
struct OpenLaunches(AtomicU32);

#[repr(C)]
pub(crate) struct Header {
    pub blocks: [BlockState; BLOCKS],
    /// One bit for each block that a writer has taken and the reader has not given back, and one for each that it is
    /// giving back.
    pub claimed: [AtomicU64; BLOCKS / BLOCKS_PER_WORD],
    pub next_sequence: AtomicU64,
    pub log_length: AtomicU64,
    /// Raised by the reader for each block that it gives back.
    pub released: AtomicU64,
    open_launches: [OpenLaunches; 64],
    /// When the first record was lost that no collector has heard of; zero if none was.
    losing_since: AtomicU64,
    heartbeat: AtomicU64,
    finished: AtomicU64,
    shows_presence: AtomicU64,
    cupti_holds_work: AtomicU64,
    latest_edge: AtomicU64,
    graph_order: AtomicU64,
    counters: [AtomicU64; Counter::ALL.len()],
    collected: [AtomicU64; Counter::ALL.len()],
    /// The latest step's [`StepState::progress`].
    step: AtomicU64,
    /// The calls that are waiting for the GPU, each as its correlation id and its thread, or zero.
    gpu_waits: [AtomicU64; 64],
}

/// One engine process's ring, definitions and counters.
pub struct SharedMemory {
    mapping: MmapRaw,
    /// How much of the mapping may be touched. In the engine the unused log may not, or `mlockall` would back it all.
    open_bytes: AtomicUsize,
    /// On the engine's side.
    _presence: Option<Presence>,
    /// On the collector's side.
    file: Option<OwnedFd>,
}

impl SharedMemory {
    pub fn create() -> io::Result<(Self, OwnedFd)> {
        // Growing a file past this limit raises SIGXFSZ, which would kill the engine.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < TOTAL_BYTES as u64) {
            return Err(io::Error::other("the file size limit (ulimit -f) is below 700 MB"));
        }
        let file = above_standard_streams(rustix::fs::memfd_create(
            "pping",
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
        )?)?;
        rustix::fs::ftruncate(&file, TOTAL_BYTES as u64)?;
        rustix::fs::fcntl_add_seals(&file, SEALS | SealFlags::SEAL)?;
        let (memory, presence) = (Self::open(file.as_fd())?.with_closed_log()?, Presence::show(file.as_fd()));
        memory.header().shows_presence.store(presence.is_some().into(), Ordering::Relaxed);
        Ok((Self { _presence: presence, ..memory }, file))
    }

    /// As [`SharedMemory::open`], for a reader that will ask whether the engine is present.
    pub(crate) fn receive(file: OwnedFd) -> io::Result<Self> {
        let memory = Self::open(file.as_fd())?;
        Ok(Self { file: Some(file), ..memory })
    }

    /// Refuses a file that could shrink, because reading a page that has gone would kill the reader.
    pub fn open(file: BorrowedFd<'_>) -> io::Result<Self> {
        let sealed = rustix::fs::fcntl_get_seals(file)?.contains(SEALS);
        if !sealed || rustix::fs::fstat(file)?.st_size != TOTAL_BYTES as i64 {
            return Err(io::Error::other("the shared memory is not sealed or has the wrong size"));
        }
        // After `mlockall(MCL_FUTURE)` a new mapping is backed at once, but one that is unlocked and then grows is not.
        let mut mapping = MmapOptions::new().len(1).map_raw(&file)?;
        let _ = mapping.unlock();
        // SAFETY: the file has this size and cannot shrink, and nothing points into the mapping yet.
        unsafe { mapping.remap(TOTAL_BYTES, RemapOptions::new().may_move(true))? };
        // A core dump would back every page, and add them all to the engine's.
        let _ = mapping.advise(Advice::DontDump);
        Ok(Self { mapping, open_bytes: TOTAL_BYTES.into(), _presence: None, file: None })
    }

    fn with_closed_log(mut self) -> io::Result<Self> {
        // SAFETY: the range is the end of our own mapping, which nothing else has seen, and `open_bytes` guards it.
        unsafe { mprotect(self.mapping.as_mut_ptr().add(LOG_START).cast(), LOG_BYTES, MprotectFlags::empty())? };
        self.open_bytes = LOG_START.into();
        Ok(self)
    }

    /// Whether the log's first `length` bytes can now be written.
    pub(crate) fn open_log(&self, length: usize) -> bool {
        if LOG_START + length <= self.open_bytes.load(Ordering::Acquire) {
            return true;
        }
        let length = length.next_multiple_of(OPENING_BYTES).min(LOG_BYTES);
        let access = MprotectFlags::READ | MprotectFlags::WRITE;
        // SAFETY: the range is inside our own mapping, and only gains access.
        let opened = unsafe { mprotect(self.mapping.as_mut_ptr().add(LOG_START).cast(), length, access) };
        opened.map(|()| self.open_bytes.fetch_max(LOG_START + length, Ordering::Release)).is_ok()
    }

    pub(crate) fn header(&self) -> &Header {
        // SAFETY: the mapping is page-aligned and larger than the header, which holds only atomics, for which any
        // bits are valid.
        unsafe { &*self.mapping.as_ptr().cast::<Header>() }
    }

    pub(crate) fn block_start(block: usize) -> usize {
        RING_START + block * BLOCK_BYTES
    }

    #[inline]
    pub(crate) fn write(&self, offset: usize, bytes: &[u8]) {
        assert!(offset >= RING_START && offset + bytes.len() <= self.open_bytes.load(Ordering::Acquire));
        // SAFETY: the range is in the mapping's open part and past the header, and no reference to it is ever made.
        unsafe { self.mapping.as_mut_ptr().add(offset).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    }

    /// Appends a copy, so that nothing the other process writes later can change what the caller has checked.
    pub(crate) fn read(&self, offset: usize, length: usize, out: &mut Vec<u8>) {
        assert!(offset + length <= self.open_bytes.load(Ordering::Acquire));
        out.reserve(length);
        // SAFETY: the source is in the mapping's open part and the space was reserved. A misbehaving writer can change
        // the bytes meanwhile, which gives wrong bytes but no invalid value.
        unsafe {
            out.as_mut_ptr().add(out.len()).copy_from_nonoverlapping(self.mapping.as_ptr().add(offset), length);
            out.set_len(out.len() + length);
        }
    }

    // The counters and signs of life order no other memory, so they are relaxed unless they say otherwise.

    pub fn count(&self, counter: Counter, amount: u64) {
        let header = self.header();
        if counter == Counter::LostRecords && amount > 0 && header.losing_since.load(Ordering::Relaxed) == 0 {
            header.losing_since.store(crate::clock::now(), Ordering::Relaxed);
        }
        header.counters[counter as usize].fetch_add(amount, Ordering::Relaxed);
    }

    /// When the first record was lost since any collector last asked.
    pub fn collect_first_loss(&self) -> Option<u64> {
        Some(self.header().losing_since.swap(0, Ordering::Relaxed)).filter(|&time| time != 0)
    }

    /// A launch call of `thread` has begun, or is over.
    #[inline]
    pub fn mark_launch(&self, thread: u32, is_open: bool) {
        let all = &self.header().open_launches;
        all[thread as usize % all.len()].0.fetch_add(if is_open { 1 } else { u32::MAX }, Ordering::Relaxed);
    }

    /// Once the engine has ended, these are the launch calls that never returned.
    pub fn open_launches(&self) -> u64 {
        self.header().open_launches.iter().map(|open| u64::from(open.0.load(Ordering::Relaxed))).sum()
    }

    /// The ring may lose a step's end, and a collector may come in the middle of a step. This is always right.
    pub fn mark_step(&self, step: StepState) {
        self.header().step.fetch_max(step.progress(), Ordering::Relaxed);
    }

    pub fn latest_step(&self) -> StepState {
        StepState::of_progress(self.header().step.load(Ordering::Relaxed))
    }

    /// `thread` has entered the call with this correlation id, in which it waits for the GPU, or has left it.
    #[inline]
    pub fn mark_gpu_wait(&self, thread: u32, correlation: Option<u32>) {
        let (all, wait) = (&self.header().gpu_waits, correlation.map(|id| u64::from(id) << 32 | u64::from(thread)));
        all[thread as usize % all.len()].store(wait.unwrap_or(0), Ordering::Relaxed);
    }

    /// One thread that is waiting for the GPU, and the correlation id of its call.
    pub fn gpu_wait(&self) -> Option<(u32, u32)> {
        let mut waits = self.header().gpu_waits.iter().map(|wait| wait.load(Ordering::Relaxed));
        waits.find(|&wait| wait != 0).map(|wait| (wait as u32, (wait >> 32) as u32))
    }

    /// Since the process began.
    pub fn total(&self, counter: Counter) -> u64 {
        self.header().counters[counter as usize].load(Ordering::Relaxed)
    }

    /// How much `counter` has grown since any collector last asked.
    pub fn collect(&self, counter: Counter) -> u64 {
        let total = self.total(counter);
        total.saturating_sub(self.header().collected[counter as usize].swap(total, Ordering::Relaxed))
    }

    /// True even of one that is stopped or has closed our descriptors. `None` where the system cannot tell.
    pub fn engine_is_present(&self) -> Option<bool> {
        let file = self.file.as_ref().filter(|_| self.header().shows_presence.load(Ordering::Relaxed) != 0)?;
        Some(presence::is_shown(file.as_fd()))
    }

    pub fn give_graph_order(&self, order: GraphOrder) {
        self.header().graph_order.store(order as u64, Ordering::Relaxed);
    }

    pub fn has_graph_order(&self) -> bool {
        self.header().graph_order.load(Ordering::Relaxed) != 0
    }

    pub fn take_graph_order(&self) -> Option<GraphOrder> {
        let given = self.header().graph_order.swap(0, Ordering::Relaxed);
        [GraphOrder::Nodes, GraphOrder::Whole].into_iter().find(|&order| order as u64 == given)
    }

    pub fn beat(&self) {
        self.header().heartbeat.fetch_add(1, Ordering::Relaxed);
    }

    /// Changes several times a second while the library's thread runs: the sign of life where there is no other.
    pub fn heartbeat(&self) -> u64 {
        self.header().heartbeat.load(Ordering::Relaxed)
    }

    /// Asks for drains around `time`, at which a capture range opened or closed or start-up ended. Either side may.
    pub fn mark_edge(&self, time: u64) {
        self.header().latest_edge.store(time, Ordering::Relaxed);
    }

    pub fn latest_edge(&self) -> u64 {
        self.header().latest_edge.load(Ordering::Relaxed)
    }

    /// SeqCst: the library orders this against its own flag for a new launch.
    pub fn set_cupti_holds_work(&self, holds: bool) {
        self.header().cupti_holds_work.store(holds.into(), Ordering::SeqCst);
    }

    /// Whether samples or times would be lost if the process were killed now.
    pub fn cupti_holds_work(&self) -> bool {
        self.header().cupti_holds_work.load(Ordering::Relaxed) != 0
    }

    /// Says that CUPTI has handed over all that it held.
    pub fn finish(&self) {
        // Release: a collector that sees this makes one last pass, which must see every record.
        self.header().finished.store(1, Ordering::Release);
    }

    pub fn is_finished(&self) -> bool {
        self.header().finished.load(Ordering::Acquire) != 0
    }

    /// Changes whenever the reader makes room in the ring.
    pub fn reader_progress(&self) -> u64 {
        self.header().released.load(Ordering::Relaxed)
    }
}

/// In a program whose standard output is closed a new descriptor takes its number, and would get all that is printed.
pub fn above_standard_streams(descriptor: OwnedFd) -> io::Result<OwnedFd> {
    if descriptor.as_raw_fd() > 2 { Ok(descriptor) } else { Ok(rustix::io::fcntl_dupfd_cloexec(&descriptor, 3)?) }
}
