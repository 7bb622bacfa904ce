//! Building graphs, and reading them back.

use super::copy::Copy3D;
use super::driver_api;
use super::node_params::{HostParams, KernelParams, MemsetParams, NodeParams};
use crate::cupti::callbacks::{GraphData, Resource};
use crate::ffi::{Handle, Ptr};
use crate::model::graph::{self, edit};
use crate::model::machine;
use crate::model::work::Work;
use crate::status::{Cuda, CudaError};

type Nodes = Ptr<Handle>;

fn add(node: Ptr<Handle>, graph: Handle, after: Nodes, count: usize, work: Work) -> Cuda {
    node.require()?;
    let after = after.to_vec(count)?;
    node.set(edit(|machine, notices| machine.add_node(graph, &after, work, notices))?)
}

fn set(node: Handle, work: Work) -> Cuda {
    machine().set_work(node, work)
}

/// Gives only the count for a null array; otherwise fills it, with nulls past the end.
fn list(output: Nodes, edge_data: Ptr<u64>, count: Ptr<usize>, nodes: &[Handle]) -> Cuda {
    if output.is_null() {
        return count.set(nodes.len());
    }
    let capacity = count.get()?;
    for index in 0..capacity {
        output.at(index).offer(nodes.get(index).copied().unwrap_or_default());
        edge_data.at(index).offer(0);
    }
    count.set(capacity.min(nodes.len()))
}

fn list_edges(graph: Handle, from: Nodes, to: Nodes, edge_data: Ptr<u64>, count: Ptr<usize>) -> Cuda {
    let (sources, targets): (Vec<_>, Vec<_>) = machine().edges(graph)?.into_iter().unzip();
    list(from, edge_data, count, &sources)?;
    list(to, Ptr::NULL, count, &targets)
}

fn dependents(node: Handle) -> Cuda<Vec<Handle>> {
    let machine = machine();
    let edges = machine.edges(machine.nodes.get(node)?.graph)?;
    Ok(edges.into_iter().filter_map(|(from, to)| (from == node).then_some(to)).collect())
}

fn set_edges(graph: Handle, from: Nodes, to: Nodes, count: usize, are_wanted: bool) -> Cuda {
    edit(|machine, notices| {
        from.to_vec(count)?.into_iter().zip(to.to_vec(count)?).try_for_each(|(from, to)| {
            machine.check_member(graph, from).and(machine.check_member(graph, to))?;
            let dependencies = &mut machine.nodes.get_mut(to)?.dependencies;
            if dependencies.contains(&from) == are_wanted {
                return Err(CudaError::INVALID_VALUE);
            }
            if are_wanted {
                return machine.add_edge(from, to, notices);
            }
            dependencies.retain(|&dependency| dependency != from);
            notices
                .push((Resource::DependencyDestroyStarting, GraphData { dependency: to, ..machine.node_data(from)? }));
            Ok(())
        })
    })
}

driver_api! {
    fn cuGraphCreate 501 (graph: Ptr<Handle>, _flags: u32) {
        graph.set(edit(|machine, notices| Ok(machine.add_graph(notices)))?)
    }

    fn cuGraphClone 523 (clone: Ptr<Handle>, original: Handle) {
        clone.set(edit(|machine, notices| machine.clone_graph(original, notices))?)
    }

    fn cuGraphDestroy 517 (graph: Handle) {
        graph::destroy_graph(graph)
    }

    fn cuGraphDestroyNode 522 (node: Handle) {
        graph::destroy_node(node)
    }

    fn cuGraphAddKernelNode 502 | cuGraphAddKernelNode_v2 689 (
        node: Ptr<Handle>, graph: Handle, after: Nodes, count: usize, params: Ptr<KernelParams>,
    ) {
        add(node, graph, after, count, KernelParams::work(params)?)
    }

    fn cuGraphAddMemcpyNode 504 (
        node: Ptr<Handle>, graph: Handle, after: Nodes, count: usize, params: Ptr<Copy3D>, _context: Handle,
    ) {
        add(node, graph, after, count, params.get()?.work()?)
    }

    fn cuGraphAddMemsetNode 506 (
        node: Ptr<Handle>, graph: Handle, after: Nodes, count: usize, params: Ptr<MemsetParams>, _context: Handle,
    ) {
        add(node, graph, after, count, params.get()?.work()?)
    }

    fn cuGraphAddHostNode 530 (node: Ptr<Handle>, graph: Handle, after: Nodes, count: usize, params: Ptr<HostParams>) {
        add(node, graph, after, count, params.get()?.work()?)
    }

    fn cuGraphAddChildGraphNode 525 (node: Ptr<Handle>, graph: Handle, after: Nodes, count: usize, child: Handle) {
        add(node, graph, after, count, Work::Child(child))
    }

    fn cuGraphAddEmptyNode 526 (node: Ptr<Handle>, graph: Handle, after: Nodes, count: usize) {
        add(node, graph, after, count, Work::Empty)
    }

    fn cuGraphAddEventRecordNode 589 (node: Ptr<Handle>, graph: Handle, after: Nodes, count: usize, event: Handle) {
        add(node, graph, after, count, Work::RecordEvent(event))
    }

    fn cuGraphAddEventWaitNode 590 (node: Ptr<Handle>, graph: Handle, after: Nodes, count: usize, _event: Handle) {
        add(node, graph, after, count, Work::WaitEvent)
    }

    fn cuGraphAddNode 712 (node: Ptr<Handle>, graph: Handle, after: Nodes, count: usize, params: Ptr<NodeParams>) {
        add(node, graph, after, count, NodeParams::work(params)?)
    }

    fn cuGraphAddNode_v2 723 | cuGraphAddNode_v3 863 (
        node: Ptr<Handle>, graph: Handle, after: Nodes, _edge_data: usize, count: usize, params: Ptr<NodeParams>,
    ) {
        add(node, graph, after, count, NodeParams::work(params)?)
    }

    fn cuGraphKernelNodeSetParams 521 | cuGraphKernelNodeSetParams_v2 691 (node: Handle, params: Ptr<KernelParams>) {
        set(node, KernelParams::work(params)?)
    }

    fn cuGraphMemcpyNodeSetParams 520 (node: Handle, params: Ptr<Copy3D>) {
        set(node, params.get()?.work()?)
    }

    fn cuGraphMemsetNodeSetParams 508 (node: Handle, params: Ptr<MemsetParams>) {
        set(node, params.get()?.work()?)
    }

    fn cuGraphHostNodeSetParams 533 (node: Handle, params: Ptr<HostParams>) {
        set(node, params.get()?.work()?)
    }

    fn cuGraphNodeSetParams 713 | cuGraphNodeSetParams_v2 864 (node: Handle, params: Ptr<NodeParams>) {
        set(node, NodeParams::work(params)?)
    }

    fn cuGraphKernelNodeGetParams 503 (node: Handle, params: Ptr<KernelParams>) {
        params.set(KernelParams::of_node(node)?)
    }

    fn cuGraphKernelNodeGetParams_v2 690 (node: Handle, params: Ptr<KernelParams>) {
        params.at(1).cast().offer([Handle::NULL; 2]);
        params.set(KernelParams::of_node(node)?)
    }

    fn cuGraphChildGraphNodeGetGraph 529 (node: Handle, graph: Ptr<Handle>) {
        match machine().nodes.get(node)?.work {
            Work::Child(child) => graph.set(child),
            _ => Err(CudaError::INVALID_VALUE),
        }
    }

    fn cuGraphNodeGetType 509 (node: Handle, node_type: Ptr<u32>) {
        node_type.set(machine().nodes.get(node)?.work.node_type())
    }

    fn cuGraphNodeFindInClone 524 (node: Ptr<Handle>, original: Handle, clone: Handle) {
        node.set(machine().find_clone(clone, original)?)
    }

    fn cuGraphGetId 812 (graph: Handle, id: Ptr<u32>) {
        id.set(machine().graphs.get(graph)?.id)
    }

    fn cuGraphNodeGetToolsId 811 (node: Handle, id: Ptr<u64>) {
        id.set(machine().nodes.get(node)?.id)
    }

    fn cuGraphNodeGetLocalId 810 (node: Handle, id: Ptr<u32>) {
        id.set(machine().nodes.get(node)?.id as u32)
    }

    fn cuGraphNodeGetContainingGraph 809 (node: Handle, graph: Ptr<Handle>) {
        graph.set(machine().nodes.get(node)?.graph)
    }

    fn cuGraphGetNodes 534 (graph: Handle, nodes: Nodes, count: Ptr<usize>) {
        list(nodes, Ptr::NULL, count, &machine().graphs.get(graph)?.nodes)
    }

    fn cuGraphGetRootNodes 510 (graph: Handle, nodes: Nodes, count: Ptr<usize>) {
        let machine = machine();
        let mut roots = machine.graphs.get(graph)?.nodes.clone();
        roots.retain(|&node| machine.nodes.get(node).is_ok_and(|node| node.dependencies.is_empty()));
        list(nodes, Ptr::NULL, count, &roots)
    }

    fn cuGraphGetEdges 535 (graph: Handle, from: Nodes, to: Nodes, count: Ptr<usize>) {
        list_edges(graph, from, to, Ptr::NULL, count)
    }

    fn cuGraphGetEdges_v2 724 (graph: Handle, from: Nodes, to: Nodes, edge_data: Ptr<u64>, count: Ptr<usize>) {
        list_edges(graph, from, to, edge_data, count)
    }

    fn cuGraphNodeGetDependencies 511 (node: Handle, nodes: Nodes, count: Ptr<usize>) {
        list(nodes, Ptr::NULL, count, &machine().nodes.get(node)?.dependencies)
    }

    fn cuGraphNodeGetDependencies_v2 725 (node: Handle, nodes: Nodes, edge_data: Ptr<u64>, count: Ptr<usize>) {
        list(nodes, edge_data, count, &machine().nodes.get(node)?.dependencies)
    }

    fn cuGraphNodeGetDependentNodes 512 (node: Handle, nodes: Nodes, count: Ptr<usize>) {
        list(nodes, Ptr::NULL, count, &dependents(node)?)
    }

    fn cuGraphNodeGetDependentNodes_v2 726 (node: Handle, nodes: Nodes, edge_data: Ptr<u64>, count: Ptr<usize>) {
        list(nodes, edge_data, count, &dependents(node)?)
    }

    fn cuGraphAddDependencies 518 (graph: Handle, from: Nodes, to: Nodes, count: usize) {
        set_edges(graph, from, to, count, true)
    }

    fn cuGraphAddDependencies_v2 727 (graph: Handle, from: Nodes, to: Nodes, _edge_data: usize, count: usize) {
        set_edges(graph, from, to, count, true)
    }

    fn cuGraphRemoveDependencies 519 (graph: Handle, from: Nodes, to: Nodes, count: usize) {
        set_edges(graph, from, to, count, false)
    }

    fn cuGraphRemoveDependencies_v2 728 (graph: Handle, from: Nodes, to: Nodes, _edge_data: usize, count: usize) {
        set_edges(graph, from, to, count, false)
    }
}
