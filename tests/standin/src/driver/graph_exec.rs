//! Instantiating, updating and launching executable graphs.

use super::copy::Copy3D;
use super::driver_api;
use super::node_params::{HostParams, KernelParams, MemsetParams, NodeParams};
use crate::ffi::{Handle, Ptr};
use crate::model::graph::edit;
use crate::model::work::Work;
use crate::model::{exec, machine};
use crate::status::{Cuda, CudaError};

#[repr(C)]
#[derive(Clone, Copy)]
struct InstantiateParams {
    flags: u64,
    upload_stream: Handle,
    failed_node: Handle,
    result: u32,
}

fn instantiate(exec: Ptr<Handle>, graph: Handle, flags: u64) -> Cuda {
    exec.require()?;
    exec.set(edit(|machine, notices| machine.instantiate(graph, flags, notices))?)
}

fn update(exec: Handle, graph: Handle, result: Ptr<u32>) -> Cuda {
    let outcome = edit(|machine, notices| machine.update(exec, machine.execs.get(exec)?.graph, graph, notices))?;
    result.offer(outcome.map_or_else(|mismatch| mismatch as u32, |()| 0));
    outcome.map_err(|_| CudaError::GRAPH_EXEC_UPDATE_FAILURE)
}

driver_api! {
    fn cuGraphInstantiate 513 | cuGraphInstantiate_v2 578 (
        exec: Ptr<Handle>, graph: Handle, _failed_node: usize, _log: usize, _log_bytes: usize,
    ) {
        instantiate(exec, graph, 0)
    }

    fn cuGraphInstantiateWithFlags 643 (exec: Ptr<Handle>, graph: Handle, flags: u64) {
        instantiate(exec, graph, flags)
    }

    fn cuGraphInstantiateWithParams 656 | cuGraphInstantiateWithParams_ptsz 657 (
        exec: Ptr<Handle>, graph: Handle, params: Ptr<InstantiateParams>,
    ) {
        let given = params.get()?;
        let result = instantiate(exec, graph, given.flags);
        params.offer(InstantiateParams { failed_node: Handle::NULL, result: result.is_err().into(), ..given });
        result
    }

    fn cuGraphExecDestroy 516 (exec: Handle) {
        exec::destroy(exec)
    }

    fn cuGraphLaunch 514 | cuGraphLaunch_ptsz 515 (exec: Handle, stream: Handle) {
        exec::launch(exec, stream)
    }

    fn cuGraphUpload 580 | cuGraphUpload_ptsz 581 (exec: Handle, stream: Handle) {
        machine().execs.get(exec)?;
        machine().stream(stream).map(drop)
    }

    fn cuGraphExecGetFlags 658 (exec: Handle, flags: Ptr<u64>) {
        flags.set(machine().execs.get(exec)?.flags)
    }

    fn cuGraphExecGetId 813 (exec: Handle, id: Ptr<u32>) {
        id.set(machine().exec_id(exec)?)
    }

    fn cuGraphExecUpdate 561 (exec: Handle, graph: Handle, failed_node: Ptr<Handle>, result: Ptr<u32>) {
        failed_node.offer(Handle::NULL);
        update(exec, graph, result)
    }

    // The result comes first in its struct, and two nodes follow.
    fn cuGraphExecUpdate_v2 696 (exec: Handle, graph: Handle, info: Ptr<[usize; 3]>) {
        info.offer([0; 3]);
        update(exec, graph, info.cast())
    }

    fn cuGraphExecKernelNodeSetParams 538 | cuGraphExecKernelNodeSetParams_v2 692 (
        exec: Handle, node: Handle, params: Ptr<KernelParams>,
    ) {
        exec::set_node(exec, node, KernelParams::work(params)?)
    }

    fn cuGraphExecMemcpyNodeSetParams 562 (exec: Handle, node: Handle, params: Ptr<Copy3D>, _context: Handle) {
        exec::set_node(exec, node, params.get()?.work()?)
    }

    fn cuGraphExecMemsetNodeSetParams 563 (exec: Handle, node: Handle, params: Ptr<MemsetParams>, _context: Handle) {
        exec::set_node(exec, node, params.get()?.work()?)
    }

    fn cuGraphExecHostNodeSetParams 564 (exec: Handle, node: Handle, params: Ptr<HostParams>) {
        exec::set_node(exec, node, params.get()?.work()?)
    }

    fn cuGraphExecChildGraphNodeSetParams 586 (exec: Handle, node: Handle, child: Handle) {
        exec::set_node(exec, node, Work::Child(child))
    }

    fn cuGraphExecNodeSetParams 714 (exec: Handle, node: Handle, params: Ptr<NodeParams>) {
        exec::set_node(exec, node, NodeParams::work(params)?)
    }

    fn cuGraphNodeSetEnabled 650 (exec: Handle, node: Handle, is_enabled: u32) {
        let mut machine = machine();
        let node = machine.exec_node(exec, node)?;
        let node = machine.nodes.get_mut(node)?;
        if !matches!(node.work, Work::Kernel(_) | Work::Copy(_) | Work::Fill(_)) {
            return Err(CudaError::INVALID_VALUE);
        }
        node.is_enabled = is_enabled != 0;
        Ok(())
    }

    fn cuGraphNodeGetEnabled 651 (exec: Handle, node: Handle, is_enabled: Ptr<u32>) {
        let machine = machine();
        let node = machine.find_clone(machine.execs.get(exec)?.graph, node)?;
        is_enabled.set(machine.nodes.get(node)?.is_enabled.into())
    }
}
