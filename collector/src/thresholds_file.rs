//! A user's thresholds for findings, read again when their file changes.

use std::io::Read;
use std::path::{Path, PathBuf};

use analyze::Thresholds;

const MAX_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct ThresholdsFile {
    path: PathBuf,
    /// What was last read. The file is small, and a time of change can miss a quick edit.
    seen: Result<String, String>,
}

impl ThresholdsFile {
    /// The error names the file.
    pub fn open(path: &Path) -> Result<(Self, Thresholds), String> {
        let file = Self { path: path.to_owned(), seen: read(path) };
        file.parse().map(|thresholds| (file, thresholds))
    }

    /// `None` if the file is as it was.
    pub(crate) fn reload(&mut self) -> Option<Result<Thresholds, String>> {
        let now = read(&self.path);
        (std::mem::replace(&mut self.seen, now) != self.seen).then(|| self.parse())
    }

    fn parse(&self) -> Result<Thresholds, String> {
        let parsed =
            self.seen.clone().and_then(|text| Thresholds::with_overrides(&text).map_err(|error| error.to_string()));
        parsed.map_err(|problem| format!("{}: {problem}", self.path.display()))
    }
}

fn read(path: &Path) -> Result<String, String> {
    if path.metadata().is_ok_and(|file| !file.is_file() || file.len() > MAX_BYTES) {
        return Err("thresholds must be a TOML file of at most 1 MB".into());
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    String::from_utf8(bytes).map_err(|error| format!("{error}. Save it as UTF-8"))
}
