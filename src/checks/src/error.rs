//! Why a check could not be made at all.

use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{path}: {cause}")]
    File { path: PathBuf, cause: std::io::Error },
    #[error("no temporary directory can be created: {0}. Set TMPDIR to one that you can write to")]
    NoScratch(std::io::Error),
    #[error("{0}")]
    Simulation(String),
    #[error("the demo did not run: {0}")]
    Demo(String),
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        |cause| Self::File { path: path.to_owned(), cause }
    }
}
