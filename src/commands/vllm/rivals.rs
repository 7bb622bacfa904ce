//! Other tools that the user has asked for. A process has one injection library, and we cannot share CUPTI, so we give way.

use std::path::Path;

use anyhow::{Result, bail};

use super::options::{Options, read_file};
use crate::recording::Variables;

/// Fails with the reason for standing aside, if there is one.
pub fn check(options: &Options, library: &Path) -> Result<()> {
    if let Some(other) = other_library(crate::launching::INJECTION, library) {
        bail!(
            "CUDA_INJECTION64_PATH is already set to {other}, and the driver loads only one injection library. Unset the variable to profile"
        );
    }
    if Variables::path("VLLM_TORCH_PROFILER_DIR").is_some() {
        bail!(
            "VLLM_TORCH_PROFILER_DIR makes older vLLM versions use torch.profiler, which also needs CUPTI. Unset it to profile"
        );
    }
    if let Some((client @ ("torch" | "proton"), place)) = options.profiler() {
        let name = if client == "torch" { "torch.profiler" } else { "Proton" };
        bail!(
            "{place} enables {name}, which also needs CUPTI. To profile, remove that option or choose the `cuda` profiler"
        );
    }
    if let Some(place) = options.checkpointing() {
        bail!("{place} asks for a checkpoint of the process, which CUPTI and the collector may break");
    }
    Ok(())
}

/// What the variable names, unless that is a copy of our library. pping-lang's has the same file name as ours.
pub fn other_library(variable: &str, ours: &Path) -> Option<String> {
    let named = Variables::path(variable)?;
    let is_ours = named == ours || read_file(&named).is_some_and(|bytes| Some(bytes) == read_file(ours));
    (!is_ours).then(|| named.display().to_string())
}
