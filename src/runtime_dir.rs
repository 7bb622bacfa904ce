//! The private directory for unpacked libraries and sockets.

use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use rustix::fs::{Access, StatVfsMountFlags};

const STICKY: u32 = 0o1000;
const WRITABLE_BY_ALL: u32 = 0o002;

/// The first candidate that can be used, created if need be.
pub fn find() -> Result<PathBuf> {
    let mut problems = Vec::new();
    for candidate in wire::settings::runtime_directories(|name| std::env::var_os(name)) {
        match prepare(&candidate) {
            Ok(()) => return Ok(std::path::absolute(candidate)?),
            Err(problem) => problems.push(format!("{}: {problem}", candidate.display())),
        }
    }
    Err(anyhow!(
        "there is no directory for the library and the socket ({}). Set PPING_RUNTIME_DIR to a directory that you own",
        problems.join("; ")
    ))
}

/// Makes sure that nobody else can put code or a socket where we will look for ours.
pub fn prepare(path: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let is_trusted = |owner| owner == 0 || owner == rustix::process::geteuid().as_raw();
    let (link, folder) = (path.symlink_metadata()?, path.metadata()?);
    let problem = if !is_trusted(link.uid()) || !is_trusted(folder.uid()) {
        "it belongs to another user"
    } else if folder.mode() & (WRITABLE_BY_ALL | STICKY) == WRITABLE_BY_ALL {
        "any user may write to it"
    } else if rustix::fs::statvfs(path)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        "libraries cannot be loaded from its file system (noexec)"
    } else {
        return Ok(rustix::fs::access(path, Access::WRITE_OK)?);
    };
    Err(std::io::Error::other(problem))
}
