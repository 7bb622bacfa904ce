use std::io;
use std::path::{Path, PathBuf};

const SALVAGE: &str = "Copy the capture again, or read its intact parts with --salvage";

#[derive(Debug, thiserror::Error)]
pub enum CaptureError {
    #[error("{path}: {source}")]
    Io { path: PathBuf, source: io::Error },
    #[error(
        "{path} is not a capture: it has no capture.json. Pass the directory that `pping run` or `pping collect` wrote, or one with traces"
    )]
    NotACapture { path: PathBuf },
    #[error("{path} has format version {found}, and this pping reads up to {supported}. Upgrade pping")]
    NewerFormat { path: PathBuf, found: u32, supported: u32 },
    #[error("{path} is truncated: it has {found} of its {expected} bytes. {SALVAGE}")]
    Truncated { path: PathBuf, found: u64, expected: u64 },
    #[error("{path} is missing. {SALVAGE}")]
    Missing { path: PathBuf },
    #[error("{path} is damaged at byte {offset}: {problem}. {SALVAGE}")]
    Damaged { path: PathBuf, offset: u64, problem: String },
    #[error("{path} has been replaced by another capture since it was opened. Start this command again")]
    Replaced { path: PathBuf },
    #[error("{path} was removed or moved during the recording, so nothing more is stored. Start the recording again")]
    FolderLost { path: PathBuf },
    #[error("{path} is in use by a running collector. Stop that collector, or choose another directory with -o")]
    InUse { path: PathBuf },
    #[error("{path} already contains a capture. Choose another directory with -o, or remove this one")]
    Exists { path: PathBuf },
    #[error("{path} would be overwritten, and is not part of a capture. Choose another directory with -o")]
    InTheWay { path: PathBuf },
    #[error("{path} cannot be written: {source}. Choose another directory with -o")]
    NotWritable { path: PathBuf, source: io::Error },
}

impl CaptureError {
    /// Without the path, where there is more to it than that.
    pub fn cause(&self) -> String {
        if let Self::Io { source, .. } = self { source.to_string() } else { self.to_string() }
    }

    /// What is wrong with a capture, without the advice.
    pub fn problem(&self) -> String {
        match self {
            Self::InTheWay { .. } => "its capture.json is missing".into(),
            _ => self.to_string().rsplit_once(". ").map_or_else(|| self.to_string(), |(problem, _)| problem.into()),
        }
    }

    /// Whether a file went away, as happens when retention runs beside a reader.
    pub(crate) fn is_vanished_file(&self) -> bool {
        matches!(self, Self::Io { source, .. } if source.kind() == io::ErrorKind::NotFound)
    }
}

pub(crate) trait AtPath<T> {
    fn at(self, path: &Path) -> Result<T, CaptureError>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, CaptureError> {
        self.map_err(|source| CaptureError::Io { path: path.to_owned(), source })
    }
}
