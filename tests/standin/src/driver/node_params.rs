//! The structs that describe graph nodes, read into the work that they stand for.

use super::copy::Copy3D;
use crate::ffi::{Handle, Ptr};
use crate::model::machine;
use crate::model::work::{HostFunction, Launch, Shape, Work};
use crate::status::{Cuda, CudaError};

/// The first form of `CUDA_KERNEL_NODE_PARAMS`, with which the later ones start.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct KernelParams {
    function: Handle,
    shape: Shape,
    arguments: usize,
    extra: usize,
}

impl KernelParams {
    /// Only the later forms leave the function null, and then name a library's kernel next.
    pub fn work(params: Ptr<Self>) -> Cuda<Work> {
        let Self { function, shape, .. } = params.get()?;
        let function = if function == Handle::NULL { params.at(1).cast().get()? } else { function };
        Ok(Work::Kernel(Launch::new(function, shape)?))
    }

    /// The kernel's arguments are not kept.
    pub fn of_node(node: Handle) -> Cuda<Self> {
        match &machine().nodes.get(node)?.work {
            Work::Kernel(launch) => Ok(Self { function: launch.function, shape: launch.shape, arguments: 0, extra: 0 }),
            _ => Err(CudaError::INVALID_VALUE),
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct MemsetParams {
    target: usize,
    pitch: usize,
    value: u32,
    element_bytes: u32,
    extent: [usize; 2],
}

impl MemsetParams {
    pub fn work(self) -> Cuda<Work> {
        Work::fill(self.target, self.pitch, self.value, self.element_bytes as usize, self.extent)
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct HostParams {
    function: Option<HostFunction>,
    argument: usize,
}

impl HostParams {
    pub fn work(self) -> Cuda<Work> {
        Ok(Work::Host(self.function.ok_or(CudaError::INVALID_VALUE)?, self.argument))
    }
}

/// The start of `CUgraphNodeParams`: a union of the other structs follows.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct NodeParams {
    node_type: u32,
    reserved: [u32; 3],
}

impl NodeParams {
    pub fn work(params: Ptr<Self>) -> Cuda<Work> {
        let union = params.at(1).cast::<Handle>();
        match params.get()?.node_type {
            0 => KernelParams::work(union.cast()),
            // Flags and a context come before the copy.
            1 => union.at(2).cast::<Copy3D>().get()?.work(),
            2 => union.cast::<MemsetParams>().get()?.work(),
            3 => union.cast::<HostParams>().get()?.work(),
            4 => Ok(Work::Child(union.get()?)),
            5 => Ok(Work::Empty),
            6 => Ok(Work::WaitEvent),
            7 => Ok(Work::RecordEvent(union.get()?)),
            _ => Err(CudaError::NOT_SUPPORTED),
        }
    }
}
