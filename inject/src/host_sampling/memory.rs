//! Reads our own process's memory through the kernel, which answers a bad address with an error and not with a fault.

use std::os::fd::BorrowedFd;

use callstack::Reader;

use super::files;
use crate::descriptor::Descriptor;

pub enum OwnMemory<'a> {
    /// `process_vm_readv`, with the id of one of our threads.
    SystemCall(u32),
    /// `/proc/self/mem`.
    File(BorrowedFd<'a>),
}

impl<'a> OwnMemory<'a> {
    /// Chosen for each round, because a program can install a seccomp filter at any time. Under any filter only the
    /// file is used.
    pub fn choose(own_thread: u32, file: &'a Descriptor) -> Result<Self, String> {
        let has_filter = crate::host::has_seccomp_filter();
        let works = |memory: &Self| {
            let (original, mut copy) = ([0x5a], [0]);
            memory.read(std::hint::black_box(&original).as_ptr().expose_provenance(), &mut copy) && copy == original
        };
        if let Some(memory) = Some(Self::SystemCall(own_thread)).filter(|memory| !has_filter && works(memory)) {
            return Ok(memory);
        }
        let cause = match files::opened(file, || "/proc/self/mem".into()).map(Self::File) {
            Ok(memory) if works(&memory) => return Ok(memory),
            Ok(_) => "it cannot be read".into(),
            Err(error) => error.to_string(),
        };
        let first = if has_filter { "a seccomp filter may forbid" } else { "the system refuses" };
        Err(format!("{first} process_vm_readv, and /proc/self/mem is refused ({cause})"))
    }
}

impl Reader for OwnMemory<'_> {
    fn read(&self, address: usize, bytes: &mut [u8]) -> bool {
        let length = bytes.len();
        match *self {
            Self::SystemCall(thread) => {
                let to = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: length };
                let from = libc::iovec { iov_base: address as *mut _, iov_len: length };
                // SAFETY: the kernel writes only into `bytes`, and checks the address that it reads from.
                unsafe { libc::process_vm_readv(thread as _, &to, 1, &from, 1, 0) == length as isize }
            }
            Self::File(file) => rustix::io::pread(file, bytes, address as u64) == Ok(length),
        }
    }
}
