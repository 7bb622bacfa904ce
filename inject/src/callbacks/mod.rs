//! CUPTI's one callback, and the state that ties a driver call's nested events to it.

mod call;
mod driver;
mod resource;

use std::cell::RefCell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::OnceLock;

use cupti_sys::CuptiError;
use cupti_sys::bindings::*;
use wire::{Counter, Lane, Priority};

use crate::profiler::{Profiler, with_profiler};
use crate::{code, host};

/// What the running thread is in the middle of.
struct ThreadState {
    lane: Lane,
    id: u32,
    entered_at: u64,
    /// Graph nodes and the cubin that the driver has made since the current call was entered.
    created_nodes: Vec<usize>,
    loaded_cubin: u32,
    in_followed_call: bool,
}

impl ThreadState {
    const fn new() -> Self {
        Self {
            lane: Lane::new(Priority::Launches),
            id: 0,
            entered_at: 0,
            created_nodes: Vec::new(),
            loaded_cubin: 0,
            in_followed_call: false,
        }
    }
}

/// Gives back what an ending thread holds. A key, because registering a thread-local's destructor takes the loader's
/// lock, whose holder may be waiting for this very thread.
static THREAD_EXIT_KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();

/// Skips `body` if a call of ours has led back here.
#[inline]
fn with_thread_state(body: impl FnOnce(&mut ThreadState)) {
    thread_local!(static STATE: ManuallyDrop<RefCell<ThreadState>> = const { ManuallyDrop::new(RefCell::new(ThreadState::new())) });
    STATE.with(|state| {
        let Ok(mut state) = state.try_borrow_mut() else { return };
        if state.id == 0 {
            state.id = rustix::thread::gettid().as_raw_nonzero().get() as u32;
            // SAFETY: the key was created, and any value but null has its destructor called.
            THREAD_EXIT_KEY.get().map(|&key| unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) });
        }
        body(&mut state);
    });
}

unsafe extern "C" fn thread_ending(_: *mut c_void) {
    with_profiler(|profiler| {
        with_thread_state(|thread| std::mem::replace(thread, ThreadState::new()).lane.close(&profiler.outlet.memory));
    });
}

/// Does now all that takes the loader's lock once, so that no launch has to.
fn prepare_threads() {
    let mut key = 0;
    // SAFETY: the pointer is to a live local, and the library is never unloaded.
    if unsafe { libc::pthread_key_create(&mut key, Some(thread_ending)) } == 0 {
        THREAD_EXIT_KEY.get_or_init(|| key);
    }
    with_thread_state(|_| {});
    callstack::prepare();
}

unsafe extern "C" fn callback(_user: *mut c_void, domain: CUpti_CallbackDomain, id: u32, data: *const c_void) {
    if data.is_null() {
        return;
    }
    // SAFETY: CUPTI passes the data type of the domain, valid for the duration of the callback.
    with_profiler(|profiler| unsafe {
        match domain {
            CUPTI_CB_DOMAIN_DRIVER_API => {
                with_thread_state(|thread| driver::handle(profiler, thread, id, &*data.cast()))
            }
            CUPTI_CB_DOMAIN_RESOURCE => resource::handle(profiler, id, &*data.cast()),
            CUPTI_CB_DOMAIN_STATE => report_state(profiler, id, &*data.cast()),
            _ => {}
        }
    });
}

/// # Safety
/// `data` must be the running state callback's.
unsafe fn report_state(profiler: &Profiler, id: u32, data: &CUpti_StateData) {
    // SAFETY: the union has one member, whose message is null or a C string.
    let (code, message) = unsafe {
        let notification = data.__bindgen_anon_1.notification;
        (notification.result, String::from_utf8_lossy(host::c_bytes(notification.message)))
    };
    let cause = CuptiError { call: "CUPTI", code }.cause_and_cure();
    if id == CUPTI_CBID_STATE_FATAL_ERROR {
        profiler.stop_using_cupti();
        profiler.outlet.memory.count(Counter::UncountedLosses, 1);
        profiler
            .outlet
            .warn(&format!("profiling ended early: CUPTI shut down with fatal error {code} {message:?}: {cause}"));
    } else {
        profiler.outlet.note(&format!("CUPTI reported error {code} {message:?}: {cause}"));
    }
}

/// Takes the subscriber slot and enables the callbacks. After a refusal no further CUPTI call is made.
pub fn subscribe(profiler: &Profiler) -> Result<(), String> {
    prepare_threads();
    let cupti = &profiler.cupti;
    let subscriber = cupti.subscribe(Some(callback)).map_err(|(error, holder)| match holder {
        Some(holder) => format!("{}; it is {holder}", error.explain()),
        None => error.explain(),
    })?;
    // SAFETY: the subscriber is ours, and the hash function has the expected type.
    let enable = |domain, id| unsafe { cupti.call.cuptiEnableCallback(1, subscriber, domain, id) };
    // SAFETY: as above. If this fails, samples carry CUPTI's own hash, which is kept as a second key.
    let _ = unsafe { cupti.call.cuptiRegisterComputeCrcCallback(Some(code::hash_cubin)) };

    // Without this one nothing would ever start.
    enable(CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_CONTEXT_CREATED).map_err(|error| error.explain())?;
    let states = [CUPTI_CBID_STATE_FATAL_ERROR, CUPTI_CBID_STATE_ERROR]
        .into_iter()
        .filter(|_| cupti.release.has_state_callbacks());
    let driver_calls = call::FOLLOWED.iter().copied().filter(|&id| cupti.release.has_driver_call(id));
    let wanted = (resource::FOLLOWED.iter().map(|&id| (CUPTI_CB_DOMAIN_RESOURCE, id)))
        .chain(states.map(|id| (CUPTI_CB_DOMAIN_STATE, id)))
        .chain(driver_calls.map(|id| (CUPTI_CB_DOMAIN_DRIVER_API, id)));
    for (domain, id) in wanted {
        if let Err(error) = enable(domain, id) {
            profiler.outlet.note(&format!(
                "callback {id} of domain {domain} is off, so launches or call sites may be missing: {}",
                error.explain()
            ));
        }
    }
    Ok(())
}
