use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow};

use crate::output;

/// Add missing SASS to a capture whose collector was stopped early or had no nvdisasm
#[derive(clap::Args)]
#[command(after_help = "This command needs nvdisasm. It does not need a GPU.\n\nExample:\n  pping disassemble capture")]
pub struct Args {
    /// The capture's directory
    #[arg(value_name = "DIR")]
    capture: PathBuf,
}

pub fn run(Args { capture }: Args) -> Result<ExitCode> {
    let spinner = output::spinner("reading the capture");
    let listed =
        collector::complete_sass(&capture, |left| spinner.set_message(format!("disassembling: {left} cubins left")));
    drop(spinner);
    let (listed, place) = (listed.map_err(|error| anyhow!("{error}"))?, output::quoted(&capture.to_string_lossy()));
    output::say(&format!("added the SASS of {listed} kernels. Next: pping report {place}"));
    Ok(ExitCode::SUCCESS)
}
