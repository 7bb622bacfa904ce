//! Gives ids to sampled stacks, within a share of the log that launches do not use.

use callstack::{Code, Frame, Image, Sink};
use wire::{Budget, Definition};

use crate::id_cache::hash_of;
use crate::sender::{RecordSender, wire_frames};

pub struct SampledStacks<'a> {
    pub sender: &'a RecordSender,
    /// Weeks of ordinary samples must leave room for the stall that comes then. So they get only half of the share.
    pub is_late: bool,
}

impl Sink for SampledStacks<'_> {
    fn image(&self, image: Image) -> Option<u32> {
        self.sender.image(image)
    }

    fn code(&self, code: Code) -> Option<u32> {
        self.sender.define(&Definition::SampledCode { function: code.function.into(), file: code.file.into() })
    }

    fn object(&self, _: &[u8]) -> Option<u32> {
        None
    }

    fn stack(&self, frames: &[Frame], truncated: bool) -> Option<u32> {
        let hash = hash_of(("sampled", frames, truncated));
        let define = || {
            let has_room = self.is_late || self.sender.spent(Budget::SampledStacks) < Budget::SampledStacks.bytes() / 2;
            let stack = has_room.then(|| Definition::SampledStack { frames: wire_frames(frames), truncated })?;
            self.sender.define_by_hash(hash, &stack, &[])
        };
        let id = self.sender.known(hash).or_else(define);
        if id.is_none() {
            self.note("some samples of host threads have no stack, because the memory for new stacks is full");
        }
        id
    }

    fn note(&self, text: &str) {
        self.sender.note(text);
    }
}
