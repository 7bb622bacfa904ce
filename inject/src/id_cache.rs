//! A lock-free cache from a hash to a small number, so that a launch that has been seen before takes no lock.

use std::hash::{BuildHasher, Hash};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

const SETS: usize = 1 << 13;
const WAYS: usize = 8;
/// The definition log is too small to hold this many ids.
const VALUE_BITS: u32 = 24;
const VALUE_MASK: u64 = (1 << VALUE_BITS) - 1;

#[inline]
pub fn hash_of(value: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}

/// Each slot holds a hash's upper 40 bits and the value; 13 more bits choose the set. Old entries are overwritten.
pub struct IdCache([[AtomicU64; WAYS]; SETS]);

impl IdCache {
    pub const fn new() -> Self {
        Self([const { [const { AtomicU64::new(0) }; WAYS] }; SETS])
    }

    #[inline]
    pub fn get_or(&self, hash: u64, compute: impl FnOnce() -> u32) -> u32 {
        let set = &self.0[hash as usize % SETS];
        // Never zero, so that an empty slot matches nothing.
        let tag = (hash >> VALUE_BITS) | 1 << 39;
        let mut victim = (hash >> 13) as usize % WAYS;
        for (way, slot) in set.iter().enumerate() {
            // Acquire, with the release below: whoever uses an id does so after its definition was published.
            let entry = slot.load(Acquire);
            if entry >> VALUE_BITS == tag {
                return (entry & VALUE_MASK) as u32;
            } else if entry == 0 {
                victim = way;
                break;
            }
        }
        let value = compute();
        if u64::from(value) <= VALUE_MASK {
            set[victim].store(tag << VALUE_BITS | u64::from(value), Release);
        }
        value
    }
}
