//! The connection to the collector, made again whenever one appears.

use std::os::fd::{BorrowedFd, IntoRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU64};

use wire::HandshakeError;

static MEMORY: Descriptor = Descriptor::new();
static SOCKET: Descriptor = Descriptor::new();

/// A descriptor that the host may close behind our back and whose number it may then reuse, so that it is only ever
/// used after a check that it is still the same file.
struct Descriptor {
    number: AtomicI32,
    file: AtomicU64,
}

impl Descriptor {
    const fn new() -> Self {
        Self { number: AtomicI32::new(-1), file: AtomicU64::new(0) }
    }

    fn set(&self, descriptor: OwnedFd) {
        let number = descriptor.into_raw_fd();
        self.file.store(file_identity(number).unwrap_or(0), Relaxed);
        self.number.store(number, Release);
    }

    fn get(&self) -> Option<BorrowedFd<'_>> {
        let number = self.number.load(Acquire);
        // SAFETY: the number is open and is our file. Nothing can rule out that the host closes it meanwhile.
        (number >= 0 && file_identity(number) == Some(self.file.load(Relaxed)))
            .then(|| unsafe { BorrowedFd::borrow_raw(number) })
    }

    fn close(&self) {
        let is_ours = self.get().is_some();
        let number = self.number.swap(-1, Relaxed);
        if is_ours {
            // SAFETY: the descriptor is ours, and was just forgotten.
            unsafe { libc::close(number) };
        }
    }
}

fn file_identity(number: i32) -> Option<u64> {
    // SAFETY: a zeroed `stat` is valid, and fstat accepts any number.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        (libc::fstat(number, &mut status) == 0).then_some(status.st_dev.rotate_left(40) ^ status.st_ino)
    }
}

pub fn offer(memory: OwnedFd) {
    MEMORY.set(memory);
}

/// Connects unless a collector already has our memory. The error says why none has.
pub fn maintain(sockets: &[PathBuf]) -> Result<(), String> {
    if SOCKET.get().is_some_and(|socket| !wire::has_hung_up(socket)) {
        return Ok(());
    }
    SOCKET.close();
    let memory = MEMORY.get().ok_or("the program closed our descriptors")?;
    let mut cause = None;
    for path in sockets {
        match wire::connect(path, memory) {
            Ok(socket) => {
                SOCKET.set(socket);
                return Ok(());
            }
            Err(HandshakeError::Io(_)) => {}
            Err(error) => cause = Some(format!("the collector at {} is not used: {error}", path.display())),
        }
    }
    let first = sockets.first().cloned().unwrap_or_default();
    Err(cause
        .unwrap_or_else(|| format!("no collector is listening at {}; start one with `pping collect`", first.display())))
}

/// Closes a forked child's copies, which would hide the parent's death from the collector. Async-signal-safe.
pub fn close_inherited_descriptors() {
    SOCKET.close();
    MEMORY.close();
}
