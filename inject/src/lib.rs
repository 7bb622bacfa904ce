//! `libppingcupti.so`: loaded by the CUDA driver, it turns on CUPTI and copies what that delivers to shared memory.
//!
//! It must never harm its host. Every entry point catches panics, no callback calls CUDA or waits without a deadline,
//! no signal handler is installed, a forked child does nothing, and nothing is ever torn down.

mod callbacks;
mod code;
mod graphs;
mod host;
mod id_cache;
mod identity;
mod link;
mod outlet;
mod profiler;
mod sampling;
mod settings;
mod tracing;
mod worker;

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};

/// Called by the driver during `cuInit`. Always succeeds, because what a failure does to `cuInit` is not documented.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    // A flag and not a once-lock: a nested or concurrent call must return, not wait.
    static ENTERED: AtomicBool = AtomicBool::new(false);
    if !ENTERED.swap(true, Ordering::Relaxed) {
        host::guarded(profiler::start);
    }
    1
}
