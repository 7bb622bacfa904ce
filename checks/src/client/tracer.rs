//! Activity tracing of kernels.

use std::sync::Mutex;

use cupti_sys::bindings::*;
use cupti_sys::{Cupti, CuptiError};
use serde::Serialize;

use super::{CUPTI, Client, lock};

const BUFFER_WORDS: usize = 1 << 15;

static RECORDS: Mutex<Vec<KernelRecord>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, Serialize)]
pub struct KernelRecord {
    pub correlation: u32,
    pub graph: u32,
    pub node: u64,
    pub start: u64,
    pub end: u64,
}

pub struct Tracer(&'static Cupti);

impl Tracer {
    pub fn enable(client: Client) -> Result<Self, CuptiError> {
        let call = &client.cupti.call;
        // SAFETY: the callbacks have the expected types.
        unsafe {
            call.cuptiActivityRegisterCallbacks(Some(lend_buffer), Some(take_buffer))?;
            call.cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)?;
            // Tracing graphs without these two leaks device memory.
            call.cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMCPY)?;
            call.cuptiActivityEnable(CUPTI_ACTIVITY_KIND_MEMSET)?;
        }
        Ok(Self(client.cupti))
    }

    /// Flushes, and returns the records that have come since the last call, in the order in which they ran.
    pub fn take(&self) -> Result<Vec<KernelRecord>, CuptiError> {
        // SAFETY: this is no callback.
        unsafe { self.0.call.cuptiActivityFlushAll(0) }?;
        let mut records = std::mem::take(&mut *lock(&RECORDS));
        records.sort_by_key(|record| record.start);
        Ok(records)
    }
}

unsafe extern "C" fn lend_buffer(buffer: *mut *mut u8, size: *mut usize, max_records: *mut usize) {
    let words = Box::into_raw(vec![0u64; BUFFER_WORDS].into_boxed_slice());
    // SAFETY: CUPTI passes three places for the answer.
    unsafe { (*buffer, *size, *max_records) = (words.cast(), BUFFER_WORDS * 8, 0) };
}

unsafe extern "C" fn take_buffer(_: CUcontext, _: u32, buffer: *mut u8, _size: usize, valid_bytes: usize) {
    let Some(cupti) = CUPTI.get().filter(|_| !buffer.is_null()) else { return };
    let mut record = std::ptr::null_mut();
    // SAFETY: the buffer is one that was lent above, and a record that CUPTI steps to is of the type that it names.
    unsafe {
        while valid_bytes > 0 && cupti.call.cuptiActivityGetNextRecord(buffer, valid_bytes, &mut record).is_ok() {
            if (*record).kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL {
                let kernel = &*record.cast::<CUpti_ActivityKernel9>();
                lock(&RECORDS).push(KernelRecord {
                    correlation: kernel.correlationId,
                    graph: kernel.graphId,
                    node: kernel.graphNodeId,
                    start: kernel.start,
                    end: kernel.end,
                });
            }
        }
        drop(Box::from_raw(std::ptr::slice_from_raw_parts_mut(buffer.cast::<u64>(), BUFFER_WORDS)));
    }
}
