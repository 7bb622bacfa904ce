//! A bare CUPTI client for child processes.
//!
//! It shares no logic with the injected library, whose assumptions it is there to test, and can be told to do what
//! that library must never do.

mod buffer;
mod sampler;
mod tracer;

use std::ffi::c_void;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

pub use buffer::Batch;
use cupti_sys::Cupti;
use cupti_sys::bindings::*;
pub use sampler::{Sampler, SamplerOptions};
pub use tracer::{KernelRecord, Tracer};

use crate::task::{Attempt, observe};

static CUPTI: OnceLock<Cupti> = OnceLock::new();
static LISTENER: OnceLock<Box<Listener>> = OnceLock::new();

type Listener = dyn Fn(Event) + Send + Sync;

pub enum Event<'a> {
    KernelLaunch { correlation: u32 },
    GraphLaunch { correlation: u32 },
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

#[derive(Clone, Copy)]
pub struct Client {
    pub cupti: &'static Cupti,
    subscriber: usize,
}

impl Client {
    /// Loads CUPTI and subscribes, with no callback enabled. Call it once, before the driver is started.
    pub fn start() -> Attempt<Self> {
        // The choice between CUPTI 12 and 13 goes by the driver that is mapped.
        workloads::load_driver()?;
        observe!("stage": "loading libcupti");
        let loaded = Cupti::load(std::env::var_os("PPING_CUPTI").map(PathBuf::from).as_deref())?;
        let cupti = CUPTI.get_or_init(|| loaded);
        observe!("stage": "subscribing", "cupti": {
            "path": cupti.path.to_string_lossy(),
            "version": cupti.release.0,
            "release": cupti.release.to_string(),
            "samples_while_tracing": cupti.release.samples_while_tracing(&cupti.path),
        });
        let subscriber = cupti.subscribe(Some(callback)).map_err(|(error, holder)| {
            observe!("subscription_refused": {"code": error.code, "holder": holder, "cure": error.cause_and_cure()});
            error
        })?;
        observe!("stage": "running");
        Ok(Self { cupti, subscriber: subscriber as usize })
    }

    /// Enables the callbacks behind [`Event`], and no others.
    pub fn listen(self, listener: impl Fn(Event) + Send + Sync + 'static) -> Attempt {
        LISTENER.get_or_init(|| Box::new(listener));
        let calls = KERNEL_LAUNCHES.iter().chain(&GRAPH_LAUNCHES).map(|&id| (CUPTI_CB_DOMAIN_DRIVER_API, id));
        for (domain, id) in calls.chain(RESOURCES.map(|id| (CUPTI_CB_DOMAIN_RESOURCE, id))) {
            // SAFETY: the subscriber is the one that CUPTI gave.
            unsafe { self.cupti.call.cuptiEnableCallback(1, self.subscriber as CUpti_SubscriberHandle, domain, id) }?;
        }
        Ok(())
    }
}

unsafe extern "C" fn callback(_: *mut c_void, domain: CUpti_CallbackDomain, id: u32, data: *const c_void) {
    // SAFETY: the arguments are CUPTI's.
    if let (Some(listener), Some(event)) = (LISTENER.get(), unsafe { event_of(domain, id, data) }) {
        listener(event);
    }
}

/// # Safety
/// The arguments must be those of the running callback, and the result must not outlive it.
unsafe fn event_of<'a>(domain: CUpti_CallbackDomain, id: u32, data: *const c_void) -> Option<Event<'a>> {
    // SAFETY: the domain and the id say which type the data has.
    unsafe {
        if domain == CUPTI_CB_DOMAIN_DRIVER_API {
            let call =
                data.cast::<CUpti_CallbackData>().as_ref().filter(|call| call.callbackSite == CUPTI_API_ENTER)?;
            let (correlation, is_graph) = (call.correlationId, GRAPH_LAUNCHES.contains(&id));
            return Some(if is_graph {
                Event::GraphLaunch { correlation }
            } else {
                Event::KernelLaunch { correlation }
            });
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
