//! The connection to the collector, made again whenever one appears.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Mutex;

use wire::HandshakeError;

use crate::descriptor::Descriptor;
use crate::host::lock;

pub struct Link {
    memory: Descriptor,
    socket: Descriptor,
    connecting: Mutex<()>,
}

impl Link {
    pub fn new(memory: OwnedFd) -> Self {
        let link = Self { memory: Descriptor::default(), socket: Descriptor::default(), connecting: Mutex::new(()) };
        link.memory.set(memory);
        link
    }

    /// Connects unless a collector already has our memory. The error says why none has.
    pub fn maintain(&self, sockets: &[PathBuf]) -> Result<(), String> {
        let _alone = lock(&self.connecting);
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
