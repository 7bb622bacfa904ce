//! Who this process is.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;

use wire::Identity;

use crate::host;

/// The command line is cut after this many bytes.
const MAX_COMMAND_BYTES: usize = 256 << 10;

pub fn describe_process() -> Identity {
    let lossy = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut command = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    command.truncate(MAX_COMMAND_BYTES);
    // A process that has set its own title pads it with zeros.
    let command = &command[..command.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)];
    let text = |path: PathBuf| path.to_string_lossy().into_owned();
    Identity {
        token: RandomState::new().hash_one((std::process::id(), host::now())),
        pid: std::process::id(),
        started: host::now(),
        name: lossy(std::fs::read("/proc/self/comm").unwrap_or_default().trim_ascii_end()),
        host: lossy(rustix::system::uname().nodename().to_bytes()),
        command: command.split(|&byte| byte == 0).map(lossy).collect(),
        directory: std::env::current_dir().map(text).unwrap_or_default(),
        package_roots: cupti_sys::package_roots().into_iter().map(text).collect(),
    }
}

/// The kernel module's version, such as `580.95.05`.
pub fn kernel_driver_version() -> Option<String> {
    let text = std::fs::read_to_string("/proc/driver/nvidia/version").ok()?;
    let is_version = |word: &&str| word.contains('.') && word.chars().all(|c| c == '.' || c.is_ascii_digit());
    text.split_whitespace().find(is_version).map(str::to_owned)
}
