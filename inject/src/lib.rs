//! `libppingcupti.so`: loaded by the CUDA driver, it turns on CUPTI and copies what that delivers to shared memory.
//! Programs add their steps, ranges and annotations through its other entry points, which need no CUDA.
//!
//! It must never harm its host. Every entry point catches panics, no callback calls CUDA or waits without a deadline,
//! no signal handler is installed, a child forked after `cuInit` does nothing, and nothing is ever torn down.

mod annotations;
mod callbacks;
mod code;
mod cost;
mod descriptor;
mod devices;
mod file_worker;
mod graphs;
mod host;
mod host_sampling;
mod id_cache;
mod identity;
mod link;
mod profiler;
mod ranges;
mod recapture;
mod sampling;
mod sender;
mod session;
mod settings;
mod steps;
mod thread;
mod thread_times;
mod tracing;
mod wall_clock;
mod worker;

use std::ffi::{c_char, c_int};

use ranges::Label;

/// Called by the driver during `cuInit`. Always succeeds, because what a failure does to `cuInit` is not documented.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    if session::note_injection() {
        host::guarded(profiler::start);
    }
    1
}

/// Begins the process's next step, and ends the last if that is still open.
#[unsafe(no_mangle)]
pub extern "C" fn pping_step_begin(prefill_tokens: u64, decode_tokens: u64, requests: u64) {
    thread::enter(|thread| steps::begin(thread, prefill_tokens, decode_tokens, requests));
}

#[unsafe(no_mangle)]
pub extern "C" fn pping_step_end() {
    thread::enter(steps::end);
}

/// Takes the samples and times that CUPTI still holds, for a process that is about to end without its exit handlers.
/// Profiling goes on. It usually waits for under half a second, and never for more than two.
#[unsafe(no_mangle)]
pub extern "C" fn pping_flush() {
    host::guarded(|| session::current().map_or((), |session| session.worker.flush()));
}

/// # Safety
/// `json` must be null or point to `length` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pping_annotate(json: *const c_char, length: usize) {
    let is_acceptable = !json.is_null() && length <= wire::Annotation::MAX_BYTES;
    // SAFETY: passed on to the caller.
    let json = is_acceptable.then(|| unsafe { std::slice::from_raw_parts(json.cast(), length) });
    thread::enter(|thread| annotations::publish(thread, json));
}

/// For our Python package: says which torch module or compiled graph the Python object at `object` is. A null `json`
/// forgets the object. It starts nothing, so a process that never uses CUDA stays untouched.
///
/// # Safety
/// `json` must be null or point to `length` bytes, and [`callstack::describe_object`] has further conditions.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pping_describe_object(object: usize, json: *const c_char, length: usize) {
    // SAFETY: passed on to the caller.
    host::guarded(|| unsafe {
        callstack::describe_object(object, (!json.is_null()).then(|| std::slice::from_raw_parts(json.cast(), length)))
    });
}

/// As `nvtxRangePushA`, in the default domain.
///
/// # Safety
/// `name` must be null or point to `length` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pping_range_push(name: *const c_char, length: usize) -> c_int {
    // SAFETY: passed on to the caller.
    let name = if name.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(name.cast(), length) } };
    ranges::push(Label::EMPTY, || Label::of(name))
}

#[unsafe(no_mangle)]
pub extern "C" fn pping_range_pop() -> c_int {
    ranges::pop(Label::EMPTY)
}
