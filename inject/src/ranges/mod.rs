//! Annotated ranges and marks, with NVTX's meaning. One that has been seen before takes no lock or allocation.
//!
//! Names come as closures, so that none is read while ranges are off.

mod label;
mod nvtx;
mod open;
mod paths;
mod started;

use std::ffi::c_int;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use wire::{Definition, Range};

pub use self::label::Label;
pub use self::open::OpenRanges;
use self::open::{MAX_DEPTH, MAX_STARTED, Opening};
use self::paths::Paths;
use self::started::{MAX_OPEN, Start, Started};
use crate::host;
use crate::thread::{self, Thread};

/// NVTX's `NVTX_NO_PUSH_POP_TRACKING`.
const NOT_TRACKED: c_int = -2;
const NOTHING_TO_POP: c_int = -1;

#[derive(Default)]
pub struct Ranges {
    paths: Paths,
    started: Started,
    ended_elsewhere: AtomicU32,
    /// By [`Limit`].
    has_noted: [AtomicBool; 3],
}

#[derive(Clone, Copy)]
enum Limit {
    Depth,
    StartedOnThread,
    StartedInProcess,
}

#[cold]
fn note_limit(thread: &Thread, limit: Limit) {
    if thread.session.ranges.has_noted[limit as usize].swap(true, Relaxed) {
        return;
    }
    thread.session.sender.note(&match limit {
        Limit::Depth => format!(
            "ranges are nested more than {MAX_DEPTH} deep, so the work in deeper ones is attributed to the \
             enclosing range. Check that each push has its pop"
        ),
        Limit::StartedOnThread => format!(
            "a thread has more than {MAX_STARTED} start/end ranges open at once. All are timed, but no GPU work is attributed to the later ones"
        ),
        Limit::StartedInProcess => format!(
            "about {MAX_OPEN} start/end ranges are open at once, so later ones are not recorded. Check that each start has its end"
        ),
    });
}

#[inline]
fn enter<T>(body: impl FnOnce(&mut Thread) -> T) -> Option<T> {
    thread::enter(|thread| thread.session.settings.recorded.nvtx.then(|| body(thread)))?
}

#[inline]
fn name_id(thread: &Thread, domain: Label, name: Label) -> u32 {
    thread.session.ranges.paths.name(&thread.session.sender, domain, name)
}

#[inline]
fn publish(thread: &mut Thread, style: u32, start: Start, end: u64) {
    if start.name != 0 {
        let end_thread = if start.thread == thread.id { 0 } else { thread.id };
        let stamp = thread.stamp();
        thread.publish(&Range {
            start: start.time,
            end,
            name: start.name,
            thread: start.thread,
            end_thread,
            style,
            stamp,
        });
    }
}

/// Returns the new range's level in its domain, counted from 0.
pub fn push(domain: Label, name: impl FnOnce() -> Label) -> c_int {
    let level = enter(|thread| {
        let depth = thread.ranges.depth(domain);
        let level = std::mem::replace(depth, depth.saturating_add(1));
        let name = name_id(thread, domain, name());
        if !thread.ranges.open(thread.session, Opening::Pushed { domain, level }, name, host::now()) {
            note_limit(thread, Limit::Depth);
        }
        level as c_int
    });
    level.unwrap_or(NOT_TRACKED)
}

/// Returns the level of the range that ends.
pub fn pop(domain: Label) -> c_int {
    let level = enter(|thread| {
        let depth = thread.ranges.depth(domain);
        let Some(level) = depth.checked_sub(1) else { return NOTHING_TO_POP };
        *depth = level;
        if let Some(open) = thread.ranges.close(thread.session, Opening::Pushed { domain, level }) {
            publish(
                thread,
                Range::PUSH_POP,
                Start { time: open.time, name: open.name, thread: thread.id },
                host::now(),
            );
        }
        level as c_int
    });
    level.unwrap_or(NOT_TRACKED)
}

/// Returns the id by which any thread may end it.
fn start(domain: Label, name: impl FnOnce() -> Label) -> u64 {
    let id = enter(|thread| {
        let (name, time) = (name_id(thread, domain, name()), host::now());
        let id = thread.session.ranges.started.insert(Start { time, name, thread: thread.id });
        match id {
            Some(id) if thread.ranges.open(thread.session, Opening::Started { id }, name, time) => {}
            Some(_) => note_limit(thread, Limit::StartedOnThread),
            None => note_limit(thread, Limit::StartedInProcess),
        }
        id
    });
    id.flatten().unwrap_or_else(started::new_id)
}

fn end(id: u64) {
    enter(|thread| {
        let Some(start) = thread.session.ranges.started.remove(id) else { return };
        if start.thread == thread.id {
            thread.ranges.close(thread.session, Opening::Started { id });
        } else {
            thread.session.ranges.ended_elsewhere.fetch_add(1, Release);
        }
        publish(thread, Range::START_END, start, host::now());
    });
}

fn mark(domain: Label, name: impl FnOnce() -> Label) {
    enter(|thread| {
        let (name, time) = (name_id(thread, domain, name()), host::now());
        publish(thread, Range::MARK, Start { time, name, thread: thread.id }, time);
    });
}

fn name_thread(id: u32, name: Label) {
    enter(|thread| {
        let name = name.text()?.into();
        thread.session.sender.define(&Definition::ThreadName { thread: id, name, is_chosen: true })
    });
}
