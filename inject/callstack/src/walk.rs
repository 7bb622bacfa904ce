//! Merges the native and the Python walk into one stack, and finds its id.

use std::hash::{BuildHasher, Hasher};

use crate::cache::{Cache, HASHER};
use crate::loader::{self, Stamps};
use crate::native::{Registers, Unwinder};
use crate::python::{Calls, Interpreter};
use crate::{Frame, MAX_NATIVE_FRAMES, MAX_PYTHON_FRAMES, Sink, objects};

/// From the hash of a stack to the sink's id, or to 0 if the sink refused it.
static STACKS: Cache<{ 1 << 16 }, 1> = Cache::new();

struct Walk {
    key: u64,
    truncated: bool,
    /// Whether the native walk reached the thread's first frame.
    complete: bool,
}

pub fn identify(registers: &Registers, sink: &dyn Sink) -> Option<u32> {
    let known = Interpreter::identity();
    let seen = unless_missed(walk(registers, sink, |_| {}))?;
    // A walk that has just come across the interpreter lacks the Python frames.
    let id = match STACKS.get(seen.key).filter(|_| known == Interpreter::identity()) {
        Some([id]) => id as u32,
        None => record(registers, sink, &seen)?,
    };
    (id != 0).then_some(id)
}

/// A stack that may lack frames is lost instead.
#[inline]
fn unless_missed(walk: Option<Walk>) -> Option<Walk> {
    if loader::take_miss() { None } else { walk }
}

/// Walks again, this time keeping the frames. That spares seen stacks a buffer.
#[cold]
fn record(registers: &Registers, sink: &dyn Sink, seen: &Walk) -> Option<u32> {
    if !seen.complete {
        Interpreter::search(sink);
    }
    let mut frames = Vec::new();
    let walk = unless_missed(walk(registers, sink, |frame| frames.push(frame)))?;
    let id = sink.stack(&frames, walk.truncated).unwrap_or(0);
    STACKS.put(walk.key, [id.into()]);
    Some(id)
}

/// Visits the frames from the inside out. `None` if the sink has no room for one of them.
///
/// Each Python frame knows a stack address inside the interpreter loop that runs it, and that orders the two kinds.
fn walk(registers: &Registers, sink: &dyn Sink, mut visit: impl FnMut(Frame)) -> Option<Walk> {
    let mut hasher = HASHER.build_hasher();
    let mut emit = |frame| {
        hasher.write_u128(match frame {
            Frame::Native { image, address } => u128::from(image) << 64 | u128::from(address),
            Frame::Python { code, line } => 1 << 96 | u128::from(code) << 64 | u128::from(line),
            Frame::Object { id } => 2 << 96 | u128::from(id),
        });
        visit(frame);
    };
    let mut stamps = Stamps::new();
    let mut calls = Interpreter::loaded(&mut stamps).and_then(Interpreter::calls);
    let mut unwinder = Unwinder::new(*registers, &mut stamps, sink);
    let stack = unwinder.stack();

    let (mut native_count, mut python_count, mut truncated) = (0, 0, false);
    let (has_objects, mut last_object) = (objects::are_in_use(), 0);
    let mut pending = calls.as_mut().and_then(Calls::next);
    'walk: loop {
        let native = if truncated { None } else { unwinder.next() };
        while let Some(call) = pending {
            if native.as_ref().is_some_and(|native| call.anchor >= native.end || call.anchor < stack.start) {
                break;
            }
            if python_count == MAX_PYTHON_FRAMES {
                truncated = true;
                break 'walk;
            }
            emit(call.frame(sink)?);
            if has_objects
                && let Some(id) = call.object(sink)
                && std::mem::replace(&mut last_object, id) != id
            {
                emit(Frame::Object { id });
            }
            python_count += 1;
            pending = calls.as_mut().and_then(Calls::next);
        }
        let Some(native) = native else { break };
        if native.in_interpreter {
            continue;
        }
        if native_count == MAX_NATIVE_FRAMES {
            truncated = true;
        } else {
            emit(native.frame?);
            native_count += 1;
        }
    }
    hasher.write_u8(truncated.into());
    Some(Walk { key: hasher.finish(), truncated, complete: unwinder.reached_first_frame() })
}
