//! Which device work goes to. That is its stream's: a library's kernel can be launched on any context's stream.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use cupti_sys::bindings::CUcontext;
use foldhash::HashMap;

use crate::host::lock;
use crate::id_cache::{IdCache, hash_of};
use crate::profiler::Profiler;

static DEVICES: IdCache = IdCache::new();
/// Too large for the cache, which therefore does not keep it.
const UNKNOWN: u32 = u32::MAX;
/// The driver uses handles again, so this many are not reached. Later streams would count as the current context's.
const MAX_STREAMS: usize = 1 << 16;

#[derive(Default)]
pub struct Devices {
    /// Part of every cached key, and raised whenever a handle may have come to mean another device.
    generation: AtomicU64,
    /// Each stream's context.
    streams: Mutex<HashMap<usize, usize>>,
}

impl Devices {
    pub fn context_created(&self, profiler: &Profiler, context: CUcontext) -> u32 {
        self.generation.fetch_add(1, Ordering::Release);
        self.of(profiler, 0, context)
    }

    pub fn stream_created(&self, stream: usize, context: CUcontext) {
        // Below this are the names of the default streams, which every context has.
        const FIRST_HANDLE: usize = 3;
        let mut streams = lock(&self.streams);
        if stream >= FIRST_HANDLE
            && (streams.len() < MAX_STREAMS || streams.contains_key(&stream))
            && streams.insert(stream, context as usize).is_some_and(|before| before != context as usize)
        {
            self.generation.fetch_add(1, Ordering::Release);
        }
    }

    /// `context` is the one that the running callback names, if any.
    #[inline]
    pub fn of(&self, profiler: &Profiler, stream: usize, context: CUcontext) -> u32 {
        let key = hash_of((stream, context as usize, self.generation.load(Ordering::Acquire)));
        let device = DEVICES.get_or(key, || {
            let context = lock(&self.streams).get(&stream).map_or(context, |&own| own as CUcontext);
            // To CUPTI, no context means whichever is current, so that answer holds only for now.
            if context.is_null() { UNKNOWN } else { ask(profiler, context) }
        });
        if device == UNKNOWN { ask(profiler, context) } else { device }
    }
}

#[cold]
fn ask(profiler: &Profiler, context: CUcontext) -> u32 {
    let mut device = 0;
    // SAFETY: the context came with a callback and is in use, and the pointer is to a live local.
    let outcome = unsafe { profiler.cupti.call.cuptiGetDeviceId(context, &mut device) };
    if let (Err(error), false) = (outcome, context.is_null()) {
        profiler.sender.note(&format!("a context's GPU is unknown, and is assumed to be GPU 0: {}", error.explain()));
    }
    outcome.map_or(0, |()| device)
}
