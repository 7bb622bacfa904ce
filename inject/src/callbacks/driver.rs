//! What each followed driver call leads to. A launch that has been seen before takes no lock, allocation or system call.

use std::sync::atomic::{AtomicU64, Ordering};

use cupti_sys::bindings::{CUPTI_API_ENTER, CUpti_CallbackData};
use wire::{Counter, Definition, GraphNode, Launch, Replay};

use super::ThreadState;
use super::call::{self, Call, KernelCall, NodeWork};
use crate::graphs::{Graphs, Work};
use crate::host::{self, lock};
use crate::id_cache::{IdCache, hash_of};
use crate::profiler::Profiler;

static GRAPH_DEFINITIONS: IdCache = IdCache::new();
static GRAPH_SIZES: IdCache = IdCache::new();
/// Part of each key in those caches, and raised whenever an executable graph changes.
static GRAPH_GENERATION: AtomicU64 = AtomicU64::new(0);

/// # Safety
/// `data` must be the running driver callback's.
#[inline]
pub unsafe fn handle(profiler: &Profiler, thread: &mut ThreadState, id: u32, data: &CUpti_CallbackData) {
    let entering = data.callbackSite == CUPTI_API_ENTER;
    thread.in_followed_call = entering;
    if call::moves_code(id) {
        if entering { profiler.samplers.code_will_move(&profiler.outlet) } else { profiler.samplers.code_has_moved() }
    }
    if entering {
        thread.entered_at = host::now();
        thread.created_nodes.clear();
        thread.loaded_cubin = 0;
        return;
    }
    // SAFETY: at exit the return value is a CUresult, and the parameters are only read if it is success.
    let call = unsafe {
        let failed = data.functionReturnValue.cast::<u32>().as_ref().is_some_and(|&result| result != 0);
        if failed { None } else { call::read(id, data) }
    };
    if let Some(call) = call {
        Completed { profiler, thread, data }.apply(call);
    }
}

struct Completed<'a> {
    profiler: &'a Profiler,
    thread: &'a mut ThreadState,
    data: &'a CUpti_CallbackData,
}

impl Completed<'_> {
    #[inline]
    fn apply(&mut self, call: Call) {
        let Profiler { code, outlet, graphs, .. } = self.profiler;
        match call {
            Call::Launch { kernel, name } => self.launch(kernel, name),
            Call::LaunchOnDevices { kernel, name, devices } => (0..devices).for_each(|_| self.launch(kernel, name)),
            // A graph that is launched into a capturing stream does not run.
            Call::Replay { .. } if !self.thread.created_nodes.is_empty() => {}
            Call::Replay { executable } => self.replay(executable),

            Call::AddNode { node, work } | Call::SetNode { node, work } => {
                let work = self.work(work);
                let mut graphs = lock(graphs);
                graphs.set_work(node, work);
                if !self.thread.created_nodes.contains(&node) {
                    self.thread.created_nodes.push(node);
                }
                graphs.adopt_children(&self.thread.created_nodes);
            }
            Call::CloneGraph => lock(graphs).adopt_children(&self.thread.created_nodes),
            Call::Instantiate { executable, graph } => {
                self.change_executable(|graphs| graphs.instantiated(executable, graph, &self.thread.created_nodes));
            }
            Call::Update { executable, graph } => {
                self.change_executable(|graphs| graphs.executable_updated(executable, None, graph))
            }
            Call::SetExecutableNode { executable, node, work } => match self.work(work) {
                Work::Kernel(kernel) => {
                    self.change_executable(|graphs| graphs.set_executable_kernel(executable, node, kernel))
                }
                Work::Child(child) => {
                    self.change_executable(|graphs| graphs.executable_updated(executable, Some(node), child))
                }
                Work::Other => {}
            },
            Call::SetEnabled { executable, node, enabled } => {
                self.change_executable(|graphs| graphs.set_enabled(executable, node, enabled));
            }
            Call::DestroyExecutable { executable } => {
                self.change_executable(|graphs| graphs.executable_destroyed(executable))
            }

            Call::Load { container } => code.container_opened(container, self.thread.loaded_cubin),
            Call::Unload { container } => code.container_closed(container),
            Call::ModuleOfLibrary { module, library } => {
                code.container_aliased(module, library, self.thread.loaded_cubin)
            }
            Call::FindFunction { function, container, name } => {
                code.function_found(function, container, outlet.text(name));
                self.note_lazy_load(function);
            }
            Call::FunctionOfKernel { function, kernel } => {
                code.function_aliased(function, kernel);
                self.note_lazy_load(function);
            }
        }
    }

    #[inline]
    fn launch(&mut self, kernel: KernelCall, name: &[u8]) {
        let GraphNode { function, stack, shape, .. } = self.describe(kernel, name);
        if let Some(&node) = self.thread.created_nodes.last() {
            // Captured into a graph: nothing runs now.
            let captured = GraphNode { function, stack, shape, disabled: false };
            return lock(&self.profiler.graphs).set_work(node, Work::Kernel(captured));
        }
        self.profiler.samplers.work_was_launched();
        let (time, thread, device) = self.circumstances();
        let launch = Launch { time, correlation: self.data.correlationId, thread, device, function, stack, shape };
        if !self.thread.lane.push(&self.profiler.outlet.memory, &launch) {
            self.profiler.outlet.memory.count(Counter::LostRecords, 1);
        }
    }

    fn replay(&mut self, executable: usize) {
        let Profiler { outlet, graphs, tracer, samplers, .. } = self.profiler;
        let key = hash_of((executable, GRAPH_GENERATION.load(Ordering::Acquire)));
        let kernels = || lock(graphs).kernels(executable);
        let graph = GRAPH_DEFINITIONS
            .get_or(key, || kernels().and_then(|kernels| outlet.define(&Definition::Graph(kernels))).unwrap_or(0));
        samplers.work_was_launched();
        let (time, thread, device) = self.circumstances();
        let replay = Replay { time, correlation: self.data.correlationId, thread, device, graph, stack: self.stack() };
        if !self.thread.lane.push(&outlet.memory, &replay) {
            // Without tracing, this record was all that stood for the graph's kernels.
            let lost = if tracer.is_on() {
                1
            } else {
                GRAPH_SIZES.get_or(key, || kernels().map_or(1, |kernels| kernels.len() as u32))
            };
            outlet.memory.count(Counter::LostRecords, lost.into());
        }
    }

    /// When, on which thread and for which device the call was made.
    #[inline]
    fn circumstances(&self) -> (u64, u32, u32) {
        let time = if self.thread.entered_at == 0 { host::now() } else { self.thread.entered_at };
        (time, self.thread.id, self.profiler.code.device_of(&self.profiler.cupti, self.data.context))
    }

    #[inline]
    fn describe(&self, kernel: KernelCall, name: &[u8]) -> GraphNode {
        self.note_lazy_load(kernel.function);
        let function = self.profiler.code.function(&self.profiler.outlet, kernel.function, name);
        GraphNode { function, stack: self.stack(), shape: kernel.shape, disabled: false }
    }

    fn work(&self, work: NodeWork) -> Work {
        match work {
            NodeWork::Kernel(kernel) => Work::Kernel(self.describe(kernel, &[])),
            NodeWork::Child(graph) => Work::Child(graph),
            NodeWork::Other => Work::Other,
        }
    }

    #[inline]
    fn note_lazy_load(&self, function: usize) {
        if self.thread.loaded_cubin != 0 {
            self.profiler.code.loaded_lazily(function, self.thread.loaded_cubin);
        }
    }

    #[inline]
    fn stack(&self) -> u32 {
        if !self.profiler.settings.stacks {
            return 0;
        }
        callstack::capture(&self.profiler.outlet).unwrap_or_else(|| {
            self.profiler.outlet.memory.count(Counter::LostStacks, 1);
            0
        })
    }

    fn change_executable(&self, change: impl FnOnce(&mut Graphs)) {
        change(&mut lock(&self.profiler.graphs));
        GRAPH_GENERATION.fetch_add(1, Ordering::Release);
    }
}
