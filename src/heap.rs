//! How the process gets memory. A short command prefers speed, and one that runs for long prefers to stay small.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering};

const LARGE_BYTES: usize = 4 << 20;

#[global_allocator]
static ALLOCATOR: HugePages = HugePages;
static PREFERS_SPEED: AtomicBool = AtomicBool::new(true);

/// The system's allocator, with huge pages for large blocks. Page faults are otherwise a sixth of a report's time.
struct HugePages;

impl HugePages {
    #[inline]
    fn advise(block: *mut u8, bytes: usize) -> *mut u8 {
        if bytes >= LARGE_BYTES && !block.is_null() && PREFERS_SPEED.load(Ordering::Relaxed) {
            // SAFETY: the block is a live one of malloc's, and this advice changes neither contents nor access.
            unsafe {
                // It must cover the block's whole mapping, or `realloc` could no longer move that without a copy.
                let before = block.addr() % libc::sysconf(libc::_SC_PAGESIZE) as usize;
                let length = before + libc::malloc_usable_size(block.cast());
                libc::madvise(block.wrapping_sub(before).cast(), length, libc::MADV_HUGEPAGE);
            }
        }
        block
    }
}

// SAFETY: every block is the system allocator's, and is passed on unchanged.
unsafe impl GlobalAlloc for HugePages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's duties are the same for both allocators.
        Self::advise(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as in `alloc`.
        Self::advise(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: as in `alloc`.
        Self::advise(unsafe { System.realloc(block, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as in `alloc`.
        unsafe { System.dealloc(block, layout) }
    }
}

/// For a command that reads its inputs and ends. Small inputs need only small blocks, so the heap's next part gets huge
/// pages too.
pub fn prepare_for_reading() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these set parameters of the allocator, ask where the heap ends, and give advice that changes no contents.
    unsafe {
        const RESERVED_BYTES: usize = 32 << 20;
        libc::mallopt(libc::M_MMAP_THRESHOLD, LARGE_BYTES as libc::c_int);
        libc::mallopt(libc::M_TOP_PAD, RESERVED_BYTES as libc::c_int);
        let old_end = libc::sbrk(0);
        // This block makes the heap grow by the padding.
        drop(std::hint::black_box(Vec::<u8>::with_capacity(LARGE_BYTES / 2)));
        libc::madvise(old_end, libc::sbrk(0).addr().saturating_sub(old_end.addr()), libc::MADV_HUGEPAGE);
    }
}

/// A collector's reports and batches are large and short-lived, and by default the heap of each thread stays as large as
/// it ever was.
pub fn keep_small() {
    PREFERS_SPEED.store(false, Ordering::Relaxed);
    #[cfg(target_env = "gnu")]
    return_free_memory();
}

#[cfg(target_env = "gnu")]
fn return_free_memory() {
    use std::time::Duration;

    // Left to itself, glibc raises both of its thresholds to the largest block that was ever freed.
    const OWN_MAPPING_FROM: libc::c_int = 1 << 20;
    // The end of a heap keeps this much, or the tables of each batch would need new pages.
    const KEPT_AT_END: libc::c_int = 4 << 20;
    for (parameter, bytes) in [(libc::M_MMAP_THRESHOLD, OWN_MAPPING_FROM), (libc::M_TRIM_THRESHOLD, KEPT_AT_END)] {
        // SAFETY: it only sets a parameter of the allocator, under its lock.
        unsafe { libc::mallopt(parameter, bytes) };
    }

    // Nor does it give back the holes between blocks that live on, unless it is asked.
    const TRIM_INTERVAL: Duration = Duration::from_secs(1);
    let _ = std::thread::Builder::new().name("heap".into()).spawn(|| {
        loop {
            std::thread::sleep(TRIM_INTERVAL);
            // SAFETY: it only releases free pages, under the allocator's locks.
            unsafe { libc::malloc_trim(0) };
        }
    });
}
