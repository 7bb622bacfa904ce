//! What a function needs of an SM, and how many of its blocks fit on one.

use std::sync::Arc;

use super::driver_api;
use super::launch::LaunchConfig;
use crate::ffi::{Handle, Ptr};
use crate::model::machine;
use crate::model::module::{self, Kernel};
use crate::profile::profile;
use crate::status::{Cuda, CudaError};

const WARP: u32 = 32;
const MAX_DYNAMIC_SHARED_BYTES: u32 = 8;
const LAST_ATTRIBUTE: u32 = 17;

type SharedBytesOfBlock = extern "C" fn(i32) -> usize;

fn kernel_of(function: Handle) -> Cuda<Arc<Kernel>> {
    let function = module::function_of(function)?;
    Ok(machine().functions.get(function)?.kernel.clone())
}

/// Registers go to warps in units of 256, from the files of four schedulers.
fn warps_by_registers(kernel: &Kernel) -> u32 {
    let per_warp = (u32::from(kernel.registers).max(1) * WARP).next_multiple_of(256);
    profile().device.registers_per_sm / 4 / per_warp * 4
}

fn attribute(function: Handle, id: u32) -> Cuda<i32> {
    let function = module::function_of(function)?;
    let machine = machine();
    let function = machine.functions.get(function)?;
    let (kernel, [major, minor]) = (&function.kernel, profile().device.compute_capability);
    let default = match id {
        0 => (warps_by_registers(kernel) * WARP).min(1024),
        1 => kernel.static_shared_bytes,
        4 => kernel.registers.into(),
        5 | 6 => major * 10 + minor,
        MAX_DYNAMIC_SHARED_BYTES => (48_u32 << 10).saturating_sub(kernel.static_shared_bytes),
        9 => u32::MAX, // no preferred carve-out
        2 | 3 | 7 | 10..=LAST_ATTRIBUTE => 0,
        _ => return Err(CudaError::INVALID_VALUE),
    };
    Ok(function.attributes.get(&id).copied().unwrap_or(default as i32))
}

fn set_attribute(function: Handle, id: u32, value: i32) -> Cuda {
    let room = profile().device.max_shared_bytes_per_block().saturating_sub(kernel_of(function)?.static_shared_bytes);
    if !(MAX_DYNAMIC_SHARED_BYTES..=LAST_ATTRIBUTE).contains(&id)
        || (id == MAX_DYNAMIC_SHARED_BYTES && value as u32 > room)
    {
        return Err(CudaError::INVALID_VALUE);
    }
    let function = module::function_of(function)?;
    machine().functions.get_mut(function)?.attributes.insert(id, value);
    Ok(())
}

fn blocks_per_sm(function: Handle, threads: u32, dynamic_shared_bytes: usize) -> Cuda<u32> {
    if !(1..=1024).contains(&threads) {
        return Err(CudaError::INVALID_VALUE);
    }
    let (kernel, device) = (kernel_of(function)?, &profile().device);
    let by_warps = warps_by_registers(&kernel).min(device.max_warps_per_sm()) / threads.div_ceil(WARP);
    let fixed = u64::from(kernel.static_shared_bytes) + u64::from(device.reserved_shared_bytes());
    let unit = if device.compute_capability[0] >= 8 { 128 } else { 256 };
    let shared = (fixed + dynamic_shared_bytes.min(1 << 32) as u64).next_multiple_of(unit);
    let by_shared = u64::from(device.shared_bytes_per_sm()) / shared.max(1);
    Ok(by_warps.min(by_shared as u32).min(device.max_blocks_per_sm()))
}

/// The largest block that keeps the most threads resident, after the grid that fills the device with it.
fn best_block(function: Handle, of_block: Option<SharedBytesOfBlock>, shared: usize, limit: u32) -> Cuda<[u32; 2]> {
    let limit = if limit == 0 { 1024 } else { limit.min(1024) };
    let mut best = (0, [0, 0]);
    for threads in (1..=limit.div_ceil(WARP)).map(|warps| (warps * WARP).min(limit)) {
        let blocks = blocks_per_sm(function, threads, of_block.map_or(shared, |of_block| of_block(threads as i32)))?;
        if blocks > 0 && blocks * threads >= best.0 {
            best = (blocks * threads, [blocks * profile().device.sm_count, threads]);
        }
    }
    Ok(best.1)
}

driver_api! {
    fn cuFuncGetAttribute 85 (value: Ptr<i32>, id: u32, function: Handle) {
        value.set(attribute(function, id)?)
    }

    fn cuKernelGetAttribute 686 (value: Ptr<i32>, id: u32, kernel: Handle, _device: i32) {
        value.set(attribute(kernel, id)?)
    }

    fn cuFuncSetAttribute 481 (function: Handle, id: u32, value: i32) {
        set_attribute(function, id, value)
    }

    fn cuKernelSetAttribute 687 (id: u32, value: i32, kernel: Handle, _device: i32) {
        set_attribute(kernel, id, value)
    }

    fn cuFuncSetCacheConfig 86 | cuFuncSetSharedMemConfig 338 (function: Handle, _config: u32) {
        machine().name_of(function).map(drop)
    }

    fn cuKernelSetCacheConfig 688 (kernel: Handle, _config: u32, _device: i32) {
        machine().name_of(kernel).map(drop)
    }

    fn cuFuncGetName 718 | cuKernelGetName 719 (name: Ptr<usize>, function: Handle) {
        name.set(machine().name_of(function)?.address())
    }

    fn cuFuncGetModule 566 (module: Ptr<Handle>, function: Handle) {
        module.set(machine().functions.get(function)?.module)
    }

    fn cuFuncLoad 742 (function: Handle) {
        module::runnable(function).map(drop)
    }

    fn cuFuncGetParamCount 835 | cuKernelGetParamCount 836 (function: Handle, count: Ptr<usize>) {
        count.set(kernel_of(function)?.parameters.len())
    }

    fn cuFuncGetParamInfo 733 | cuKernelGetParamInfo 734 (
        function: Handle, index: usize, offset: Ptr<usize>, size: Ptr<usize>,
    ) {
        let parameter = *kernel_of(function)?.parameters.get(index).ok_or(CudaError::INVALID_VALUE)?;
        size.offer(parameter.1);
        offset.set(parameter.0)
    }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessor 374 (
        blocks: Ptr<u32>, function: Handle, threads: u32, shared: usize,
    ) {
        blocks.set(blocks_per_sm(function, threads, shared)?)
    }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags 451 (
        blocks: Ptr<u32>, function: Handle, threads: u32, shared: usize, _flags: u32,
    ) {
        blocks.set(blocks_per_sm(function, threads, shared)?)
    }

    fn cuOccupancyMaxPotentialBlockSize 384 (
        grid: Ptr<u32>, block: Ptr<u32>, function: Handle, of_block: Option<SharedBytesOfBlock>, shared: usize,
        limit: u32,
    ) {
        let best = best_block(function, of_block, shared, limit)?;
        grid.offer(best[0]);
        block.set(best[1])
    }

    fn cuOccupancyMaxPotentialBlockSizeWithFlags 452 (
        grid: Ptr<u32>, block: Ptr<u32>, function: Handle, of_block: Option<SharedBytesOfBlock>, shared: usize,
        limit: u32, _flags: u32,
    ) {
        let best = best_block(function, of_block, shared, limit)?;
        grid.offer(best[0]);
        block.set(best[1])
    }

    fn cuOccupancyAvailableDynamicSMemPerBlock 543 (bytes: Ptr<usize>, function: Handle, blocks: u32, _threads: u32) {
        let device = &profile().device;
        let share = device.shared_bytes_per_sm().checked_div(blocks).ok_or(CudaError::INVALID_VALUE)?;
        let room = share.saturating_sub(device.reserved_shared_bytes() + kernel_of(function)?.static_shared_bytes);
        bytes.set(room.min(attribute(function, MAX_DYNAMIC_SHARED_BYTES)? as u32) as usize)
    }

    fn cuOccupancyMaxActiveClusters 676 (clusters: Ptr<u32>, function: Handle, config: Ptr<LaunchConfig>) {
        let product = |sides: [u32; 3]| sides.iter().fold(1_u32, |all, &side| all.saturating_mul(side.max(1)));
        let launch = config.get()?.launch_of(function)?;
        let blocks = blocks_per_sm(function, product(launch.shape.block), launch.shape.dynamic_shared_bytes as usize)?;
        clusters.set(blocks * profile().device.sm_count / product(launch.cluster))
    }

    fn cuOccupancyMaxPotentialClusterSize 675 (size: Ptr<u32>, function: Handle, _config: usize) {
        machine().name_of(function)?;
        size.set(if profile().device.compute_capability[0] >= 9 { 8 } else { 1 })
    }
}
