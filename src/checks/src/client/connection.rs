//! Loads CUPTI, subscribes to it, and turns its callbacks into events.

use std::ffi::{CStr, c_void};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use cupti_sys::bindings::*;
use cupti_sys::{Cupti, CuptiError};

use crate::observed::{CuptiReport, LoadedCupti, Severity};
use crate::task::{Attempt, observe};

pub(super) static CUPTI: OnceLock<Cupti> = OnceLock::new();
static LISTENER: OnceLock<Box<Listener>> = OnceLock::new();

type Listener = dyn Fn(Event) + Send + Sync;

pub enum Event<'a> {
    KernelLaunch { correlation: u32 },
    GraphLaunch { correlation: u32 },
    GraphLaunchEnded,
    ModuleLoaded(&'a [u8]),
    NodeCreated(u64),
    NodeCloned { node: u64, original: u64 },
}

const KERNEL_LAUNCHES: [u32; 4] = [
    CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel,
    CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel_ptsz,
    CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx,
    CUPTI_DRIVER_TRACE_CBID_cuLaunchKernelEx_ptsz,
];
const GRAPH_LAUNCHES: [u32; 2] = [CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch, CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch_ptsz];
const RESOURCES: [u32; 3] =
    [CUPTI_CBID_RESOURCE_MODULE_LOADED, CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED];
const STATES: [(u32, Severity); 3] = [
    (CUPTI_CBID_STATE_FATAL_ERROR, Severity::Fatal),
    (CUPTI_CBID_STATE_ERROR, Severity::Error),
    (CUPTI_CBID_STATE_WARNING, Severity::Warning),
];
/// CUPTI may repeat an error at every launch.
const MAX_REPORTS: u32 = 20;

#[derive(Clone, Copy)]
pub struct Client {
    pub cupti: &'static Cupti,
    pub(super) subscriber: usize,
}

impl Client {
    /// Loads CUPTI and subscribes. Call it once, before the driver is started.
    pub fn start() -> Attempt<Self> {
        let cupti = Self::load()?;
        let subscriber = cupti.subscribe(Some(callback)).map_err(|(error, holder)| {
            observe!("subscription_refused": {"code": error.code, "holder": holder, "cure": error.cause_and_fix()});
            error
        })?;
        let client = Self { cupti, subscriber: subscriber as usize };
        client.follow_state();
        observe!("stage": "running");
        Ok(client)
    }

    /// The first half of [`Self::start`], for a caller that subscribes in another way.
    pub fn load() -> Attempt<&'static Cupti> {
        // The choice between CUPTI 12 and 13 goes by the driver that is mapped.
        workloads::load_driver()?;
        observe!("stage": "loading libcupti");
        let loaded = Cupti::load(std::env::var_os("PPING_CUPTI").map(PathBuf::from).as_deref())?;
        let cupti = CUPTI.get_or_init(|| loaded);
        observe!("stage": "subscribing", "cupti": LoadedCupti::of(cupti));
        Ok(cupti)
    }

    /// From now on, the errors that CUPTI meets in the background are observed as `cupti_reports`.
    pub fn follow_state(self) {
        for (id, _) in STATES.into_iter().filter(|_| self.cupti.release.has_state_callbacks()) {
            // Without these callbacks, such an error is the result of a later call.
            let _ = self.enable_callback(CUPTI_CB_DOMAIN_STATE, id);
        }
    }

    fn enable_callback(self, domain: CUpti_CallbackDomain, id: u32) -> Result<(), CuptiError> {
        // SAFETY: the subscriber is the one that CUPTI gave.
        unsafe { self.cupti.call.cuptiEnableCallback(1, self.subscriber as CUpti_SubscriberHandle, domain, id) }
    }

    /// Enables the callbacks behind [`Event`].
    pub fn listen(self, listener: impl Fn(Event) + Send + Sync + 'static) -> Attempt {
        LISTENER.get_or_init(|| Box::new(listener));
        let calls = KERNEL_LAUNCHES.iter().chain(&GRAPH_LAUNCHES).map(|&id| (CUPTI_CB_DOMAIN_DRIVER_API, id));
        for (domain, id) in calls.chain(RESOURCES.map(|id| (CUPTI_CB_DOMAIN_RESOURCE, id))) {
            self.enable_callback(domain, id)?;
        }
        Ok(())
    }
}

pub(super) unsafe extern "C" fn callback(_: *mut c_void, domain: CUpti_CallbackDomain, id: u32, data: *const c_void) {
    if domain == CUPTI_CB_DOMAIN_STATE {
        // SAFETY: the arguments are CUPTI's.
        return unsafe { report_state(id, data.cast()) };
    }
    // SAFETY: as above.
    if let (Some(listener), Some(event)) = (LISTENER.get(), unsafe { event_of(domain, id, data) }) {
        listener(event);
    }
}

/// # Safety
/// The arguments must be those of the running callback.
unsafe fn report_state(id: u32, data: *const CUpti_StateData) {
    static REPORTS: AtomicU32 = AtomicU32::new(0);
    if data.is_null() || (REPORTS.fetch_add(1, Relaxed) >= MAX_REPORTS && id != CUPTI_CBID_STATE_FATAL_ERROR) {
        return;
    }
    // SAFETY: the union has this one member, whose message is null or lasts as long as the callback.
    let (code, message) = unsafe {
        let notification = (*data).__bindgen_anon_1.notification;
        (notification.result, name_at(notification.message.expose_provenance()).to_string_lossy().into())
    };
    let Some(&(_, severity)) = STATES.iter().find(|(known, _)| *known == id) else { return };
    observe!("cupti_reports": [CuptiReport { severity, code, message }]);
}

/// # Safety
/// The address must be null, which gives an empty name, or that of a C string which outlives the result.
pub(super) unsafe fn name_at<'a>(address: usize) -> &'a CStr {
    // SAFETY: passed on to the caller.
    if address == 0 { c"" } else { unsafe { CStr::from_ptr(std::ptr::with_exposed_provenance(address)) } }
}

/// # Safety
/// The arguments must be those of the running callback, and the result must not outlive it.
unsafe fn event_of<'a>(domain: CUpti_CallbackDomain, id: u32, data: *const c_void) -> Option<Event<'a>> {
    // SAFETY: the domain and the id say which type the data has.
    unsafe {
        if domain == CUPTI_CB_DOMAIN_DRIVER_API {
            let call = data.cast::<CUpti_CallbackData>().as_ref()?;
            let (correlation, is_graph) = (call.correlationId, GRAPH_LAUNCHES.contains(&id));
            return match (call.callbackSite == CUPTI_API_ENTER, is_graph) {
                (true, true) => Some(Event::GraphLaunch { correlation }),
                (true, false) => Some(Event::KernelLaunch { correlation }),
                (false, _) => is_graph.then_some(Event::GraphLaunchEnded),
            };
        }
        if domain != CUPTI_CB_DOMAIN_RESOURCE || !RESOURCES.contains(&id) {
            return None;
        }
        let descriptor = data.cast::<CUpti_ResourceData>().as_ref()?.resourceDescriptor;
        if id == CUPTI_CBID_RESOURCE_MODULE_LOADED {
            let module = descriptor.cast::<CUpti_ModuleResourceData>().as_ref().filter(|it| !it.pCubin.is_null())?;
            return Some(Event::ModuleLoaded(std::slice::from_raw_parts(module.pCubin.cast(), module.cubinSize)));
        }
        let graph = descriptor.cast::<CUpti_GraphData>().as_ref()?;
        let id_of = |node| {
            let mut id = 0;
            CUPTI.get().and_then(|cupti| cupti.call.cuptiGetGraphNodeId(node, &mut id).ok()).map_or(0, |()| id)
        };
        Some(match id {
            CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED => Event::NodeCreated(id_of(graph.node)),
            _ => Event::NodeCloned { node: id_of(graph.node), original: id_of(graph.originalNode) },
        })
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
