//! Activity tracing of kernels, copies and memsets. CUPTI's callbacks only pass buffers; our thread reads them.

mod graph_timing;
mod pace;
mod pool;
mod records;

use std::panic::catch_unwind;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{LazyLock, Mutex, MutexGuard};

use cupti_sys::CuptiError;
use cupti_sys::bindings::*;
use wire::{Counter, Definition};

use self::graph_timing::GraphTiming;
pub use self::graph_timing::{Reason, enable_hardware_trace};
use self::pool::Pool;
use self::records::Activity;
use crate::host::{self, lock};
use crate::id_cache::{IdCache, hash_of};
use crate::profiler::{Profiler, with_profiler};
use crate::sender::{BulkLane, RecordSender};
use crate::{session, thread};

static POOL: LazyLock<Mutex<Pool>> = LazyLock::new(Mutex::default);
static NAMES: IdCache = IdCache::new();
const SECOND_NS: u64 = 1_000_000_000;
const DAY_NS: u64 = 86_400_000_000_000;

#[derive(Default)]
pub struct Tracer {
    pub graphs: GraphTiming,
    was_tried: AtomicBool,
    is_on: AtomicBool,
    /// The kinds that were enabled before the refusal stay on, and their records are thrown away.
    was_refused: AtomicBool,
    /// Added to CUPTI's times where its clock is not the wall clock, as on WSL 2.
    clock_offset: AtomicU64,
}

// These two go on after a panic has switched the rest off, because declining a buffer crashes CUPTI before 12.9.

unsafe extern "C" fn buffer_requested(buffer: *mut *mut u8, size: *mut usize, max_records: *mut usize) {
    let lent = catch_unwind(|| {
        let records = pace::records_for_next_buffer();
        let bytes = pool::bytes_for(records);
        (pool().map_or_else(|| pool::leak(bytes), |mut pool| pool.lend(bytes)), bytes, records)
    });
    // SAFETY: CUPTI passes three places for the answer.
    unsafe { (*buffer, *size, *max_records) = lent.unwrap_or((std::ptr::null_mut(), 0, 0)) };
}

/// None in a forked child, where CUPTI's exit handler may still call us, and a vanished thread may hold the lock.
fn pool() -> Option<MutexGuard<'static, Pool>> {
    session::current().map(|_| lock(&POOL))
}

unsafe extern "C" fn buffer_completed(_: CUcontext, _: u32, buffer: *mut u8, _size: usize, valid_bytes: usize) {
    let Ok(Some(buffer)) = catch_unwind(|| pool()?.take_back(buffer, valid_bytes)) else { return };
    with_profiler(|profiler| {
        let refused = lock(&POOL).queue(buffer);
        if lock(&POOL).is_half_full() {
            profiler.tracer.graphs.backlog_is_high();
        }
        if let Err(mut buffer) = refused {
            let (mut lost, mut nodes) = (0, 0);
            records::walk(&profiler.cupti, &mut buffer, |activity| match activity {
                Activity::Unreadable(error) => note_unreadable(profiler.sender, error),
                _ => (lost, nodes) = (lost + 1, nodes + u64::from(activity.is_graph_node())),
            });
            profiler.tracer.graphs.count_records(nodes);
            profiler.sender.memory.count(Counter::LostRecords, lost);
            lock(&POOL).keep(buffer);
        }
        profiler.worker.wake();
    });
}

fn note_unreadable(sender: &RecordSender, error: CuptiError) {
    sender.note_uncounted_loss(&format!(
        "an unknown number of trace records was lost: CUPTI returned a buffer that it could not read to the end ({error})"
    ));
}

impl Tracer {
    pub fn is_on(&self) -> bool {
        self.is_on.load(Acquire)
    }

    /// Whether some work has a record that has not been read. CUPTI keeps a buffer until all its records are complete.
    pub fn awaits_records(&self) -> bool {
        lock(&POOL).has_buffers_in_use()
    }

    /// Tries once in the life of the process. Kinds stay on: disabling them can deadlock older releases.
    pub fn start(&self, profiler: &Profiler) {
        if self.was_tried.swap(true, Relaxed) {
            return;
        }
        match self.enable(profiler) {
            Ok(()) => {
                self.graphs.start(profiler);
                // Release: whoever sees that tracing is on sees the clock's offset, and how graphs are timed.
                self.is_on.store(true, Release);
                profiler.sender.define(&Definition::Started { sampling: false });
            }
            Err(error) => {
                self.was_refused.store(true, Relaxed);
                profiler.sender.warn(&format!("tracing is off, so kernels have no times: {}", error.explain()))
            }
        }
    }

    fn enable(&self, profiler: &Profiler) -> Result<(), CuptiError> {
        let call = &profiler.cupti.call;
        let mut cupti_time = 0;
        // SAFETY: the pointer is to a live local, and the callbacks have the expected types.
        unsafe {
            call.cuptiActivityRegisterCallbacks(Some(buffer_requested), Some(buffer_completed))?;
            for kind in records::KINDS {
                call.cuptiActivityEnable(kind)?;
            }
            let wall_time = host::now().wrapping_add_signed(profiler.sender.check_wall_clock());
            if call.cuptiGetTimestamp(&mut cupti_time).is_ok() && cupti_time.abs_diff(wall_time) > DAY_NS {
                self.clock_offset.store(host::now().wrapping_sub(cupti_time), Relaxed);
            }
        }
        Ok(())
    }

    /// Asks for partly filled buffers too. Only the last flush may be forced, since that returns unfinished records.
    pub fn flush(&self, profiler: &Profiler, is_last: bool) {
        if !self.is_on() || !profiler.cupti_is_usable() {
            return;
        }
        let (call, mut dropped) = (&profiler.cupti.call, 0);
        // SAFETY: this is our own thread, outside any callback, and the pointer is to a live local.
        let outcome = unsafe {
            let flushed = call.cuptiActivityFlushAll(if is_last { CUPTI_ACTIVITY_FLAG_FLUSH_FORCED } else { 0 });
            call.cuptiActivityGetNumDroppedRecords(std::ptr::null_mut(), 0, &mut dropped).and(flushed)
        };
        profiler.sender.memory.count(Counter::LostRecords, dropped as u64);
        if let Err(error) = outcome {
            profiler
                .sender
                .note_uncounted_loss(&format!("an unknown number of trace records may be missing ({error})"));
        }
    }

    /// Copies one filled buffer to the ring. Returns false if none was waiting.
    pub fn publish_next(&self, profiler: &Profiler, lane: &mut BulkLane) -> bool {
        let Some(mut buffer) = lock(&POOL).next_filled() else { return false };
        if self.was_refused.load(Relaxed) {
            lock(&POOL).keep(buffer);
            return true;
        }
        let Profiler { sender, graphs, cupti, .. } = profiler;
        let (offset, wall_lead) = (self.clock_offset.load(Relaxed), sender.check_wall_clock());
        let offset = if offset == 0 { 0 } else { offset.wrapping_add_signed(wall_lead) };
        let on_our_clock = |time: u64| if time == 0 { 0 } else { time.wrapping_add(offset) };
        let steady = |time: u64| if time == 0 { 0 } else { time.saturating_sub_signed(wall_lead) };
        let (mut lost, mut nodes) = (0, 0);
        records::walk(cupti, &mut buffer, |activity| {
            nodes += u64::from(activity.is_graph_node());
            let sent = match activity {
                Activity::Kernel(mut kernel, name) => {
                    // By content, because CUPTI has reused a name's address after a module was reloaded.
                    kernel.name = NAMES.get_or(hash_of(name), || sender.text(name));
                    if kernel.graph_node_id != 0 {
                        kernel.position = lock(graphs).position(kernel.graph_node_id);
                    }
                    if kernel.end != 0 && kernel.start.saturating_sub(kernel.end) > SECOND_NS {
                        sender.note("the clock was stepped back while a kernel ran, so that kernel has no time and later ones are placed in time by their launch calls");
                    }
                    (kernel.start, kernel.end) = (on_our_clock(kernel.start), on_our_clock(kernel.end));
                    profiler.samplers.workload.ran(kernel.device, steady(kernel.start), steady(kernel.end));
                    lane.push(&sender.memory, &kernel, true)
                }
                Activity::Graph(mut run) => {
                    (run.start, run.end) = (on_our_clock(run.start), on_our_clock(run.end));
                    profiler.samplers.workload.ran(run.device as u8, steady(run.start), steady(run.end));
                    // It stands for all of its kernels, so it may use the room that is kept for launches.
                    thread::with(profiler.session, |thread| thread.publish(&run)).is_some()
                }
                Activity::Transfer(mut transfer) => {
                    (transfer.start, transfer.end) = (on_our_clock(transfer.start), on_our_clock(transfer.end));
                    profiler.samplers.workload.copied(steady(transfer.end));
                    lane.push(&sender.memory, &transfer, true)
                }
                Activity::Unreadable(error) => return note_unreadable(sender, error),
            };
            lost += u64::from(!sent);
        });
        sender.memory.count(Counter::LostRecords, lost);
        self.graphs.count_records(nodes);
        lock(&POOL).keep(buffer);
        true
    }
}
