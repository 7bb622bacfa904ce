//! The client's `CUpti_PCSamplingData` and the arrays behind it.

use crate::ffi::Ptr;
use crate::profile::release;
use crate::status::{Cupti, CuptiError};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Header {
    size: usize,
    pub capacity: usize,
    pub total_samples: u64,
    pub dropped_samples: u64,
    pub records: usize,
    pub remaining_records: usize,
    pub range_id: u64,
    array: Ptr<u8>,
    pub non_user_samples: u64,
    pub is_hardware_buffer_full: u8,
}

/// The part of `CUpti_PCSamplingPCData` that every release has. A correlation id follows from 12.4.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PcRecord {
    size: usize,
    pub cubin_hash: u64,
    pub offset: u64,
    pub function_index: u32,
    pub function_name: usize,
    pub stall_count: usize,
    pub stalls: Ptr<[u32; 2]>,
}

impl Header {
    /// Reads a header, and refuses arrays on which the real library would fault.
    pub fn checked(pointer: Ptr<Self>, reasons: usize) -> Cupti<Self> {
        let refuse = |misuse| Err(CuptiError::INVALID_PARAMETER.violating("7.16", misuse));
        if !pointer.is_mapped() {
            return refuse("a sample buffer is missing or was freed");
        }
        let header = pointer.get()?;
        if header.size != size_of::<Self>() {
            return refuse("a sample buffer has the wrong size field, or was freed");
        }
        let Some(last) = header.capacity.checked_sub(1).filter(|&last| last < u32::MAX as usize) else {
            return refuse("a sample buffer has no room for records");
        };
        let mut stalls = Vec::new();
        for record in [0, last.min(1), last].map(|index| header.record(index)) {
            if !record.is_mapped() || !record.get()?.stalls.is_mapped() {
                return refuse("PC records lack their stall arrays, or have another release's stride");
            }
            stalls.push(record.get()?.stalls.address());
        }
        if last > 0 && stalls[0].abs_diff(stalls[1]) < reasons * size_of::<[u32; 2]>() {
            return refuse("a stall array is shorter than the list of collected reasons");
        }
        Ok(header)
    }

    pub fn record(&self, index: usize) -> Ptr<PcRecord> {
        self.array.at(index * release().pc_record_size()).cast()
    }

    pub fn write_record(&self, index: usize, record: PcRecord) {
        let slot = self.record(index);
        slot.offer(PcRecord { size: release().pc_record_size(), ..record });
        if release().pc_record_size() > size_of::<PcRecord>() {
            // Only the serialized mode has correlation ids, and the model keeps none.
            slot.at(1).cast().offer(0_u32);
        }
    }

    pub fn emptied(self) -> Self {
        Self {
            total_samples: 0,
            dropped_samples: 0,
            records: 0,
            remaining_records: 0,
            non_user_samples: 0,
            is_hardware_buffer_full: 0,
            ..self
        }
    }
}
