//! What `doctor`, `demo` and `selftest` need to run this program again as their child.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use crate::{embedded, supervisor};

/// Children have process groups of their own, which the terminal's signals do not reach, so those are caught here.
pub fn host() -> Result<checks::Host> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT].into_iter().filter(|&signal| !supervisor::is_ignored(signal)) {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    let simulation = |profile: &std::path::Path| embedded::simulation(profile).map_err(|error| error.to_string());
    Ok(checks::Host { program: std::env::current_exe()?, simulation, interrupted })
}

pub fn stop_if(interrupted: &AtomicBool) -> Result<()> {
    if interrupted.load(Ordering::Relaxed) {
        bail!("interrupted");
    }
    Ok(())
}
