//! Open files in a process whose descriptors are not ours to count on.

use std::os::fd::{AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU64};

use crate::host;

/// gVisor refuses a higher end of a range.
const LAST_NUMBER: i32 = i32::MAX;

/// A descriptor that the host may close behind our back and whose number it may then reuse, so that it is only ever
/// used after a check that it is still the same file.
pub struct Descriptor {
    number: AtomicI32,
    file: AtomicU64,
}

impl Default for Descriptor {
    fn default() -> Self {
        Self { number: AtomicI32::new(-1), file: AtomicU64::new(0) }
    }
}

impl Descriptor {
    pub fn set(&self, descriptor: OwnedFd) {
        let number = descriptor.into_raw_fd();
        self.file.store(file_identity(number).unwrap_or(0), Relaxed);
        self.number.store(number, Release);
    }

    pub fn get(&self) -> Option<BorrowedFd<'_>> {
        let number = self.number.load(Acquire);
        // SAFETY: the number is open and is our file. Nothing can rule out that the host closes it meanwhile.
        (number >= 0 && file_identity(number) == Some(self.file.load(Relaxed)))
            .then(|| unsafe { BorrowedFd::borrow_raw(number) })
    }

    /// Async-signal-safe.
    pub fn close(&self) {
        let is_ours = self.get().is_some();
        let number = self.number.swap(-1, Relaxed);
        if is_ours {
            // SAFETY: the descriptor is ours, and was just forgotten.
            unsafe { libc::close(number) };
        }
    }
}

/// Gives the calling thread a table of descriptors of its own, with only `kept` in it. In a shared table the program can
/// close and reuse a number at any moment between our `open` and our `close`, and we would then close its file.
///
/// The thread can then no longer call CUDA. False before Linux 5.9, and under a seccomp filter.
pub fn leave_shared_table(kept: &[&Descriptor]) -> bool {
    let close_unshared = |first: i32, last: i32| {
        // SAFETY: the flag makes the kernel copy the table first, so only this thread loses the descriptors.
        unsafe { libc::syscall(libc::SYS_close_range, first, last, libc::CLOSE_RANGE_UNSHARE) == 0 }
    };
    let end = kept.iter().map(|descriptor| descriptor.number.load(Acquire) + 1).max().unwrap_or(0);
    if host::has_seccomp_filter() || !close_unshared(end, LAST_NUMBER) {
        return false;
    }
    host::note_lost_stderr();
    // Only now is it certain which are still ours. A copy of any other would keep the program's pipes and ports open.
    let mut ours = Vec::from_iter(kept.iter().filter_map(|descriptor| Some(descriptor.get()?.as_raw_fd())));
    ours.sort_unstable();
    let mut first = 0;
    for number in ours.into_iter().chain([end]) {
        if first < number {
            close_unshared(first, number - 1);
        }
        first = number + 1;
    }
    true
}

fn file_identity(number: i32) -> Option<u64> {
    // SAFETY: a zeroed `stat` is valid, and fstat accepts any number.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        (libc::fstat(number, &mut status) == 0).then_some(status.st_dev.rotate_left(40) ^ status.st_ino)
    }
}
