//! The active Python environment, which is where an engine and its libcupti would come from.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;

use crate::runner::Runner;

/// The working directory is taken off the path first, since it may hold anything.
const SURVEY: &str = "import sys
sys.path[:] = [folder for folder in sys.path if folder.startswith('/')]
import importlib.util, json
packages = [name for name in ('torch', 'triton') if importlib.util.find_spec(name)]
print(json.dumps({'executable': sys.executable, 'folders': sys.path, 'packages': packages}))";

#[derive(Default, Deserialize)]
pub struct Python {
    pub executable: PathBuf,
    pub folders: Vec<PathBuf>,
    /// Those of `torch` and `triton` that are installed.
    pub packages: Vec<String>,
}

impl Python {
    /// Empty where there is no Python.
    pub fn survey(runner: &Runner, scratch: &Path) -> Self {
        let environment = std::env::var_os("VIRTUAL_ENV").map(|root| Path::new(&root).join("bin/python"));
        let mut command = runner.command(&environment.filter(|python| python.exists()).unwrap_or("python3".into()));
        command.args(["-c", SURVEY]);
        let run = runner.run(command, Duration::from_secs(10), &scratch.join("python.log"));
        serde_json::from_value(run.observed).unwrap_or_default()
    }

    /// NVIDIA's wheels first, and of those the newest that a driver for `cuda_version` runs.
    pub fn cupti_copies(&self, cuda_version: Option<u64>) -> Vec<PathBuf> {
        let mut places = [
            "nvidia/cu13/lib/libcupti.so.13",
            "nvidia/cuda_cupti/lib/libcupti.so.12",
            "triton/backends/nvidia/lib/cupti/libcupti.so.12",
        ];
        if cuda_version.is_some_and(|version| version < 13_000) {
            places.swap(0, 1);
        }
        let files = places.iter().flat_map(|place| self.folders.iter().map(move |folder| folder.join(place)));
        files.filter(|file| file.exists()).collect()
    }
}
