//! Contexts, and each thread's stack of them.

use super::driver_api;
use crate::ffi::{Handle, Ptr};
use crate::model::context::{self, current};
use crate::model::{machine, stream};
use crate::process::{THREAD, thread_ordinal};
use crate::status::{Cuda, CudaError};

fn push(context: Handle) -> Cuda {
    let mut machine = machine();
    machine.contexts.get(context)?;
    let beneath = THREAD.with(|thread| thread.context.replace(context));
    if beneath != Handle::NULL {
        machine.context_stacks.entry(thread_ordinal()).or_default().push(beneath);
    }
    Ok(())
}

fn pop() -> Handle {
    let beneath = machine().context_stacks.get_mut(&thread_ordinal()).and_then(Vec::pop);
    THREAD.with(|thread| thread.context.replace(beneath.unwrap_or_default()))
}

fn create(output: Ptr<Handle>, flags: u32, device: i32) -> Cuda {
    output.require()?;
    let context = context::create(device, flags)?;
    push(context)?;
    output.set(context)
}

/// By `CUlimit`: stack, printf buffer, heap, and four that default to little or nothing.
fn default_limit(limit: u32) -> Cuda<usize> {
    [1024, 1 << 20, 8 << 20, 2, 2048, 64, 0].get(limit as usize).copied().ok_or(CudaError::UNSUPPORTED_LIMIT)
}

driver_api! {
    fn cuCtxCreate 10 | cuCtxCreate_v2 235 (context: Ptr<Handle>, flags: u32, device: i32) {
        create(context, flags, device)
    }

    fn cuCtxCreate_v3 645 (context: Ptr<Handle>, _affinities: usize, _count: i32, flags: u32, device: i32) {
        create(context, flags, device)
    }

    fn cuCtxCreate_v4 757 (context: Ptr<Handle>, _params: usize, flags: u32, device: i32) {
        create(context, flags, device)
    }

    fn cuCtxDestroy 11 | cuCtxDestroy_v2 322 (context: Handle) {
        context::destroy(context)?;
        if current() == context {
            pop();
        }
        Ok(())
    }

    fn cuCtxPushCurrent 14 | cuCtxPushCurrent_v2 323 (context: Handle) {
        push(context)
    }

    fn cuCtxPopCurrent 15 | cuCtxPopCurrent_v2 324 (context: Ptr<Handle>) {
        if current() == Handle::NULL {
            return Err(CudaError::INVALID_CONTEXT);
        }
        context.offer(pop());
        Ok(())
    }

    fn cuCtxSetCurrent 303 (context: Handle) {
        if context == Handle::NULL {
            pop();
            return Ok(());
        }
        machine().contexts.get(context).map(|_| THREAD.with(|thread| thread.context.set(context)))
    }

    fn cuCtxGetCurrent 304 (context: Ptr<Handle>) {
        context.set(current())
    }

    fn cuCtxGetDevice 16 (device: Ptr<u32>) {
        device.set(machine().context(current())?.device)
    }

    fn cuCtxGetDevice_v2 795 (device: Ptr<u32>, context: Handle) {
        device.set(machine().context(context)?.device)
    }

    fn cuCtxGetId 695 (context: Handle, id: Ptr<u64>) {
        id.set(machine().context(context)?.id.into())
    }

    fn cuCtxGetApiVersion 296 (context: Handle, version: Ptr<u32>) {
        machine().context(context)?;
        version.set(3020)
    }

    fn cuCtxGetFlags 391 (flags: Ptr<u32>) {
        flags.set(machine().context(current())?.flags)
    }

    fn cuCtxSetFlags 705 (flags: u32) {
        machine().context(current()).map(|context| context.flags = flags)
    }

    fn cuCtxSynchronize 17 () {
        stream::synchronize_context(current())
    }

    fn cuCtxSynchronize_v2 800 (context: Handle) {
        stream::synchronize_context(context)
    }

    fn cuCtxGetLimit 137 (value: Ptr<usize>, limit: u32) {
        value.set(machine().context(current())?.limits.get(&limit).copied().unwrap_or(default_limit(limit)?))
    }

    fn cuCtxSetLimit 136 (limit: u32, value: usize) {
        default_limit(limit)?;
        machine().context(current())?.limits.insert(limit, value);
        Ok(())
    }

    fn cuCtxGetCacheConfig 299 (config: Ptr<u32>) {
        config.set(0)
    }

    fn cuCtxSetCacheConfig 300 (_config: u32) {
        machine().context(current()).map(drop)
    }

    fn cuCtxGetStreamPriorityRange 370 (least: Ptr<i32>, greatest: Ptr<i32>) {
        least.offer(0);
        greatest.offer(-5);
        Ok(())
    }

    fn cuCtxEnablePeerAccess 313 (peer: Handle, _flags: u32) {
        machine().context(peer).map(drop)
    }

    fn cuCtxDisablePeerAccess 314 (peer: Handle) {
        machine().context(peer).map(drop)
    }

    fn cuDevicePrimaryCtxRetain 386 (context: Ptr<Handle>, device: i32) {
        context.require()?;
        context.set(context::retain_primary(device)?)
    }

    fn cuDevicePrimaryCtxRelease 387 | cuDevicePrimaryCtxRelease_v2 544 (device: i32) {
        context::release_primary(device)
    }

    fn cuDevicePrimaryCtxReset 389 | cuDevicePrimaryCtxReset_v2 545 (device: i32) {
        context::reset_primary(device)
    }

    fn cuDevicePrimaryCtxSetFlags 388 | cuDevicePrimaryCtxSetFlags_v2 546 (device: i32, flags: u32) {
        let mut machine = machine();
        let primary = machine.primary(device)?;
        machine.contexts.get_mut(primary).map(|context| context.flags = flags)
    }

    fn cuDevicePrimaryCtxGetState 392 (device: i32, flags: Ptr<u32>, is_active: Ptr<i32>) {
        let mut machine = machine();
        let primary = machine.primary(device)?;
        let primary = machine.contexts.get(primary)?;
        flags.offer(primary.flags);
        is_active.set(primary.is_alive.into())
    }
}
