use std::process::ExitCode;

use anyhow::{Result, bail};
use capture::OpenMode;
use collector::{Collector, Status};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::recording::{self, Recording, Variables};
use crate::{embedded, output, runtime_dir, supervisor};

/// Collect from any program that was started with CUDA_INJECTION64_PATH
#[derive(clap::Args)]
#[command(
    after_help = "A directory that holds a capture is continued. SIGINT or SIGTERM completes it.\n\nExample:\n  \
                        pping collect -o capture &\n  CUDA_INJECTION64_PATH=$(pping lib-path) python serve.py"
)]
pub struct Args {
    #[command(flatten)]
    recording: Recording,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut variables = Variables::default();
    let default_socket = || runtime_dir::find().map(wire::settings::default_socket);
    let config = args.recording.config(OpenMode::Continue, &mut variables, default_socket)?;
    if !variables.complaints.is_empty() {
        bail!(variables.complaints.join("; "));
    }
    let hang_up = Some(SIGHUP).filter(|&signal| !supervisor::is_ignored(signal));
    let mut signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(hang_up))?;
    supervisor::raise_descriptor_limit();
    let (directory, socket) = (config.output.clone(), config.socket.clone());
    let mut collector = Collector::start(config)?;
    output::say(&format!("collecting into {}, listening at {}", directory.display(), socket.display()));
    if let Ok(library) = embedded::library() {
        let [library, socket] = [library, socket].map(|path| output::quoted(&path.to_string_lossy()));
        output::say(&format!("start programs with CUDA_INJECTION64_PATH={library} PPING_SOCKET={socket}"));
    }

    let spinner = output::spinner("waiting for a program");
    while signals.pending().count() == 0 {
        let Status { engines, records } = collector.poll();
        spinner.set_message(format!("{engines} connected, {records} records; Ctrl-C completes the capture"));
    }
    drop(spinner);
    recording::complete(collector, &directory, || signals.pending().count() > 0)?;
    Ok(ExitCode::SUCCESS)
}
