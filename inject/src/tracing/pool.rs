//! The buffers that CUPTI fills with activity records.

use std::collections::VecDeque;

use foldhash::HashMap;

pub const BUFFER_BYTES: usize = 1 << 20;
const MAX_SPARE: usize = 4;
/// Filled buffers past this many are counted as lost, so that memory stays flat when our thread cannot keep up.
const MAX_FILLED: usize = 96;

/// Words, for the alignment that records need. All zero while it is spare, which spares the engine's thread the work.
pub struct Buffer {
    pub words: Box<[u64]>,
    pub valid_bytes: usize,
}

#[derive(Default)]
pub struct Pool {
    spare: Vec<Box<[u64]>>,
    lent: HashMap<usize, Box<[u64]>>,
    filled: VecDeque<Buffer>,
}

impl Pool {
    /// Never declines: that crashes CUPTI before 12.9.
    pub fn lend(&mut self) -> *mut u8 {
        let words = self.spare.pop().unwrap_or_else(|| vec![0; BUFFER_BYTES / 8].into());
        self.lent.entry(words.as_ptr() as usize).or_insert(words).as_mut_ptr().cast()
    }

    /// `None` for a buffer that another CUPTI client lent, which is not ours to touch.
    pub fn take_back(&mut self, start: *mut u8, valid_bytes: usize) -> Option<Buffer> {
        Some(Buffer { words: self.lent.remove(&(start as usize))?, valid_bytes: valid_bytes.min(BUFFER_BYTES) })
    }

    /// Gives the buffer back if too many are waiting.
    pub fn queue(&mut self, buffer: Buffer) -> Result<(), Buffer> {
        if self.filled.len() == MAX_FILLED {
            return Err(buffer);
        }
        self.filled.push_back(buffer);
        Ok(())
    }

    pub fn next_filled(&mut self) -> Option<Buffer> {
        self.filled.pop_front()
    }

    pub fn keep_zeroed(&mut self, words: Box<[u64]>) {
        if self.spare.len() < MAX_SPARE {
            self.spare.push(words);
        }
    }
}
