//! The connection to the collector, made again whenever one appears.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Mutex;

use wire::HandshakeError;

use crate::descriptor::{self, Descriptor};
use crate::host::lock;

pub struct Link {
    memory: Descriptor,
    socket: Descriptor,
    /// Whether the file worker has taken it over. The lock is held during the first connection.
    has_moved: Mutex<bool>,
}

impl Link {
    pub fn new(memory: OwnedFd) -> Self {
        let link = Self { memory: Descriptor::default(), socket: Descriptor::default(), has_moved: Mutex::default() };
        link.memory.set(memory);
        link
    }

    /// On the program's thread, and silent, because a process that only initializes CUDA is to say nothing.
    pub fn connect_first(&self, sockets: &[PathBuf]) {
        let has_moved = lock(&self.has_moved);
        if !*has_moved {
            let _ = self.maintain(sockets);
        }
    }

    /// The program's table keeps its two descriptors, because no other thread can safely close them there.
    pub fn move_to_this_thread(&self) {
        *lock(&self.has_moved) = true;
        descriptor::leave_shared_table(&[&self.memory, &self.socket]);
    }

    /// Connects unless a collector already has our memory. The error says why none has.
    pub fn maintain(&self, sockets: &[PathBuf]) -> Result<(), String> {
        if self.socket.get().is_some_and(|socket| !wire::has_hung_up(socket)) {
            return Ok(());
        }
        self.socket.close();
        let memory = self.memory.get().ok_or("the program closed the profiler's file descriptors")?;
        let mut cause = None;
        for path in sockets {
            match wire::connect(path, memory) {
                Ok(socket) => {
                    self.socket.set(socket);
                    return Ok(());
                }
                Err(HandshakeError::Io(_)) => {}
                Err(error) => cause = Some(format!("the collector at {} is not used: {error}", path.display())),
            }
        }
        let first = sockets.first().cloned().unwrap_or_default();
        Err(cause.unwrap_or_else(|| {
            format!("no collector is listening at {}; start one with `pping collect`", first.display())
        }))
    }

    /// Async-signal-safe.
    pub fn close(&self) {
        self.socket.close();
        self.memory.close();
    }
}
