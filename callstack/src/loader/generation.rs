//! For glibc before 2.35: a number that changes whenever an object is loaded or unloaded.
//!
//! `dl_iterate_phdr` reports two such counters, but under a lock. They are plain fields of the loader's `_rtld_global`,
//! so we find them once and read them from there. If they are not found, every capture takes the lock.

use std::ops::ControlFlow;

use super::{Lazy, global_symbol, iterate, search};
use crate::cache::hash;

const WORD: usize = size_of::<u64>();
const MUTEX: usize = size_of::<libc::pthread_mutex_t>();
/// Where a mutex keeps the id of the thread that holds it.
const MUTEX_OWNER: usize = 8;
/// Where `_rtld_global` keeps the number of objects that are loaded now.
const LOADED: usize = 8;
/// The count of loads lies within this many bytes of the start of `_rtld_global`.
const SEARCHED: usize = 4096;

pub fn current() -> u64 {
    hash(unlocked().unwrap_or_else(locked))
}

/// How many objects have been loaded, and how many unloaded.
type Counts = (u64, u64);

fn locked() -> Counts {
    let mut counts = (0, 0);
    iterate(&mut |info| {
        counts = (info.dlpi_adds, info.dlpi_subs);
        ControlFlow::Break(())
    });
    counts
}

fn unlocked() -> Option<Counts> {
    static LOADS: Lazy = Lazy::new();
    let globals = globals()?;
    let loads = LOADS.get(|| locate_loads(globals))?;
    // SAFETY: `locate_loads` has read both places, and the loader is never unloaded.
    Some(unsafe { read_counts(globals, loads) })
}

/// # Safety
/// `globals + LOADED` and `loads` must be readable and aligned.
unsafe fn read_counts(globals: usize, loads: usize) -> Counts {
    // SAFETY: the caller's promise. A read that races with the loader costs at most some cache misses.
    let (loads, loaded) =
        unsafe { ((loads as *const u64).read_volatile(), ((globals + LOADED) as *const u32).read_volatile()) };
    (loads, loads.wrapping_sub(loaded.into()))
}

/// The count of loads follows the mutex of `dl_iterate_phdr`, directly or after one more. Inside the callback that
/// mutex bears our thread id, and the counts are known and cannot change.
fn locate_loads(globals: usize) -> Option<usize> {
    let size = search(|object| object.bytes_from(globals).map(<[u8]>::len))?.min(SEARCHED);
    // SAFETY: `gettid` takes no arguments and cannot fail.
    let thread = unsafe { libc::syscall(libc::SYS_gettid) } as u32;
    let mut found = None;
    iterate(&mut |info| {
        let mut places = (globals + 2 * MUTEX..globals + size.saturating_sub(WORD)).step_by(WORD);
        // SAFETY: all reads are aligned, and lie in the `size` readable bytes at `globals`.
        found = places.find(|&place| unsafe {
            let held = |mutex: usize| ((mutex + MUTEX_OWNER) as *const u32).read_volatile() == thread;
            (held(place - MUTEX) || held(place - 2 * MUTEX))
                && read_counts(globals, place) == (info.dlpi_adds, info.dlpi_subs)
        });
        ControlFlow::Break(())
    });
    found
}

#[inline]
pub fn globals() -> Option<usize> {
    static GLOBALS: Lazy = Lazy::new();
    GLOBALS.get(|| global_symbol(c"_rtld_global"))
}
