use std::process::ExitCode;

use anyhow::Result;

use crate::{embedded, output};

/// Print the absolute path of the profiler's library, and unpack the library if needed
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  CUDA_INJECTION64_PATH=$(pping lib-path) NVTX_INJECTION64_PATH=$(pping lib-path) python serve.py"
)]
pub struct Args {
    /// Print the directory of the stand-in driver instead
    #[arg(long)]
    standin: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let path = if args.standin { embedded::standin() } else { embedded::library() }?;
    output::print(&format!("{}\n", path.display()))?;
    Ok(ExitCode::SUCCESS)
}
