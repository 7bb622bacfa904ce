//! CUPTI's one callback, and the state that ties a driver call's nested events to it.

mod api;
mod call;
mod driver;
mod resource;

use std::ffi::c_void;

use cupti_sys::CuptiError;
use cupti_sys::bindings::*;
use foldhash::HashMap;
use wire::Counter;

use crate::cost::CallbackTime;
use crate::profiler::{Profiler, with_profiler};
use crate::session::Session;
use crate::{code, host, thread};

/// The call that a thread is in the middle of.
#[derive(Default)]
pub struct CallState {
    entered: api::Entered,
    /// Graph nodes and the cubin that the driver has made since the current call was entered.
    created_nodes: Vec<usize>,
    loaded_cubin: u32,
    pub activity: Activity,
    /// The id of the launch call that has begun and not returned.
    open_launch: Option<u32>,
    /// It has begun a recapture, and not yet found it ended.
    may_be_recapturing: bool,
    /// The runtime's call around the driver's: its own correlation id, and its record so far.
    runtime: Option<(u32, wire::Call)>,
    callback_time: CallbackTime,
    /// The graphs that it has replayed, by their definitions.
    replayed: HashMap<u32, driver::Replayed>,
}

/// What the sampler of host threads copies from a thread's [`CallState`].
#[derive(Default)]
#[repr(C)]
pub struct Activity {
    /// Inside a driver call, the address of CUPTI's name for it. One store sets that and [`Self::FOLLOWED`].
    call: usize,
    /// The thread's latest launch went into a stream capture, which it has not ended.
    is_capturing: bool,
}

impl Activity {
    /// Marks a call whose graph nodes we follow. No address has this bit.
    const FOLLOWED: usize = 1 << (usize::BITS - 1);

    fn is_in_followed_call(&self) -> bool {
        self.call & Self::FOLLOWED != 0
    }

    /// From another thread's activity at `address`: the address of its call's name or 0, and whether it is capturing.
    pub fn copied(address: usize, reader: &impl callstack::Reader) -> Option<(usize, bool)> {
        let mut bytes = [0; size_of::<Self>()];
        let (call, rest) = reader.read(address, &mut bytes).then_some(&bytes)?.split_first_chunk()?;
        Some((usize::from_ne_bytes(*call) & !Self::FOLLOWED, rest[0] == 1))
    }
}

/// The id of the calling thread's stack; zero if stacks are off or there is no room for it.
#[inline]
fn stack(session: &Session) -> u32 {
    if !session.settings.stacks {
        return 0;
    }
    callstack::capture(&session.sender).unwrap_or_else(|| {
        session.sender.memory.count(Counter::LostStacks, 1);
        0
    })
}

unsafe extern "C" fn callback(_user: *mut c_void, domain: CUpti_CallbackDomain, id: u32, data: *const c_void) {
    if data.is_null() {
        return;
    }
    // SAFETY: CUPTI passes the data type of the domain, valid for the duration of the callback.
    with_profiler(|profiler| unsafe {
        match domain {
            CUPTI_CB_DOMAIN_DRIVER_API => {
                thread::with(profiler.session, |thread| driver::handle(profiler, thread, id, &*data.cast()));
            }
            CUPTI_CB_DOMAIN_RUNTIME_API => {
                thread::with(profiler.session, |thread| api::handle_runtime(thread, id, &*data.cast()));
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
    let cause = CuptiError { call: "CUPTI", code }.cause_and_fix();
    if id == CUPTI_CBID_STATE_FATAL_ERROR {
        profiler.stop_using_cupti();
        profiler.sender.memory.count(Counter::UncountedLosses, 1);
        let way_out = if profiler.samplers.has_started() { ". PPING_MODE=trace turns the sampler off" } else { "" };
        profiler.sender.warn(&format!(
            "profiling ended early: CUPTI shut down with fatal error {code} {message:?}: {cause}{way_out}"
        ));
    } else {
        profiler.sender.note(&format!("CUPTI reported error {code} {message:?}: {cause}"));
    }
}

/// Takes the subscriber slot and enables the callbacks. After a refusal no further CUPTI call is made.
pub fn subscribe(profiler: &Profiler) -> Result<(), String> {
    // Takes the loader's lock now, so that no launch has to.
    callstack::prepare();
    let cupti = &profiler.cupti;
    let subscriber = cupti.subscribe(Some(callback)).map_err(|(error, holder)| match holder {
        Some(holder) => format!("{}; it is {holder}", error.explain()),
        None => error.explain(),
    })?;
    // SAFETY: the subscriber is ours, and the hash function has the expected type.
    let enable = |domain, id| unsafe { cupti.call.cuptiEnableCallback(1, subscriber, domain, id) };
    // SAFETY: as above. If this fails, samples carry CUPTI's own hash, which is kept as a second key.
    let _ = unsafe { cupti.call.cuptiRegisterComputeCrcCallback(Some(code::hash_cubin)) };

    // Without any of these a sampler could outlive its context or module, or a captured launch count as one that ran.
    // Nothing starts before the last is on.
    for &id in resource::FOLLOWED.iter().chain(&[CUPTI_CBID_RESOURCE_CONTEXT_CREATED]) {
        enable(CUPTI_CB_DOMAIN_RESOURCE, id).map_err(|error| error.explain())?;
    }
    let states = [CUPTI_CBID_STATE_FATAL_ERROR, CUPTI_CBID_STATE_ERROR]
        .into_iter()
        .filter(|_| cupti.release.has_state_callbacks());
    let driver_calls = api::wanted(profiler.settings.recorded).filter(|&id| cupti.release.has_driver_call(id));
    let wanted =
        states.map(|id| (CUPTI_CB_DOMAIN_STATE, id)).chain(driver_calls.map(|id| (CUPTI_CB_DOMAIN_DRIVER_API, id)));
    let refused: Vec<_> = wanted.filter_map(|(domain, id)| Some((domain, id, enable(domain, id).err()?))).collect();
    if let Some((domain, id, error)) = refused.first() {
        profiler.samplers.workload.launches_may_go_unseen();
        profiler.sender.note_uncounted_loss(&format!(
            "launches or call sites may be missing: of CUPTI's callbacks {} could not be enabled, the first being {id} of domain {domain}: {}",
            refused.len(),
            error.explain()
        ));
    }
    for domain in
        [CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_CB_DOMAIN_RUNTIME_API].iter().filter(|_| profiler.settings.recorded.api)
    {
        // SAFETY: the subscriber is ours.
        if let Err(error) = unsafe { cupti.call.cuptiEnableDomain(1, subscriber, *domain) } {
            profiler.sender.note(&format!("the API calls of domain {domain} are not recorded: {}", error.explain()));
        }
    }
    Ok(())
}
