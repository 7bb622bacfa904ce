//! The Unix socket over which an engine hands its shared memory to the collector.
//!
//! The engine sends one greeting with the descriptor and never waits for an answer, so a process can end before the
//! collector has even accepted it. After that the connection only tells each side when the other has gone.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};

use crate::memory::above_standard_streams;
use crate::{SharedMemory, VERSION};

const MAGIC: [u8; 8] = *b"PPINGCUP";
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

#[derive(Debug, thiserror::Error)]
pub enum HandshakeError {
    #[error("the other side runs as user {0}; run the engine and the collector as the same user")]
    OtherUser(u32),
    #[error("the other side is not a pping library")]
    NotPping,
    #[error("its shared memory did not arrive; raise the collector's limit on open files (ulimit -n)")]
    NoDescriptor,
    #[error("the other side closed the connection")]
    HungUp,
    #[error(
        "its library uses protocol version {0} and this collector uses {VERSION}; use the library that `pping lib-path` prints"
    )]
    OtherVersion(u32),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<Errno> for HandshakeError {
    fn from(error: Errno) -> Self {
        Self::Io(error.into())
    }
}

/// The engine's view of the file system, through which a collector in another container reads its sources and libraries.
pub struct View {
    pub root: OwnedFd,
    /// Its mount namespace, which would otherwise be taken apart when the engine ends.
    pub mounts: Option<OwnedFd>,
}

impl View {
    fn own() -> Option<Self> {
        let open = |path, flags| rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty()).ok();
        Some(Self { root: open("/", OFlags::PATH)?, mounts: open("/proc/self/ns/mnt", OFlags::RDONLY) })
    }
}

/// Offers `memory` and our [`View`] to the collector at `path`, without blocking.
pub fn connect(path: &Path, memory: BorrowedFd<'_>) -> Result<OwnedFd, HandshakeError> {
    let socket = dial(path)?;
    check_user(socket.as_fd())?;
    let view = View::own();
    let of_view = view.iter().flat_map(|view| [&view.root].into_iter().chain(&view.mounts));
    let descriptors: Vec<_> = [memory].into_iter().chain(of_view.map(AsFd::as_fd)).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    let version = VERSION.to_le_bytes();
    net::sendmsg(&socket, &[IoSlice::new(&MAGIC), IoSlice::new(&version)], &mut control, SendFlags::NOSIGNAL)?;
    Ok(socket)
}

/// Reads an accepted engine's greeting; `None` if it has not arrived yet.
pub fn receive_memory(socket: BorrowedFd<'_>) -> Result<Option<(SharedMemory, Option<View>)>, HandshakeError> {
    check_user(socket)?;
    let (mut magic, mut version) = ([0; 8], [0; 4]);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut parts = [IoSliceMut::new(&mut magic), IoSliceMut::new(&mut version)];
    match net::recvmsg(socket, &mut parts, &mut control, RecvFlags::CMSG_CLOEXEC) {
        Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
        Ok(received) if received.bytes == 0 => return Err(HandshakeError::HungUp),
        received => received?,
    };
    let rights = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
        _ => None,
    });
    let mut descriptors = rights.into_iter().flatten();
    match (magic, u32::from_le_bytes(version), descriptors.next()) {
        (MAGIC, VERSION, Some(memory)) => {
            let view = descriptors.next().map(|root| View { root, mounts: descriptors.next() });
            Ok(Some((SharedMemory::receive(memory)?, view)))
        }
        (MAGIC, version, _) if version != VERSION => Err(HandshakeError::OtherVersion(version)),
        (MAGIC, ..) => Err(HandshakeError::NoDescriptor),
        _ => Err(HandshakeError::NotPping),
    }
}

/// Whether the other end of a connection has closed it.
pub fn has_hung_up(connection: BorrowedFd<'_>) -> bool {
    match net::recv(connection, &mut [0u8; 1], RecvFlags::DONTWAIT) {
        Ok((_, received)) => received == 0,
        Err(error) => !matches!(error, Errno::AGAIN | Errno::INTR),
    }
}

/// Fails unless the other end is the same user.
pub fn check_user(socket: BorrowedFd<'_>) -> Result<(), HandshakeError> {
    // Not through rustix, whose type cannot hold the pid 0 of a peer in another pid namespace.
    let mut peer = libc::ucred { pid: 0, uid: libc::uid_t::MAX, gid: 0 };
    let mut size = size_of::<libc::ucred>() as libc::socklen_t;
    // SAFETY: the pointers are to live locals, and the size is the first one's.
    if unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut size)
    } != 0
    {
        return Err(io::Error::last_os_error().into());
    }
    if peer.uid == rustix::process::geteuid().as_raw() { Ok(()) } else { Err(HandshakeError::OtherUser(peer.uid)) }
}

/// A connection that does not block.
pub fn dial(path: &Path) -> io::Result<OwnedFd> {
    let socket = above_standard_streams(net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?)?;
    with_address(path, |address| net::connect(&socket, address))?;
    Ok(socket)
}

/// A socket address holds 107 bytes, so a longer path is reached through a descriptor of its folder.
fn with_address(path: &Path, act: impl FnOnce(&SocketAddrUnix) -> Result<(), Errno>) -> Result<(), Errno> {
    match (SocketAddrUnix::new(path), path.parent(), path.file_name()) {
        (Err(Errno::NAMETOOLONG), Some(folder), Some(name)) => {
            let folder = rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            // The calling thread may have a table of descriptors of its own.
            act(&SocketAddrUnix::new(Path::new(&format!("/proc/thread-self/fd/{}", folder.as_raw_fd())).join(name))?)
        }
        (address, ..) => act(&address?),
    }
}

/// The collector's socket. Its file is removed when this is dropped.
pub struct Listener {
    socket: OwnedFd,
    path: PathBuf,
}

impl Listener {
    /// Listens at `path`, replacing the socket of a collector of this user that has died, but nothing else.
    pub fn bind(path: &Path) -> io::Result<Self> {
        use std::os::unix::fs::{FileTypeExt, MetadataExt};
        if let Ok(existing) = path.symlink_metadata() {
            if !existing.file_type().is_socket() {
                return Err(io::Error::other("it exists and is not a socket"));
            } else if existing.uid() != rustix::process::geteuid().as_raw() {
                return Err(io::Error::other(format!("it belongs to user {}", existing.uid())));
            }
            match dial(path) {
                Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => std::fs::remove_file(path)?,
                _ => return Err(io::Error::other("it is in use by a running collector")),
            }
        }
        let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?;
        with_address(path, |address| net::bind(&socket, address))?;
        let listener = Self { socket, path: path.to_owned() };
        rustix::fs::chmod(path, Mode::RUSR | Mode::WUSR)?;
        net::listen(&listener.socket, 4096)?;
        Ok(listener)
    }

    /// The next engine that is waiting, if any.
    pub fn accept(&self) -> Option<OwnedFd> {
        net::accept_with(&self.socket, FLAGS).ok()
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
