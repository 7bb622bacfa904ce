//! `libnvperf_host.so`, which does CUPTI's sampling.
//!
//! CUPTI opens it by name alone and has no RPATH. So the copy beside a wheel's libcupti is only found if it is loaded
//! already, and one of another release is taken if that is on the search path.

use std::path::{Path, PathBuf};

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use crate::cupti::cause_of;
use crate::locate::mapped_libraries;

const NAME: &str = "libnvperf_host.so";

#[derive(Debug, thiserror::Error)]
pub enum NvperfError {
    #[error("CUPTI samples through {NAME}, which is neither next to {cupti} nor on the library search path")]
    NotFound { cupti: PathBuf },
    #[error("CUPTI samples through {NAME}, which cannot be loaded from {path}: {cause}")]
    Unloadable { path: PathBuf, cause: String },
    #[error("CUPTI would sample through {mapped}, which the program has loaded, and not through its own {own}")]
    Foreign { mapped: PathBuf, own: PathBuf },
}

impl NvperfError {
    pub fn fix(&self) -> &'static str {
        match self {
            Self::Foreign { .. } => "Set PPING_CUPTI to the libcupti that belongs to the loaded copy",
            _ => "Install CUPTI's package again, or set PPING_CUPTI to a libcupti that has this file next to it",
        }
    }
}

/// The copy that was installed with `cupti`, which may be a link into its package's folder.
pub(crate) fn beside(cupti: &Path) -> Option<PathBuf> {
    // A bare name says nothing of where the loader found it.
    cupti.parent().filter(|folder| !folder.as_os_str().is_empty())?;
    let places = [cupti.canonicalize(), std::path::absolute(cupti)];
    places.into_iter().flatten().map(|place| place.with_file_name(NAME)).find(|file| file.exists())
}

fn mapped() -> Option<PathBuf> {
    mapped_libraries().into_iter().find(|path| path.ends_with(NAME))
}

/// Returns the copy that CUPTI will get.
pub(crate) fn load(cupti: &Path, own: Option<&Path>) -> Result<PathBuf, NvperfError> {
    // Packages copy the file, as Triton does. No two releases have had the same size.
    let size = |file: &Path| file.metadata().map(|file| file.len()).ok();
    match (mapped(), own) {
        (Some(mapped), Some(own)) if size(&mapped) != size(own) => {
            return Err(NvperfError::Foreign { mapped, own: own.to_owned() });
        }
        (Some(mapped), _) => return Ok(mapped),
        (None, _) => {}
    }
    let name = own.unwrap_or(Path::new(NAME));
    // Not with CUPTI's RTLD_DEEPBIND, which would pass over an allocator that the program has preloaded.
    // SAFETY: its initializers ask nothing of the caller.
    let library = unsafe { Library::open(Some(name), RTLD_NOW | RTLD_LOCAL) }.map_err(|error| match own {
        Some(path) => NvperfError::Unloadable { path: path.to_owned(), cause: cause_of(&error) },
        None => NvperfError::NotFound { cupti: cupti.to_owned() },
    })?;
    library.into_raw();
    Ok(mapped().unwrap_or_else(|| name.to_owned()))
}
